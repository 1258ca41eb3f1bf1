/* A race whose result a test decides: one candidate, the favourite, has a time of its own. */
#pragma once

#include "support/host.h"

enum { TOKENS = 2 };

static char favourite[MOEJIT_CONFIG_SIZE], favourite_kernel[160];
static double favourite_microseconds, jitter;
static uint64_t seed;

static inline double invented_time(const char *kernel)
{
    return (strcmp(kernel, favourite_kernel) ? 10 : favourite_microseconds) *
           mj_uniform(&seed, 1 - jitter, 1 + jitter);
}

/* Candidate 1 takes this long, and the others 10 us. */
static inline void start_tuning(double microseconds)
{
    assert_ok(moejit_plan_candidate(host.plan, TOKENS, 1, favourite));
    host.desc.config = favourite;
    restart();
    snprintf(favourite_kernel, sizeof favourite_kernel, "%s", kernel_of(host.plan, TOKENS).name);
    favourite_microseconds = microseconds;
    jitter = 0;
    fake.microseconds = invented_time;
    host.desc.config = NULL;
    host.options.mode = MOEJIT_MODE_TUNE;
    restart();
}

static inline void assert_runs(moejit_choice choice, bool is_favourite)
{
    assert_ok(run_tokens(TOKENS, NULL));
    assert_int_equal(bucket_of(host.plan, TOKENS).choice, choice);
    assert_int_equal(!strcmp(fake.last_kernel, favourite_kernel), is_favourite);
}
