#include "util/report.h"

#include "util/files.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const level_names[] = {"off", "warning", "info", "debug"};

moejit_status mj_reporter_init(mj_reporter *reporter, const moejit_context_options *options)
{
    *reporter =
        (mj_reporter){.log = options->log, .progress = options->progress, .user = options->user};
    const char *wanted = mj_getenv("MOEJIT_LOG");
    if (!wanted || options->log)
        return MOEJIT_OK;
    for (uint32_t level = 0; level < MJ_COUNT(level_names); level++) {
        if (!strcmp(wanted, level_names[level]) ||
            (wanted[0] == (char)('0' + level) && !wanted[1])) {
            reporter->stderr_level = level;
            return MOEJIT_OK;
        }
    }
    return mj_fail(MOEJIT_ERR_INVALID,
                   "MOEJIT_LOG is \"%s\"; use off, warning, info or debug, or 0 to 3", wanted);
}

void mj_log(const mj_reporter *reporter, moejit_log_level level, const char *format, ...)
{
    if (!reporter->log && level > reporter->stderr_level)
        return;
    char message[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (reporter->log)
        reporter->log(reporter->user, level, mj_escaped(message).text);
    else
        fprintf(stderr, "moejit %s: %s\n", level_names[level], mj_escaped(message).text);
}

void mj_progress(const mj_reporter *reporter, const char *task, size_t done, size_t total)
{
    if (reporter->progress)
        reporter->progress(reporter->user, task, (uint32_t)done, (uint32_t)total);
}
