/* Logs and progress, through the host's callbacks. */
#pragma once

#include "util/error.h"

#include <moejit/context.h>

/* Hashes of the warnings that have gone to stderr, so that each is printed only once. */
typedef struct mj_warned {
    _Atomic uint64_t kinds[64];
} mj_warned;

typedef struct mj_reporter {
    moejit_log_fn log;
    moejit_progress_fn progress;
    void *user;
    uint32_t stderr_level; /* from MOEJIT_LOG, for hosts with no callback */
    mj_warned *warned;
} mj_reporter;

moejit_status mj_reporter_init(mj_reporter *reporter, const moejit_context_options *options,
                               mj_warned *warned);
void mj_log(const mj_reporter *reporter, moejit_log_level level, const char *format, ...)
    MJ_PRINTF(3, 4);
void mj_progress(const mj_reporter *reporter, const char *task, size_t done, size_t total);
