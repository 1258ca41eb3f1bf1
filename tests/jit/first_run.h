/* What a new process finds in the cache, when it runs one token. */
#pragma once

#include "support/host.h"

#include <sys/wait.h>

static inline void assert_first_run(uint64_t compiled, uint64_t cached)
{
    restart();
    assert_ok(run_tokens(1, NULL));
    assert_int_equal(info_of(host.context).kernels_compiled, compiled);
    assert_int_equal(info_of(host.context).kernels_missed, compiled);
    assert_int_equal(info_of(host.context).kernels_cached, cached);
}

static inline void assert_miss(const char *cause)
{
    const uint32_t mode = host.options.mode;
    host.options.mode = MOEJIT_MODE_CACHE_ONLY;
    restart();
    host.options.mode = mode;
    assert_refused(run_tokens(1, NULL), MOEJIT_ERR_NOT_CACHED, cause);
    assert_int_equal(info_of(host.context).kernels_missed, 1);
}

/* Waits for a child to end, or to stop. Returns its exit status, or minus the signal. */
static inline int outcome_of(pid_t child)
{
    int status;
    assert_true(waitpid(child, &status, WUNTRACED) > 0);
    return WIFEXITED(status)     ? WEXITSTATUS(status)
           : WIFSIGNALED(status) ? -WTERMSIG(status)
                                 : -WSTOPSIG(status);
}
