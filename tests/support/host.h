/* A context and a plan on the fake driver, over a cache folder of the test's own. */
#pragma once

#include "fake/fake.h"
#include "support/testing.h"

typedef struct process {
    moejit_context_options options; /* set these, and `desc`, before restart() */
    moejit_gemm_desc desc;
    moejit_context *context;
    moejit_plan *plan;
    char cache[PATH_MAX];
    mj_buffer log;
} process;

extern process host;

/* cmocka's fixtures. Kernels are recorded but not run, and the mode is the default one. */
int set_up_host(void **state);
int tear_down_host(void **state);

#define host_test(test) cmocka_unit_test_setup_teardown(test, set_up_host, tear_down_host)

/* A new context and plan, as a new process would have. */
void restart(void);

/* With pointers that only a kernel that isn't run could bear. */
moejit_status run_tokens(uint32_t tokens, void *stream);
