/* Sends log messages and progress to the host's callbacks, or else warnings to stderr. */
#include "util/report.h"

#include "util/files.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static const char *const level_names[] = {"off", "warning", "info", "debug"};
static const char *const level_aliases[] = {"0 none error", "1 warn", "2", "3"};

moejit_status mj_reporter_init(mj_reporter *reporter, const moejit_context_options *options,
                               mj_warned *warned)
{
    *reporter =
        (mj_reporter){options->log, options->progress, options->user, MOEJIT_LOG_WARNING, warned};
    const char *wanted = mj_getenv("MOEJIT_LOG");
    if (!wanted || options->log)
        return MOEJIT_OK;
    for (uint32_t level = 0; level < MJ_COUNT(level_names); level++) {
        if (mj_is_same_word(wanted, level_names[level]) ||
            mj_is_listed(wanted, level_aliases[level])) {
            reporter->stderr_level = level;
            return MOEJIT_OK;
        }
    }
    return mj_fail(MOEJIT_ERR_INVALID,
                   "MOEJIT_LOG is \"%s\"; use off, warning, info or debug, or 0 to 3", wanted);
}

/* One fault, such as a full disk, causes a warning for every kernel and bucket. Two warnings count
 * as the same if they have the same format string and the same cause, which is the text after the
 * last colon, without its digits. */
static bool is_repeat(mj_warned *warned, const char *format, const char *message)
{
    const char *cause = strrchr(message, ':');
    uint64_t kind = (uintptr_t)format;
    for (; cause && *cause; cause++)
        kind = isdigit((unsigned char)*cause) ? kind : 31 * kind + (unsigned char)*cause;
    for (size_t i = 0; i < MJ_COUNT(warned->kinds); i++) {
        uint64_t seen = 0;
        if (atomic_compare_exchange_strong(&warned->kinds[i], &seen, kind) || seen == kind)
            return seen != 0;
    }
    return true;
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
    else if (reporter->stderr_level > MOEJIT_LOG_WARNING ||
             !is_repeat(reporter->warned, format, message))
        fprintf(stderr, "moejit %s: %s\n", level_names[level], mj_escaped(message).text);
}

void mj_progress(const mj_reporter *reporter, const char *task, size_t done, size_t total)
{
    if (reporter->progress)
        reporter->progress(reporter->user, task, (uint32_t)done, (uint32_t)total);
}
