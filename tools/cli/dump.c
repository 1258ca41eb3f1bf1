/* `moejit dump`: prints a kernel's PTX, source, cubin or statistics. */
#include "cli/plans.h"

#include "api/make.h"
#include "api/warm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct dump {
    cli_plans source;
    const char *key, *arch, *emit;
    uint32_t tokens, step;
    bool lineinfo, untuned, list;
    moejit_context *context;
    moejit_plan *plan;
    moejit_dump_args args;
    mj_buffer shown; /* the keys of the kernels that have been printed */
} dump;

static moejit_status make_plan(dump *d, moejit_gemm_desc *desc)
{
    char config[MOEJIT_CONFIG_SIZE];
    MJ_TRY(moejit_gemm_plan(d->context, desc, &d->plan));
    if (!d->untuned)
        return MOEJIT_OK;
    MJ_TRY(moejit_plan_candidate(d->plan, d->tokens, 0, config));
    moejit_plan_destroy(d->plan);
    moejit_gemm_desc fixed = *desc;
    fixed.config = config;
    return moejit_gemm_plan(d->context, &fixed, &d->plan);
}

static moejit_status list_candidates(const dump *d)
{
    char config[MOEJIT_CONFIG_SIZE];
    for (uint32_t i = 0;; i++) {
        MJ_TRY(moejit_plan_candidate(d->plan, d->tokens, i, config));
        if (!config[0])
            return MOEJIT_OK;
        puts(config);
    }
}

/* A cached kernel may have been imported from anywhere, so its control characters are escaped
 * before they reach the terminal. */
static void print_text(const char *text, size_t size)
{
    for (const char *end = text + size; text < end;) {
        char piece[MJ_ERROR_SIZE / 4 - 1]; /* so that it fits even if every byte is escaped */
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        const size_t length =
            mj_min((size_t)((newline ? newline + 1 : end) - text), sizeof piece - 1);
        *(char *)mempcpy(piece, text, length) = '\0';
        fputs(mj_escaped_lines(piece).text, stdout);
        text += length;
    }
}

/* Prints the kernel that `d->args` names. If that is a launch of a plan, `bucket` describes its
 * bucket. */
static moejit_status print_kernel(const dump *d, const moejit_bucket_info *bucket)
{
    static const char *const choices[] = {"default", "explicit", "stored winner", "winner"};
    void *data;
    uint64_t bytes;
    MJ_TRY(moejit_dump(d->context, &d->args, &data, &bytes));
    if (bucket && d->args.emit == MOEJIT_EMIT_STATS)
        printf("config: %s\nchoice: %s\n", bucket->config,
               choices[d->untuned ? 0 : bucket->choice]);
    if (d->args.emit == MOEJIT_EMIT_CUBIN)
        fwrite(data, 1, bytes, stdout);
    else
        print_text(data, bytes);
    free(data);
    return MOEJIT_OK;
}

static moejit_status print_shape(dump *d)
{
    moejit_bucket_info bucket = {.struct_size = sizeof bucket};
    moejit_gemm_desc desc;
    MJ_TRY(cli_shape_desc(&d->source.shape, &desc));
    MJ_TRY(make_plan(d, &desc));
    if (d->list)
        return list_candidates(d);
    MJ_TRY(moejit_plan_query(d->plan, d->tokens, &bucket));
    d->args.plan = d->plan;
    d->args.tokens = d->tokens;
    d->args.index = d->step == CLI_UNSET ? bucket.main_kernel : d->step;
    return print_kernel(d, &bucket);
}

static moejit_status print_bucket(void *data, moejit_plan *plan, uint32_t index)
{
    dump *d = data;
    moejit_bucket_info bucket = {.struct_size = sizeof bucket};
    moejit_kernel_info kernel = {.struct_size = sizeof kernel};
    d->args.plan = plan;
    d->args.tokens = plan->buckets.bounds[index];
    MJ_TRY(moejit_plan_query(plan, d->args.tokens, &bucket));
    for (d->args.index = 0; d->args.index < bucket.kernel_count; d->args.index++) {
        MJ_TRY(moejit_plan_kernel(plan, d->args.tokens, d->args.index, &kernel));
        if (d->shown.size && strstr(d->shown.data, kernel.key))
            continue;
        printf("%s// %s, key %s\n", d->shown.size ? "\n" : "", kernel.name, kernel.key);
        mj_buffer_printf(&d->shown, "%s ", kernel.key);
        MJ_TRY(print_kernel(d, &bucket));
    }
    return MOEJIT_OK;
}

