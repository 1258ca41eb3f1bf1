/* What the library costs the host: first use, a warm start, each call, and packing. */
#include "cli/bench/bench.h"

#include "formats/random.h"
#include "gemm/candidates.h"
#include "gemm/workload.h"
#include "plan/plan.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLS = 200, ROUNDS = 21, PACKINGS = 20 };

typedef struct opened {
    moejit_context *context;
    moejit_plan *plan;
} opened;

static void close_plan(opened *o)
{
    moejit_plan_destroy(o->plan);
    moejit_context_destroy(o->context);
    *o = (opened){0};
}

/* Times a new context and plan, up to the end of a warm call. */
static moejit_status start_up(opened *o, const char *cache, uint32_t mode,
                              const moejit_gemm_desc *desc, uint32_t tokens, double *seconds)
{
    moejit_context_options options = cli_context_options();
    options.cache_dir = cache;
    options.cache_path = "";
    options.mode = mode;
    close_plan(o);
    const double start = mj_seconds();
    MJ_TRY(moejit_context_create(&options, &o->context));
    MJ_TRY(moejit_gemm_plan(o->context, desc, &o->plan));
    MJ_TRY(moejit_plan_warm(o->plan, tokens, NULL));
    *seconds = mj_seconds() - start;
    return MOEJIT_OK;
}

/* Microseconds of host time for a call, and for the bare driver launch of the same kernel. */
static moejit_status time_calls(const opened *o, const mj_workload *w, mj_stream stream,
                                double medians[2])
{
    const mj_device *device = &o->context->device;
    const moejit_gemm_args args = mj_workload_args(w, 0, stream);
    const mj_candidate *candidate;
    mj_gemm_params params;
    double samples[2][ROUNDS];
    MJ_TRY(mj_plan_candidate(o->plan, 1, stream, &candidate));
    MJ_TRY(mj_gemm_params_init(w->shape, &args, &params));
    if (candidate->step_count > 1)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "a call's cost is measured on shapes that need one launch");
    const uint64_t ctas = mj_gemm_tiles(w->shape, candidate->steps, w->rows);
    for (int i = 0; i < 2 * ROUNDS; i++) {
        const double start = mj_seconds();
        for (int call = 0; call < CALLS; call++)
            MJ_TRY(i % 2 ? mj_launch(device, candidate->steps->kernel, ctas, &params, stream)
                         : moejit_gemm(o->plan, &args));
        samples[i % 2][i / 2] = 1e6 * (mj_seconds() - start) / CALLS;
        MJ_TRY(MJ_CU(device->cu, cuStreamSynchronize, stream));
    }
    for (int i = 0; i < 2; i++)
        medians[i] = mj_quantile(samples[i], ROUNDS, 0.5);
    return MOEJIT_OK;
}

static moejit_status print_call_cost(const opened *o, const moejit_gemm_desc *desc)
{
    mj_gemm_shape shape;
    mj_workload workload = {0};
    double medians[2];
    MJ_TRY(mj_gemm_shape_init(&shape, desc));
    moejit_status status =
        mj_workload_create(&workload, o->context, &shape, 1, (mj_rotation){1, 1, 1}, NULL);
    if (status == MOEJIT_OK)
        status = time_calls(o, &workload, NULL, medians);
    if (status == MOEJIT_OK)
        printf(
            "  a warm call takes %.2f us of host time and the driver's launch %.2f us: %+.2f us\n",
            medians[0], medians[1], medians[0] - medians[1]);
    mj_workload_destroy(&workload);
    return status;
}

