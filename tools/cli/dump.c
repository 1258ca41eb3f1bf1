#include "shape.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct dump {
    cli_shape shape;
    const char *key, *arch, *emit;
    uint32_t tokens, step;
    bool lineinfo, untuned, list;
    moejit_context *context;
    moejit_plan *plan;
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

static moejit_status print_kernel(dump *d)
{
    static const char *const choices[] = {"default", "explicit", "stored winner", "winner"};
    moejit_dump_args args = {.struct_size = sizeof args,
                             .emit = cli_choice("emit", d->emit, "ptx|source|cubin|stats"),
                             .tokens = d->tokens,
                             .key = d->key,
                             .lineinfo = d->lineinfo};
    moejit_bucket_info bucket = {.struct_size = sizeof bucket};
    moejit_gemm_desc desc;
    if (args.emit == MOEJIT_EMIT_CUBIN && isatty(STDOUT_FILENO))
        cli_usage_error("a cubin is binary: send it to a file");
    if (!d->key)
        MJ_TRY(cli_shape_desc(&d->shape, &desc));
    MJ_TRY(
        cli_open_context(cli_context_options(), d->key ? "sm_90" : d->arch, "sm_90", &d->context));
    if (!d->key) {
        MJ_TRY(make_plan(d, &desc));
        if (d->list)
            return list_candidates(d);
        MJ_TRY(moejit_plan_query(d->plan, d->tokens, &bucket));
        args.plan = d->plan;
        args.index = d->step == CLI_UNSET ? bucket.main_kernel : d->step;
    }

    void *data;
    uint64_t bytes;
    MJ_TRY(moejit_dump(d->context, &args, &data, &bytes));
    if (!d->key && args.emit == MOEJIT_EMIT_STATS)
        printf("config: %s\nchoice: %s\n", bucket.config, choices[d->untuned ? 0 : bucket.choice]);
    fwrite(data, 1, bytes, stdout);
    free(data);
    return MOEJIT_OK;
}

moejit_status cli_dump(int argc, char **argv)
{
    dump d = {.emit = "ptx", .step = CLI_UNSET};
    const cli_flag flags[] = {
        CLI_FORMAT_AND_OP_FLAGS(d.shape),
        CLI_SHAPE_FLAGS(d.shape),
        {"tokens", "T", "picks the bucket", .number = &d.tokens},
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
        "dump --format F --experts E --n N --k K --tokens T [FLAGS]\n       moejit dump --key KEY "
        "[--emit WHAT]",
        "Prints the kernel that a shape runs: its stored winner, else its default. Needs no GPU.\n"
        "MOEJIT_TEMPLATE_DIR=kernel_templates shows an edit without a rebuild.",
        flags};
    cli_parse(&command, argc, argv);
    if (d.key && (cli_shape_given(&d.shape) || d.shape.config || d.shape.dtype || d.tokens ||
                  d.arch || d.lineinfo || d.untuned || d.list || d.step != CLI_UNSET))
        cli_usage_error("--key names a finished kernel, so it goes only with --emit");
    if (!d.key && !d.tokens)
        cli_usage_error("give --key, or a shape and --tokens above 0");
    if (d.untuned && d.shape.config)
        cli_usage_error("give --default or --config, not both");

    const moejit_status status = print_kernel(&d);
    moejit_plan_destroy(d.plan);
    moejit_context_destroy(d.context);
    return status;
}
