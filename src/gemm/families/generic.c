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
    step->spec.shared_bytes = warps * 8 * 4; /* each row's maximum */
    step->grid = (mj_grid){.tile_rows = 8, .columns = mj_columns(problem, warps)};
    /* Every code is exact in f16, which all cards can compute with. */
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
