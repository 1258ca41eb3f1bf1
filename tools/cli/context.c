/* Makes the command's context, and shows its progress on stderr. */
#include "cli/cli.h"

#include "util/files.h"

#include <stdio.h>
#include <unistd.h>

void cli_progress(void *user, const char *task, uint32_t done, uint32_t total)
{
    (void)user;
    if (!isatty(STDERR_FILENO))
        return;
    fprintf(stderr, "\r\033[K");
    if (done < total && total > 1)
        fprintf(stderr, "%s %u/%u\r", task, done, total);
    else if (done < total)
        fprintf(stderr, "%s...\r", task);
}

moejit_context_options cli_context_options(void)
{
    const bool logging = mj_getenv("MOEJIT_LOG");
    return (moejit_context_options){.struct_size = sizeof(moejit_context_options),
                                    .progress = logging ? NULL : cli_progress};
}

moejit_context_options cli_cache_options(const char *folder)
{
    moejit_context_options options = cli_context_options();
    options.cache_dir = folder;
    options.cache_path = folder ? "" : NULL;
    return options;
}

moejit_status cli_open_context(moejit_context_options options, const char *arch,
                               const char *fallback_arch, moejit_context **context)
{
    if (!arch) {
        const moejit_status status = moejit_context_create(&options, context);
        if (status != MOEJIT_ERR_NO_DRIVER || !fallback_arch)
            return status;
    }
    options.arch = arch ? arch : fallback_arch;
    options.device = MOEJIT_NO_DEVICE;
    return moejit_context_create(&options, context);
}

moejit_context_info cli_context_info(moejit_context *context)
{
    moejit_context_info info = {.struct_size = sizeof info};
    moejit_context_query(context, &info);
    return info;
}
