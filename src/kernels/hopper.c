#include "kernels/family.h"

enum { PRODUCER_REGISTERS = 56, MOST_DEPTH = 4, MOST_STAGES = 8, TILE_AND_BARRIER_BYTES = 32 };

/* A tile is tried above `from` and up to `to` rows per expert. Compile time follows rows / step. */
static const struct tile {
    double from, to;
    uint32_t rows, step, consumers, blocks;
} tiles[] = {
    {0, 8, 16, 8, 1, 3},      {0, 8, 16, 8, 2, 2},     {0, 16, 32, 8, 2, 1},
    {4, 16, 32, 8, 3, 1},     {8, 32, 48, 8, 2, 1},    {8, 32, 48, 8, 3, 1},
    {32, 128, 80, 16, 2, 1},  {32, 128, 80, 16, 3, 1}, {64, 1e9, 128, 16, 2, 1},
    {64, 1e9, 144, 16, 2, 1},
};

static const char *declines(const mj_problem *problem)
{
    if (!problem->target->has_wgmma)
        return "it needs sm_90a";
    if (problem->shape.desc.input_type == MOEJIT_TYPE_F32)
        return "it takes no f32 activations";
    if (mj_has_offsets(problem) && !mj_can_scale_fragments(problem))
        return "it takes these float zero points only with bf16 activations";
    return mj_mma_declines(problem, true);
}

static void propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    mj_propose(configs, (mj_config){0});
    if (problem->shape.layout.bits == 16 &&
        load.rows_per_expert > 64) /* whose default has one consumer */
        mj_propose(configs, (mj_config){.rows = 160, .consumers = 2});
    for (const struct tile *t = tiles; t < tiles + MJ_COUNT(tiles); t++)
        if (load.rows_per_expert > t->from && load.rows_per_expert <= t->to)
            mj_propose(configs, (mj_config){.rows = t->rows,
                                            .step = t->step,
                                            .consumers = t->consumers,
                                            .blocks = t->blocks});
}

/* What a consumer thread may use. A lone block hands the producer's spare registers over. */
static uint32_t consumer_registers(const mj_config *c)
{
    const uint32_t groups = c->consumers + 1,
                   even = (uint32_t)mj_min(255, 512 / (groups * c->blocks)) / 8 * 8;
    if (c->blocks > 1 || c->consumers == 1)
        return even;
    return (even * groups - PRODUCER_REGISTERS) / c->consumers / 8 * 8;
}

static moejit_status configure(const mj_problem *problem, mj_load load, mj_config *c, mj_step *step)
{
    const bool scale_sums = !mj_can_scale_fragments(problem);
    const double rows = load.rows_per_expert;
    mj_choose(&c->rows, rows <= 16   ? 32
                        : rows <= 32 ? 48
                        : scale_sums ? 64
                        : rows <= 64 ? 96
                                     : 160);
    MJ_TRY(mj_check_knob("rows", c->rows, c->rows <= 64 ? 8 : 16, 192));
    mj_choose(&c->step, mj_alignment_of(c->rows, c->rows <= 48 ? 8 : c->rows <= 96 ? 16 : 32));
    MJ_TRY(mj_check_knob("step", c->step, c->rows <= 64 ? 8 : 16, c->rows));
    MJ_TRY(mj_check_knob("rows", c->rows, c->step, 192));
    mj_choose(&c->consumers, c->rows <= 32 || problem->shape.layout.bits == 16 ? 1 : 2);
    MJ_TRY(mj_check_knob("consumers", c->consumers, 1, 3));
    mj_choose(&c->blocks, c->rows <= 48 && c->consumers == 1 ? 2 : 1);
    MJ_TRY(mj_check_knob("blocks", c->blocks, 1, 4));

    const uint32_t needed = c->rows + (scale_sums ? c->rows / 2 : 0) + 56,
                   available = consumer_registers(c);
    if (needed > available)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%u rows need about %u registers a thread, and there are %u", c->rows,
                       needed, available);
    MJ_TRY(mj_configure_ring(problem, c, 4 * c->consumers, TILE_AND_BARRIER_BYTES, MOST_DEPTH,
                             MOST_STAGES, step));

    step->spec.threads = 128 * (c->consumers + 1);
    step->grid = (mj_grid){.tile_rows = c->rows,
                           .columns = mj_columns(problem, 4 * c->consumers),
                           .resident = c->blocks};
    mj_define(&step->spec, "PRODUCER_REGISTERS", PRODUCER_REGISTERS);
    mj_define(&step->spec, "CONSUMER_REGISTERS",
              c->blocks == 1 && c->consumers > 1 ? available : 0);
    mj_define_arithmetic(&step->spec, mj_mma_type(problem), scale_sums);
    return MOEJIT_OK;
}

const mj_family mj_hopper = {
    .name = "hopper",
    .file = "gemm/hopper.cu",
    .knobs = MJ_KNOB(rows) | MJ_KNOB(step) | MJ_KNOB(consumers) | MJ_KNOB(depth) | MJ_KNOB(stages) |
             MJ_KNOB(blocks),
    .declines = declines,
    .propose = propose,
    .configure = configure,
};
