/* What the subcommands share. Each returns a status, which main() turns into the exit code. */
#pragma once

#include "desc/names.h"
#include "util/buffer.h"

#include <moejit/checkpoint.h>
#include <moejit/moejit.h>

/* Exactly one of `text`, `number`, `on` and `list` is set. */
typedef struct cli_flag {
    const char *name;  /* without the dashes */
    const char *value; /* its placeholder in the help; NULL for a switch */
    const char *help;
    const char **text;
    uint32_t *number;
    bool *on;
    mj_buffer *list; /* for a flag that may be repeated: gets a line for each value */
    mj_namer *names; /* if set, the help lists them */
} cli_flag;

typedef struct cli_command {
    const char *usage, *about;
    const cli_flag *flags; /* ends in one with no name */
    const char **operand;  /* gets the one argument that is no flag; NULL if there may be none */
} cli_command;

#define CLI_UNSET UINT32_MAX

/* Exits with 0 after --help, and with 2 on a usage error. */
void cli_parse(const cli_command *command, int argc, char **argv);
_Noreturn void cli_usage_error(const char *format, ...) MJ_PRINTF(1, 2);

/* These parse a flag's value, and exit with 2 if it is bad. cli_choice() takes choices such as
 * "a|b|c", and returns the value's index among them. */
uint32_t cli_number(const char *flag, const char *text);
uint32_t cli_choice(const char *flag, const char *text, const char *choices);
uint32_t cli_named(const char *flag, const char *text, mj_namer *names);
uint32_t cli_type(const char *flag, const char *text, const char *choices); /* a moejit_type */
uint32_t cli_float_type(const char *flag, const char *text);                /* NULL gives none */

/* moejit's name for a type that others spell differently, such as bfloat16; else `text`. */
const char *cli_type_name(const char *text);

/* Appends the contents of a file or a pipe, or of standard input if `path` is "-". */
moejit_status cli_read(const char *path, uint64_t limit, mj_buffer *contents);

/* Fails if writing a file would destroy any checkpoint's tensors, config or index, or change
 * `checkpoint`, which may be NULL. */
moejit_status cli_check_output(const char *path, const char *checkpoint);

/* Context options that show progress on stderr, if that is a terminal. */
moejit_context_options cli_context_options(void);
void cli_progress(void *user, const char *task, uint32_t done, uint32_t total);

/* The same options, but `folder`, unless it is NULL, replaces all of the environment's caches. */
moejit_context_options cli_cache_options(const char *folder);
// clang-format off
#define CLI_CACHE_FLAG(folder) \
    {"cache", "DIR", "this folder alone (default: MOEJIT_CACHE_DIR and MOEJIT_CACHE_PATH)", .text = &(folder)}
// clang-format on

/* With an `arch`, makes a context for it that never opens the driver. Otherwise makes one on the
 * GPU or, if there is none, for `fallback_arch`, which may be NULL. */
moejit_status cli_open_context(moejit_context_options options, const char *arch,
                               const char *fallback_arch, moejit_context **context);
moejit_context_info cli_context_info(moejit_context *context);

moejit_status cli_info(int argc, char **argv);
moejit_status cli_run(int argc, char **argv);
moejit_status cli_dump(int argc, char **argv);
moejit_status cli_warm(int argc, char **argv);
moejit_status cli_cache(int argc, char **argv);
moejit_status cli_bench(int argc, char **argv);
