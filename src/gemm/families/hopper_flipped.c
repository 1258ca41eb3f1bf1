/* The host's half of the Hopper loop's Flipped policy, in which a tile's rows are wgmma's A
 * operand, one row block at a time. */
#include "gemm/families/hopper.h"

#include <math.h>

enum {
    MOST_ROWS = 2 * MJ_ROW_BLOCK,
    LEAST_WGMMA_N = 64, /* features, of which a thread accumulates half as many numbers */
    WARP_ROWS = 16      /* of a row block */
};

static moejit_status choose_rows(const mj_problem *problem, mj_load load, mj_config *c)
{
    (void)problem;
    mj_choose(&c->rows, load.rows_per_expert <= MJ_ROW_BLOCK ? MJ_ROW_BLOCK : MOST_ROWS);
    mj_choose(&c->step, MJ_ROW_BLOCK);
    MJ_TRY(mj_check_knob("rows", c->rows, MJ_ROW_BLOCK, MOST_ROWS));
    return mj_check_knob("step", c->step, MJ_ROW_BLOCK, c->rows);
}

static uint32_t ranked_step(const mj_problem *problem, uint32_t rows)
{
    (void)problem;
    return rows % MJ_ROW_BLOCK ? 0 : MJ_ROW_BLOCK;
}

static uint32_t other_registers(const mj_problem *problem)
{
    (void)problem;
    return 24;
}

static bool fits(const mj_problem *problem, const mj_config *c)
{
    return c->rows <= MOST_ROWS && mj_hopper_spare_registers(problem, c) >= LEAST_WGMMA_N / 2;
}

static mj_store_buffers store_buffers(const mj_problem *problem, const mj_config *c)
{
    const uint32_t features_per_output = problem->shape.layout.n / mj_outputs(&problem->shape);
    const uint32_t row_bytes = MJ_CONSUMER_STRIPS * MJ_STRIP *
                               mj_type_bytes(problem->path.output.type) / features_per_output;
    const uint32_t line = (uint32_t)mj_min(row_bytes, 128);
    return (mj_store_buffers){WARP_ROWS, line, c->rows / MJ_ROW_BLOCK * row_bytes / line, 1};
}

/* An expert's rows are padded to whole row blocks, and then divided among its tiles. */
static double mean_width(const mj_config *c, double rows, double tiles, bool is_even)
{
    (void)is_even;
    return ceil(rows / c->step) * c->step / tiles;
}

/* A wgmma group is one span of one row block. Only a tile of one row block has the registers for
 * two groups in flight, which overlap the promotion with the wgmmas. */
static double k_block_clocks(const mj_problem *problem, const mj_config *c, double width)
{
    const double groups = width / MJ_ROW_BLOCK * mj_k_block_size(problem) / mj_span(problem);
    const double own = 4 * width, scaling = 90 * groups;
    const bool overlaps = c->rows == MJ_ROW_BLOCK && groups > 1;
    return fmax(c->consumers * fmax(own, scaling), overlaps ? 0 : own + 1.6 * scaling);
}

const mj_hopper_policy mj_flipped_policy = {
    .swaps_ab = false,
    .choose_rows = choose_rows,
    .other_registers = other_registers,
    .fits = fits,
    .store_buffers = store_buffers,
    .ranked_step = ranked_step,
    .mean_width = mean_width,
    .k_block_clocks = k_block_clocks,
};