static int remove_file(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void remove_tree(const char *folder)
{
    nftw(folder, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

static moejit_status print_costs(opened *o, const char *folder, const moejit_gemm_desc *desc,
                                 const uint32_t *tokens, uint32_t token_count)
{
    char cache[PATH_MAX];
    double cold, tuned, warm;
    mj_path(cache, "%s/cache", folder);
    for (uint32_t i = 0; i < token_count; i++) {
        remove_tree(cache);
        MJ_TRY(start_up(o, "", MOEJIT_MODE_DEFAULT, desc, tokens[i], &cold));
        MJ_TRY(start_up(o, cache, MOEJIT_MODE_TUNE, desc, tokens[i], &tuned));
        const moejit_context_info info = cli_context_info(o->context);
        MJ_TRY(start_up(o, cache, MOEJIT_MODE_TUNE, desc, tokens[i], &warm));
        printf("  %5u tokens: cold default %.2f s; first use %.2f s, of which tuning %.2f s (%zu "
               "kernels); from the cache %.1f ms\n",
               tokens[i], cold, tuned, info.tune_seconds, (size_t)info.kernels_compiled,
               1e3 * warm);
    }
    MJ_TRY(start_up(o, cache, MOEJIT_MODE_TUNE, desc, 0, &tuned));
    MJ_TRY(start_up(o, cache, MOEJIT_MODE_TUNE, desc, 0, &warm));
    printf("  all %u buckets: warming %.1f s; from the cache %.1f ms\n", o->plan->buckets.count,
           tuned, 1e3 * warm);
    return print_call_cost(o, desc);
}

moejit_status bench_costs(const moejit_gemm_desc *desc, const uint32_t *tokens,
                          uint32_t token_count)
{
    char folder[PATH_MAX];
    if (!mj_path(folder, "%s/moejit-XXXXXX", mj_getenv("TMPDIR") ? mj_getenv("TMPDIR") : "/tmp") ||
        !mkdtemp(folder))
        return mj_fail(MOEJIT_ERR_IO, "cannot create the temporary folder %s", folder);
    opened o = {0};
    const moejit_status status = print_costs(&o, folder, desc, tokens, token_count);
    close_plan(&o);
    remove_tree(folder);
    return status;
}

/* `memory` has room for the source and, after it, the packed expert. */
static moejit_status time_packing(moejit_context *context, moejit_source source, char *memory,
                                  uint64_t source_bytes, double *rate)
{
    source.codes.data = memory;
    source.scales.data = memory + 4 * source.codes.shape[0] * source.codes.shape[1];
    const moejit_pack_args args = {.struct_size = sizeof args,
                                   .parts = &source,
                                   .packed = memory + source_bytes,
                                   .packed_bytes = UINT64_MAX,
                                   .context = context};
    const int repeats = context ? PACKINGS : 1;
    double start = 0;
    for (int i = context ? -1 : 0; i < repeats; i++) { /* The GPU's extra round loads the kernel. */
        if (i == 0 && context)
            MJ_TRY(moejit_copy(context, NULL, NULL, 0));
        start = i == 0 ? mj_seconds() : start;
        MJ_TRY(moejit_pack(&args));
    }
    if (context)
        MJ_TRY(moejit_copy(context, NULL, NULL, 0));
    *rate = (double)source_bytes * repeats / (mj_seconds() - start) / 1e9;
    return MOEJIT_OK;
}

moejit_status bench_packing(moejit_context *context, uint32_t n, uint32_t k)
{
    const uint64_t words = mj_ceil_div(k, 8), groups = mj_ceil_div(k, 128),
                   bytes = mj_round_up(n * (4 * words + 2 * groups), 256);
    const moejit_source source = {.struct_size = sizeof source,
                                  .origin = MOEJIT_ORIGIN_COMPRESSED_TENSORS,
                                  .n = n,
                                  .k = k,
                                  .bits = 4,
                                  .group = 128,
                                  .codes = {"", NULL, MOEJIT_TYPE_I32, 2, {n, words}},
                                  .scales = {"", NULL, MOEJIT_TYPE_BF16, 2, {n, groups}}};
    moejit_matrix matrix;
    MJ_TRY(moejit_describe(&source, 1, &matrix));
    const uint64_t total = bytes + moejit_matrix_bytes(&matrix);
    uint64_t seed = 1, *host = malloc(total);
    void *device = NULL;
    double rates[2];
    moejit_status status = host ? moejit_malloc(context, total, &device) : mj_no_memory();
    for (uint64_t i = 0; host && i < total / 8; i++)
        host[i] = mj_random(&seed);
    if (status == MOEJIT_OK)
        status = moejit_copy(context, device, host, total);
    if (status == MOEJIT_OK)
        status = time_packing(context, source, device, bytes, &rates[0]);
    if (status == MOEJIT_OK)
        status = time_packing(NULL, source, (char *)host, bytes, &rates[1]);
    if (status == MOEJIT_OK)
        printf("  packing int4-g128 from compressed-tensors: %.0f GB/s on the GPU, %.2f GB/s on "
               "one CPU\n",
               rates[0], rates[1]);
    moejit_free(context, device);
    free(host);
    return status;
}
