/* The ampere family: a multistage `cp.async` pipeline that feeds `mma.sync`. It is the tiled family
 * wherever hopper can't run. */
#include "gemm/family.h"

enum { MOST_DEPTH = 2, MOST_STAGES = 4 };

/* A tile is tried above `from` and up to `to` rows per expert. */
static const struct tile {
    double from, to;
    uint32_t rows, step, warps;
} tiles[] = {
    {0, 16, 16, 8, 4},    {0, 16, 32, 8, 8},    {8, 32, 48, 8, 4},
    {16, 1e9, 64, 16, 4}, {32, 1e9, 96, 32, 8}, {64, 1e9, 128, 32, 4},
};

static const char *declines(const mj_problem *problem)
{
    return problem->shape.fusion.unsorted ? "it takes no unsorted routes"
                                          : mj_mma_declines(problem);
}

static mj_rank rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    return mj_tiled_rank(&mj_ampere, problem, load, tiled);
}

static void propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    (void)problem;
    mj_propose(configs, (mj_config){0});
    for (const struct tile *t = tiles; t < tiles + MJ_COUNT(tiles); t++)
        if (load.rows_per_expert > t->from && load.rows_per_expert <= t->to)
            mj_propose(configs, (mj_config){.rows = t->rows, .step = t->step, .warps = t->warps});
}

/* Whether `ctas` CTAs on one SM each have enough smem for the smallest pipeline that the config
 * allows. */
static bool has_room(const mj_problem *problem, const mj_config *c, uint32_t rows, uint32_t ctas)
{
    const uint32_t depth = (uint32_t)mj_or(c->depth, mj_unit_k_blocks(problem));
    const uint32_t stage_bytes = depth * mj_pipeline_k_block_bytes(problem, rows, c->warps);
    return mj_or(c->stages, 2) * stage_bytes + mj_codebook_bytes(problem->shape.layout.codebook) <=
           mj_shared_per_block(problem->target, ctas);
}

static uint32_t usual_rows(const mj_problem *problem, mj_load load, const mj_config *c)
{
    uint32_t rows = load.rows_per_expert <= 8         ? 16
                    : load.rows_per_expert <= 16      ? 32
                    : load.rows_per_expert <= 32      ? 48
                    : mj_can_scale_fragments(problem) ? 96
                                                      : 64;
    while (rows > 16 && !has_room(problem, c, rows, rows > 64 ? 2 : 1))
        rows -= 16;
    return rows;
}

/* The most CTAs per SM that both the registers and the smem allow. */
static uint32_t usual_ctas(const mj_problem *problem, const mj_config *c)
{
    const uint32_t rows = c->rows + (mj_can_scale_fragments(problem) ? 0 : 32);
    const uint32_t warps = rows <= 32 ? 16 : rows <= 48 ? 12 : 8;
    uint32_t ctas = (uint32_t)mj_max(1, warps / c->warps);
    while (ctas > 1 && !has_room(problem, c, c->rows, ctas))
        ctas--;
    return ctas;
}

static moejit_status configure(const mj_problem *problem, mj_load load, mj_config *c, mj_step *step)
{
    mj_choose(&c->warps, mj_max(4, mj_scale_strips(&problem->shape)));
    MJ_TRY(mj_check_scale_strips(problem, c->warps));
    MJ_TRY(mj_check_knob("warps", c->warps, 2, 8));
    mj_choose(&c->rows, usual_rows(problem, load, c));
    MJ_TRY(mj_check_knob("rows", c->rows, 8, 128));
    mj_choose(&c->step, mj_alignment_of(c->rows, c->rows <= 48 ? 8 : 16));
    MJ_TRY(mj_check_knob("step", c->step, 8, c->rows));
    MJ_TRY(mj_check_knob("rows", c->rows, c->step, 128));
    mj_choose(&c->blocks, usual_ctas(problem, c));
    MJ_TRY(mj_check_knob("blocks", c->blocks, 1, 16));
    MJ_TRY(mj_configure_pipeline(
        problem, c, (mj_pipeline){c->warps, .most_depth = MOST_DEPTH, .most_stages = MOST_STAGES},
        step));

    step->spec.threads = 32 * c->warps;
    step->grid = (mj_grid){
        .tile_rows = c->rows, .columns = mj_columns(problem, c->warps), .spans_list = true};
    mj_define_arithmetic(&step->spec, problem->path.mma_type, !mj_can_scale_fragments(problem));
    return MOEJIT_OK;
}

const mj_family mj_ampere = {
    .name = "ampere",
    .file = "gemm/families/ampere.cu",
    .knobs = MJ_KNOB(rows) | MJ_KNOB(step) | MJ_KNOB(warps) | MJ_KNOB(depth) | MJ_KNOB(stages) |
             MJ_KNOB(blocks),
    .loop = MJ_LOOP_MMA,
    .tier = 2,
    .rank = rank,
    .declines = declines,
    .propose = propose,
    .configure = configure,
};
