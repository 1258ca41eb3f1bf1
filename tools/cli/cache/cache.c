/* `moejit cache`: its flags, and its report. */
#include "cli/cache/cache.h"

#include "plan/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { JSON_VERSION = 1 };

void cache_say(const cache_run *run, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (!run->json)
        vprintf(format, args);
    va_end(args);
}

void cache_report_number(cache_run *run, const char *name, uint64_t value)
{
    json_object_set_new(run->report, name, json_integer((json_int_t)value));
}

json_t *cache_report_list(cache_run *run, const char *name)
{
    if (!json_object_get(run->report, name))
        json_object_set_new(run->report, name, json_array());
    return json_object_get(run->report, name);
}

json_t *cache_json_text(const char *text)
{
    return json_string(mj_as_utf8(text).text);
}

static const struct action {
    const char *name, *usage, *about, *flags;
    moejit_status (*run)(cache_run *run);
} actions[] = {
    {"list", "cache list [FLAGS]", "Shows each kernel and each winner.", "", cache_list},
    {"verify", "cache verify [FLAGS]", "Reads every file, and fails if one is damaged or unsafe.",
     "", cache_verify},
    {"prune", "cache prune [FLAGS]",
     "Removes damaged files, and the kernels used longest ago until the rest fit.",
     "max-size older-than stale dry-run", cache_prune},
    {"export", "cache export FILE [FLAGS]", "Writes the winners to one file; - is stdout.",
     "kernels", cache_export},
    {"import", "cache import FILE [FLAGS]", "Adds an export to the cache; - is stdin.", "",
     cache_import},
};

static _Noreturn void explain_actions(int argc, char **argv)
{
    char about[1024] = "";
    const char *name = NULL;
    for (const struct action *a = actions; a < actions + MJ_COUNT(actions); a++)
        mj_append(about, sizeof about, "  %-8s%s\n", a->name, a->about);
    mj_append(about, sizeof about, "\n`moejit cache ACTION --help` lists an action's flags.");
    const bool wants_help = argc > 1 && mj_is_listed(argv[1], "--help -h");
    cli_parse(&(cli_command){"cache ACTION [FLAGS]", about, &(cli_flag){0}, &name},
              wants_help ? argc : 1, argv);
    cli_usage_error("name an action first: list, verify, prune, export or import");
}

static void parse_flags(const struct action *a, cache_run *r, int argc, char **argv)
{
    const cli_flag optional[] = {
        {"max-size", "SIZE", "such as 500M (default: MOEJIT_CACHE_LIMIT)", .text = &r->max_size},
        {"older-than", "DAYS", "also remove kernels not used for so long", .number = &r->days},
        {"stale", NULL, "also remove kernels made from other templates", .on = &r->stale},
        {"dry-run", NULL, "list what would go, and remove nothing", .on = &r->dry},
        {"kernels", NULL, "include the kernels", .on = &r->kernels},
    };
    cli_flag flags[MJ_COUNT(optional) + 3] = {
        CLI_CACHE_FLAG(r->folder), {"json", NULL, "print one JSON object", .on = &r->json}};
    for (size_t i = 0, count = 2; i < MJ_COUNT(optional); i++)
        if (mj_is_listed(optional[i].name, a->flags))
            flags[count++] = optional[i];
    const bool has_file = strstr(a->usage, "FILE");
    argv[1] = argv[0]; /* Usage errors then point to `moejit cache --help`. */
    cli_parse(&(cli_command){a->usage, a->about, flags, has_file ? &r->file : NULL}, argc - 1,
              argv + 1);
    if (has_file && !r->file)
        cli_usage_error("name the file to %s, or - for a pipe", a->name);
}

moejit_status cli_cache(int argc, char **argv)
{
    const struct action *a = actions, *end = actions + MJ_COUNT(actions);
    while (a < end && (argc < 2 || strcmp(argv[1], a->name) != 0))
        a++;
    if (a == end)
        explain_actions(argc, argv);
    cache_run r = {.days = CLI_UNSET};
    parse_flags(a, &r, argc, argv);
    if (r.folder && a->run != cache_import && access(r.folder, F_OK))
        return mj_io_error("open the cache", r.folder);

    moejit_context *context; /* Its target is arbitrary, since no action depends on one. */
    MJ_TRY(cli_open_context(cli_cache_options(r.folder), "sm_90", NULL, &context));
    r.jit = &context->jit;
    r.report = json_pack("{s:i}", "version", JSON_VERSION);
    const moejit_status status = r.report ? a->run(&r) : mj_no_memory();
    if (r.json && json_object_size(r.report) > 1) {
        json_dumpf(r.report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        putchar('\n');
    }
    json_decref(r.report);
    moejit_context_destroy(context);
    return status;
}
