/* The host's half of the Hopper loop's SwapAB policy, in which the weights are wgmma's A operand
 * and a tile's rows are its N dimension. */
#include "gemm/families/hopper.h"

#include <math.h>

enum { MOST_ROWS = 192 };

/* wgmma on integers has fewer widths than on floats. */
static uint32_t finest_step(const mj_problem *problem, uint32_t rows)
{
    return problem->path.mma_type == MOEJIT_TYPE_I8 && rows > 32 ? 16 : 8;
}

/* Compile time grows with the number of widths. Experts that all have as many rows need few. */
static uint32_t default_step(const mj_problem *problem, uint32_t rows)
{
    if (mj_has_even_experts(problem))
        return rows % 32 ? rows : rows / 2;
    /* The main loop is compiled once for each wgmma width. One that neither dequantizes nor
     * promotes is little code, so it can afford more widths, which waste less on padding rows. */
    if (mj_hopper_is_ss(problem) && !mj_hopper_promotes(problem))
        return mj_alignment_of(rows, rows <= 144 ? finest_step(problem, rows) : 16);
    /* Packed weights are few bytes, so MMAs bound a tile of 80 rows, and padding slows it. */
    const bool is_fine = rows <= 48 || (rows == 80 && problem->shape.packed);
    return mj_alignment_of(rows, is_fine ? finest_step(problem, rows) : rows <= 96 ? 16 : 32);
}

static uint32_t default_rows(const mj_problem *problem, double rows_per_expert)
{
    if (rows_per_expert <= 32)
        return rows_per_expert <= 16 ? 32 : 48;
    if (mj_hopper_promotes(problem))
        return mj_is_8bit_mma(problem) ? 96 : 64;
    if (rows_per_expert <= 64)
        return problem->shape.packed ? 80 : 96;
    /* The codes of a K block of 8-bit MMAs take twice the registers. */
    return problem->shape.packed && mj_is_8bit_mma(problem) ? 144 : 160;
}

static moejit_status choose_rows(const mj_problem *problem, mj_load load, mj_config *c)
{
    mj_choose(&c->rows, default_rows(problem, load.rows_per_expert));
    MJ_TRY(mj_check_knob("rows", c->rows, finest_step(problem, c->rows), MOST_ROWS));
    mj_choose(&c->step, default_step(problem, c->rows));
    MJ_TRY(mj_check_knob("step", c->step, finest_step(problem, c->rows), c->rows));
    return mj_check_knob("rows", c->rows, c->step, MOST_ROWS);
}

static uint32_t ranked_step(const mj_problem *problem, uint32_t rows)
{
    return rows % (mj_has_short_spans(problem) ? 8 : 16) ? 0 : default_step(problem, rows);
}

static uint32_t other_registers(const mj_problem *problem)
{
    return mj_hopper_is_ss(problem)                            ? 28
           : mj_is_8bit_mma(problem) || !problem->shape.packed ? 64
                                                               : 56;
}

/* Promotion needs a partial accumulator for at least one half-strip. */
static bool fits(const mj_problem *problem, const mj_config *c)
{
    const uint32_t partial_accum = mj_hopper_promotes(problem) ? c->rows / 2 : 0;
    return mj_hopper_spare_registers(problem, c) >= (int)partial_accum;
}

static mj_store_buffers store_buffers(const mj_problem *problem, const mj_config *c)
{
    if (problem->shape.packed || !mj_is_plain_16_bit_output(problem))
        return (mj_store_buffers){0, 2 * MJ_STRIP};
    /* Three stages of such a tile leave little smem for the output. */
    const bool is_tight = c->rows > 144 && c->depth > 1;
    const uint32_t box_rows = mj_alignment_of(c->rows, is_tight ? 16 : 32);
    const uint32_t reserved_rows = is_tight ? 16 : c->rows > 128 ? 32 : 64;
    return (mj_store_buffers){box_rows, 2 * MJ_STRIP, c->rows / box_rows,
                              (uint32_t)mj_max(mj_min(c->rows / 2, reserved_rows) / box_rows, 1)};
}

/* Where the experts' row counts vary, the model takes the width one half step lower before it
 * rounds up. */
static double mean_width(const mj_config *c, double rows, double tiles, bool is_even)
{
    return ceil(rows / tiles / c->step - (is_even ? 0 : 0.5)) * c->step;
}

/* Promotion takes issue slots in every warp. The latency of a wgmma group adds to that, unless
 * another warp or another group in flight hides it. */
static double k_block_clocks(const mj_problem *problem, const mj_config *c, double width)
{
    const bool is_ss = mj_hopper_is_ss(problem), alone = c->consumers * c->blocks == 1;
    const double mma = 8 * c->consumers *
                       fmax(width / 2, is_ss   ? 16 + width / 4
                                       : alone ? 100
                                               : 64);
    if (mj_can_scale_fragments(problem))
        return mma;
    const double groups = 2.0 * mj_k_block_size(problem) / mj_span(problem);
    const double scaling = groups * width * (problem->path.input.has_blocks ? 0.8 : 0.5);
    const double in_flight =
        fmin(groups, floor(mj_hopper_spare_registers(problem, c) / (0.6 * width)));
    const double own = mma / c->consumers, latency = 120 * groups / fmax(in_flight, 1);
    const double serial =
        in_flight > 1 ? fmax(own, scaling) + fmin(own, scaling) / groups : own + scaling;
    return fmax(fmax(mma, c->consumers * scaling) + 100, (serial + latency) / c->blocks);
}

const mj_hopper_policy mj_swap_ab_policy = {
    .swaps_ab = true,
    .choose_rows = choose_rows,
    .other_registers = other_registers,
    .fits = fits,
    .store_buffers = store_buffers,
    .ranked_step = ranked_step,
    .mean_width = mean_width,
    .k_block_clocks = k_block_clocks,
};