static moejit_status print_plans(dump *d)
{
    MJ_TRY(cli_plans_collect(&d->source));
    for (const char *line = NULL; (line = mj_records_next(&d->source.records, line));) {
        moejit_plan_destroy(d->plan);
        MJ_TRY(mj_plan_replay(d->context, line, 0, &d->plan));
        MJ_TRY(mj_each_bucket(d->plan, d->tokens, print_bucket, d));
    }
    return MOEJIT_OK;
}

static moejit_status print_all(dump *d)
{
    MJ_TRY(
        cli_open_context(cli_context_options(), d->key ? "sm_90" : d->arch, "sm_90", &d->context));
    return d->key                        ? print_kernel(d, NULL)
           : cli_has_records(&d->source) ? print_plans(d)
                                         : print_shape(d);
}

static void check_flags(const dump *d)
{
    const cli_shape *shape = &d->source.shape;
    const bool records = cli_has_records(&d->source), cubin = d->args.emit == MOEJIT_EMIT_CUBIN;
    const bool for_shape = cli_shape_given(shape) || shape->config || shape->dtype ||
                           shape->compute_type || d->untuned || d->list || d->step != CLI_UNSET;
    if (d->key && (for_shape || records || d->tokens || d->arch || d->lineinfo))
        cli_usage_error("--key names a finished kernel, so it goes only with --emit");
    if (records && for_shape)
        cli_usage_error("--plans goes only with --tokens, --arch, --emit and --lineinfo");
    if (records && cubin)
        cli_usage_error("plans have many cubins: find one's key with --emit stats, and give --key");
    if (!d->key && !records && !d->tokens)
        cli_usage_error("give --key, --plans, or a shape and --tokens above 0");
    if (d->untuned && shape->config)
        cli_usage_error("give --default or --config, not both");
    if (cubin && isatty(STDOUT_FILENO))
        cli_usage_error("a cubin is binary: send it to a file");
}

moejit_status cli_dump(int argc, char **argv)
{
    static dump d = {.emit = "ptx", .step = CLI_UNSET};
    const cli_flag flags[] = {
        CLI_FORMAT_AND_OP_FLAGS(d.source.shape),
        CLI_SHAPE_FLAGS(d.source.shape),
        {"tokens", "T", "picks the bucket (default, for plans: all)", .number = &d.tokens},
        CLI_RECORD_FLAGS(d.source),
        {"arch", "A", "such as sm_80 (default: this GPU's, else sm_90a)", .text = &d.arch},
        {"key", "KEY", "a cached kernel, instead of a shape; needs no NVRTC", .text = &d.key},
        {"emit", "WHAT", "ptx (default), source, cubin or stats", .text = &d.emit},
        {"lineinfo", NULL, "map the PTX to lines of the templates", .on = &d.lineinfo},
        {"default", NULL, "the default config, even if a winner is stored", .on = &d.untuned},
        {"step", "I", "which of the bucket's launches, from 0 (default: the GEMM)",
         .number = &d.step},
        {"candidates", NULL, "list the configs that tuning would try, instead", .on = &d.list},
        {0},
    };
    const cli_command command = {
        "dump --format F --experts E --n N --k K --tokens T [FLAGS]\n"
        "       moejit dump --plans FILE [--tokens T] [FLAGS]\n"
        "       moejit dump --key KEY [--emit WHAT]",
        "Prints the kernel that a shape runs: its stored winner, else its default. Needs no GPU.\n"
        "MOEJIT_TEMPLATE_DIR=kernel_templates shows an edit without a rebuild.",
        flags};
    cli_parse(&command, argc, argv);
    d.args = (moejit_dump_args){.struct_size = sizeof d.args,
                                .emit = cli_choice("emit", d.emit, "ptx|source|cubin|stats"),
                                .key = d.key,
                                .lineinfo = d.lineinfo};
    check_flags(&d);

    const moejit_status status = print_all(&d);
    cli_plans_free(&d.source);
    mj_buffer_free(&d.shown);
    moejit_plan_destroy(d.plan);
    moejit_context_destroy(d.context);
    return status;
}
