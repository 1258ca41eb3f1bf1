/* The generic family: a slow kernel with no MMAs, which runs every problem. The tuner checks the
 * other families against it. */
#include "gemm/family.h"

static const char *declines(const mj_problem *problem)
{
    (void)problem;
    return NULL;
}

static mj_rank rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    (void)problem;
    (void)load;
    (void)tiled;
    return MJ_RANK_LAST_RESORT;
}

static void propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    (void)problem;
    (void)load;
    mj_propose(configs, (mj_config){0});
}

static moejit_status configure(const mj_problem *problem, mj_load load, mj_config *config,
                               mj_step *step)
{
    (void)load;
    (void)config;
    const uint32_t warps = (uint32_t)mj_max(4, mj_scale_strips(&problem->shape));
    step->spec.threads = 32 * warps;
    step->spec.shared_bytes = warps * 8 * 4; /* each warp's maximum of each row */
    step->spec.shared_bytes += mj_codebook_bytes(problem->shape.layout.codebook);
    step->grid = (mj_grid){.tile_rows = 8, .columns = mj_columns(problem, warps)};
    /* Every quantized code is exact in f16, and all GPUs can compute in f16. Only bf16 weights need
     * more range. */
    const bool is_bf16 = problem->path.weights.type == MOEJIT_TYPE_BF16;
    mj_define_arithmetic(&step->spec, is_bf16 ? MOEJIT_TYPE_BF16 : MOEJIT_TYPE_F16, true);
    return MOEJIT_OK;
}

const mj_family mj_generic = {
    .name = "generic",
    .file = "gemm/families/generic.cu",
    .tier = 1,
    .rank = rank,
    .declines = declines,
    .propose = propose,
    .configure = configure,
};
