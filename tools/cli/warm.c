#include "shape.h"

#include "util/files.h"

#include <stdio.h>
#include <string.h>

enum { MAX_PLANS = 256 };

typedef struct warm {
    cli_shape shape;
    const char *path, *arch;
    uint32_t max_tokens, jobs;
    bool candidates;
    moejit_checkpoint *checkpoint;
    moejit_context *context;
    uint32_t desc_count, plan_count;
    moejit_gemm_desc gemm;
    moejit_layer_desc descs[MAX_PLANS];
    moejit_plan *plans[MAX_PLANS];
} warm;

static bool same_mlp(const moejit_mlp *a, const moejit_mlp *b)
{
    const moejit_linear *first[] = {&a->gate, &a->up, &a->down},
                        *second[] = {&b->gate, &b->up, &b->down};
    for (size_t i = 0; i < MJ_COUNT(first); i++)
        if (memcmp(&first[i]->weights, &second[i]->weights, sizeof a->up.weights) != 0 ||
            first[i]->bias_type != second[i]->bias_type)
            return false;
    return true;
}

static moejit_status add_layer(warm *w, uint32_t index)
{
    moejit_layer_desc desc;
    MJ_TRY(cli_layer_desc(w->checkpoint, (moejit_part_of_layer){index},
                          cli_float_type("dtype", w->shape.dtype), w->shape.config, &desc));
    desc.max_tokens = w->max_tokens;
    for (const moejit_layer_desc *d = w->descs; d < w->descs + w->desc_count; d++)
        if (same_mlp(&d->routed, &desc.routed) && same_mlp(&d->shared, &desc.shared) &&
            d->router.scoring == desc.router.scoring &&
            d->router.correction == desc.router.correction)
            return MOEJIT_OK;
    if (w->desc_count == MAX_PLANS)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the checkpoint has over %d different layers",
                       MAX_PLANS);
    w->descs[w->desc_count++] = desc;
    return MOEJIT_OK;
}

static moejit_status collect_descs(warm *w)
{
    uint32_t index;
    if (!w->path)
        return cli_shape_desc(&w->shape, &w->gemm);
    MJ_TRY(moejit_checkpoint_open(w->path, &w->checkpoint));
    MJ_TRY(cli_first_layer(w->checkpoint, &index));
    for (; index < cli_checkpoint_info(w->checkpoint).layers; index++)
        if (moejit_checkpoint_has_experts(w->checkpoint, index))
            MJ_TRY(add_layer(w, index));
    return MOEJIT_OK;
}

static moejit_status make_plans(warm *w)
{
    for (; w->plan_count < w->desc_count; w->plan_count++)
        MJ_TRY(moejit_layer_plan(w->context, &w->descs[w->plan_count], &w->plans[w->plan_count]));
    if (w->path)
        return MOEJIT_OK;
    const moejit_sort_desc sort = cli_sort_desc(&w->gemm);
    w->gemm.max_tokens = w->max_tokens;
    MJ_TRY(moejit_gemm_plan(w->context, &w->gemm, &w->plans[w->plan_count++]));
    if (w->gemm.grouping == MOEJIT_GROUPING_SORTED)
        MJ_TRY(moejit_sort_plan(w->context, &sort, &w->plans[w->plan_count++]));
    return MOEJIT_OK;
}

static moejit_status warm_up(warm *w)
{
    moejit_context_options options = cli_context_options();
    options.compile_threads = w->jobs;
    /* An image sets cache-only for its server, and still has to be warmed. */
    if (mj_getenv("MOEJIT_MODE") && !strcmp(mj_getenv("MOEJIT_MODE"), "cache-only"))
        options.mode = MOEJIT_MODE_TUNE;
    MJ_TRY(collect_descs(w));
    const moejit_status opened = cli_open_context(options, w->arch, NULL, &w->context);
    if (opened == MOEJIT_ERR_NO_DRIVER)
        return mj_fail(opened,
                       "%s; to compile without a GPU, name its architecture, as in --arch sm_90",
                       moejit_last_error());
    MJ_TRY(opened);
    moejit_context_info info = cli_context_info(w->context);
    if (!info.cache_dir[0] && !info.cache_path[0])
        return mj_fail(MOEJIT_ERR_IO, "there is no cache to warm: set MOEJIT_CACHE_DIR");
    MJ_TRY(make_plans(w));
    printf("warming %s for %s\n", info.cache_dir[0] ? info.cache_dir : info.cache_path,
           w->arch ? info.arch : info.device_name);

    const bool tunes = !w->arch && info.mode == MOEJIT_MODE_TUNE;
    MJ_TRY(moejit_compile(&(moejit_compile_args){.struct_size = sizeof(moejit_compile_args),
                                                 .plan_count = w->plan_count,
                                                 .plans = w->plans,
                                                 .candidates = w->candidates || tunes,
                                                 .packer = 1}));
    for (uint32_t i = 0; i < w->plan_count && !w->arch; i++)
        MJ_TRY(moejit_plan_warm(w->plans[i], 0, NULL));

    info = cli_context_info(w->context);
    if (tunes)
        printf("tuned %zu buckets\n", (size_t)info.buckets_tuned);
    printf("compiled %zu, cached %zu\n", (size_t)info.kernels_compiled,
           (size_t)info.kernels_cached);
    if (info.kernels_unsaved || info.winners_unsaved)
        return mj_fail(MOEJIT_ERR_IO,
                       "%zu kernels and %zu winners could not be written to the cache \"%s\"; "
                       "check MOEJIT_CACHE_DIR",
                       (size_t)info.kernels_unsaved, (size_t)info.winners_unsaved, info.cache_dir);
    return MOEJIT_OK;
}

moejit_status cli_warm(int argc, char **argv)
{
    static warm w;
    const cli_flag flags[] = {
        CLI_FORMAT_AND_OP_FLAGS(w.shape),
        CLI_SHAPE_FLAGS(w.shape),
        {"max-tokens", "T", "the most tokens in one call (default: any number)",
         .number = &w.max_tokens},
        {"arch", "A", "compile for this architecture, such as sm_90, and leave the GPU alone",
         .text = &w.arch},
        {"candidates", NULL, "also compile what tuning would try", .on = &w.candidates},
        {"jobs", "J", "compile threads (default: all CPUs)", .number = &w.jobs},
        {0},
    };
    const cli_command command = {"warm (CHECKPOINT | --format F --experts E --n N --k K) [FLAGS]",
                                 "Compiles every kernel of a checkpoint's MoE layers, or of one "
                                 "GEMM, into the cache, and on a\nGPU tunes them. "
                                 "Fails unless all are on disk afterwards.",
                                 flags, &w.path};
    cli_parse(&command, argc, argv);
    if (!w.path == !cli_shape_given(&w.shape))
        cli_usage_error("give either a checkpoint or a shape");

    const moejit_status status = warm_up(&w);
    for (uint32_t i = 0; i < w.plan_count; i++)
        moejit_plan_destroy(w.plans[i]);
    moejit_context_destroy(w.context);
    moejit_checkpoint_close(w.checkpoint);
    return status;
}
