/* Fails the library's allocations, or its calls of the driver and NVRTC, one at a time. */
#pragma once

#include "support/testing.h"

typedef enum fault_kind { FAULT_ALLOCATION, FAULT_CALL } fault_kind;

/* Runs a scenario with its first event of this kind failing, then with its second, and so on, until
 * a run ends before its fault. No run may keep a file, a mapping or anything of the driver's; under
 * AddressSanitizer, nor any memory. Returns how many events failed. */
size_t fail_each(fault_kind kind, void (*scenario)(void));

/* A scenario makes its calls so. One may fail only by the fault, and must say so; it must then work
 * when it is made again. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        begin_step();                                                                              \
    } while (!end_step(call, #call))

void begin_step(void);
bool end_step(moejit_status status, const char *call);

/* Whether this run's fault has struck. */
bool has_struck(void);

/* Whether any run has failed this function of the driver or NVRTC. */
bool has_ever_failed(const char *call);
