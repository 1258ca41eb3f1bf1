/* Fails the library's allocations, or its calls of the driver and NVRTC, one at a time. */
#pragma once

#include "support/testing.h"

typedef enum fault_kind { FAULT_ALLOCATION, FAULT_CALL } fault_kind;

/* Runs a scenario with its first event of this kind failing, then with its second, and so on, until
 * a run ends without reaching its fault. No run may leak a file, a mapping or a driver object, or
 * under AddressSanitizer any memory. Returns how many events were made to fail. */
size_t fail_each(fault_kind kind, void (*scenario)(void));

/* A scenario wraps each call into the library in this. The call may fail only because of the
 * injected fault, with a matching status and message, and must succeed when it is repeated. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        begin_step();                                                                              \
    } while (!end_step(call, #call))

void begin_step(void);
bool end_step(moejit_status status, const char *call);

/* Whether this run's fault has been injected yet. */
bool has_struck(void);

/* Whether any run has failed this function of the driver or NVRTC. */
bool has_ever_failed(const char *call);
