/* The hopper family and its variants: what they take, their tiles and their registers. */
#include "gemm/families/hopper.h"

enum { MOST_ROWS = 192 };

static const char *declines(const mj_problem *problem)
{
    const mj_operand *weights = &problem->path.weights;
    if (!problem->target->has_wgmma)
        return "it needs sm_90a";
    if (problem->shape.fusion.unsorted)
        return "it takes no unsorted routes";
    if (problem->shape.fusion.gating == MJ_GATE_HALVES &&
        (weights->by_column || problem->shape.layout.n % MJ_STRIP))
        return "gate and up in halves must be row-major, and each a multiple of 16 rows";
    if (problem->path.input.type == MOEJIT_TYPE_F32)
        return "it takes no f32 activations";
    if (mj_has_offsets(problem) && !mj_can_scale_fragments(problem))
        return "it takes these float zero points only with bf16 activations";
    if (weights->alignment < 16)
        return "tensor copies need weights aligned to 16 bytes";
    if (weights->by_column &&
        (moejit_type_bits(weights->type) != 16 || mj_outputs(&problem->shape) % 8))
        return "column-major weights must be 16-bit, with n a multiple of 8";
    return mj_mma_declines(problem);
}

/* Three consumers fit second sums of 96 rows only if nobody holds anything else. */
static bool is_lean(const mj_problem *problem, const mj_config *c)
{
    return c->consumers == 3 && mj_hopper_is_ss(problem) && mj_hopper_maps_input(problem) &&
           !problem->path.input.has_blocks && !problem->path.weights.has_blocks;
}

static uint32_t producer_registers(const mj_problem *problem, const mj_config *c)
{
    return is_lean(problem, c) ? 32 : mj_hopper_maps_input(problem) ? 40 : 56;
}

/* Whether the producer gives the consumers its spare registers. */
static bool hands_over(const mj_config *c)
{
    return c->blocks == 1 && c->consumers > 1;
}

/* What a consumer thread may use. */
static uint32_t consumer_registers(const mj_problem *problem, const mj_config *c)
{
    const uint32_t groups = c->consumers + 1,
                   even = (uint32_t)mj_min(255, 512 / (groups * c->blocks)) / 8 * 8;
    if (!hands_over(c))
        return even;
    return (even * groups - producer_registers(problem, c)) / c->consumers / 8 * 8;
}

int mj_hopper_spare_registers(const mj_problem *problem, const mj_config *c)
{
    const uint32_t others = is_lean(problem, c)                                 ? 16
                            : mj_is_flipped(c)                                  ? 24
                            : mj_hopper_is_ss(problem)                          ? 28
                            : mj_is_8bit_mma(problem) || !problem->shape.packed ? 64
                                                                                : 56;
    return (int)consumer_registers(problem, c) - (int)(c->rows + others);
}

bool mj_hopper_fits(const mj_problem *problem, const mj_config *c)
{
    if (mj_is_flipped(c)) /* whose shortest run has 64 features */
        return c->rows <= 2 * MJ_SLICE_ROWS && mj_hopper_spare_registers(problem, c) >= 64 / 2;
    const uint32_t partial_accum = mj_can_scale_fragments(problem) ? 0 : c->rows / 2;
    return mj_hopper_spare_registers(problem, c) >= (int)partial_accum;
}

/* Integer wgmma has fewer widths. */
static uint32_t finest_step(const mj_problem *problem, uint32_t rows)
{
    return rows <= (problem->path.mma_type == MOEJIT_TYPE_I8 ? 32 : 64) ? 8 : 16;
}

/* Compile time follows the number of widths. Groups that are all alike need few. */
uint32_t mj_hopper_step(const mj_problem *problem, uint32_t rows)
{
    if (mj_has_even_groups(problem))
        return rows % 32 ? rows : rows / 2;
    return mj_alignment_of(rows, rows <= 48 ? finest_step(problem, rows) : rows <= 96 ? 16 : 32);
}

static moejit_status choose_slices(mj_load load, mj_config *c)
{
    mj_choose(&c->rows, load.rows_per_expert <= MJ_SLICE_ROWS ? MJ_SLICE_ROWS : 2 * MJ_SLICE_ROWS);
    mj_choose(&c->step, MJ_SLICE_ROWS);
    MJ_TRY(mj_check_knob("rows", c->rows, MJ_SLICE_ROWS, 2 * MJ_SLICE_ROWS));
    return mj_check_knob("step", c->step, MJ_SLICE_ROWS, c->rows);
}

static moejit_status choose_rows(const mj_problem *problem, mj_load load, mj_config *c)
{
    const double rows = load.rows_per_expert;
    const bool promotes = !mj_can_scale_fragments(problem);
    mj_choose(&c->rows, rows <= 16                             ? 32
                        : rows <= 32                           ? 48
                        : promotes && !mj_is_8bit_mma(problem) ? 64
                        : rows <= 64 || promotes               ? 96
                                                               : 160);
    MJ_TRY(mj_check_knob("rows", c->rows, finest_step(problem, c->rows), MOST_ROWS));
    mj_choose(&c->step, mj_hopper_step(problem, c->rows));
    MJ_TRY(mj_check_knob("step", c->step, finest_step(problem, c->rows), c->rows));
    return mj_check_knob("rows", c->rows, c->step, MOST_ROWS);
}

static moejit_status choose_tile(const mj_problem *problem, mj_load load, mj_config *c)
{
    MJ_TRY(mj_is_flipped(c) ? choose_slices(load, c) : choose_rows(problem, load, c));
    if (mj_scale_strips(&problem->shape) > 4)
        mj_choose(&c->consumers, 2);
    mj_choose(&c->consumers,
              c->rows <= 32 || (problem->shape.packed && problem->shape.layout.bits == 16) ? 1 : 2);
    MJ_TRY(mj_check_knob("consumers", c->consumers, 1, 3));
    MJ_TRY(mj_check_scale_strips(problem, 4 * c->consumers));
    mj_choose(&c->blocks, c->rows <= 48 && c->consumers == 1 && c->split <= 1 ? 2 : 1);
    MJ_TRY(mj_check_knob("blocks", c->blocks, 1, 4));
    if (!mj_hopper_fits(problem, c))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u rows need more registers than a thread's %u",
                       c->rows, consumer_registers(problem, c));
    return MOEJIT_OK;
}

static moejit_status choose_cluster(const mj_problem *problem, mj_config *c)
{
    mj_choose(&c->split, 1);
    mj_choose(&c->share, 1);
    const bool may_multicast =
        !problem->shape.packed && c->split == 1 && !problem->shape.fusion.most_ctas;
    MJ_TRY(mj_check_knob("share", c->share, 1, may_multicast ? 2 : 1));
    return mj_check_knob("split", c->split, 1, mj_most_cluster_split(problem));
}

static moejit_status configure(const mj_problem *problem, mj_load load, mj_config *c, mj_step *step)
{
    MJ_TRY(choose_tile(problem, load, c));
    MJ_TRY(choose_cluster(problem, c));
    MJ_TRY(mj_hopper_lay_out(problem, c, step));

    step->spec.threads = 128 * (c->consumers + 1);
    step->cluster = c->share * c->split;
    step->grid = (mj_grid){.tile_rows = c->share * c->rows,
                           .columns = mj_columns(problem, 4 * c->consumers),
                           .resident = c->split > 1 ? 0 : c->blocks,
                           .k_parts = c->split,
                           .tile_ctas = c->share,
                           .spans_list = c->split > 1};
    mj_define(&step->spec, "PRODUCER_REGISTERS", producer_registers(problem, c));
    mj_define(&step->spec, "CONSUMER_REGISTERS",
              hands_over(c) ? consumer_registers(problem, c) : 0);
    mj_define(&step->spec, "WGMMA_SS", mj_hopper_is_ss(problem));
    mj_define(&step->spec, "HALVES_LAST_WAVE", mj_halves_last_wave(c));
    mj_define(&step->spec, "SWAP_AB", !mj_is_flipped(c));
    mj_define(&step->spec, "SPARE_REGISTERS", (uint64_t)mj_hopper_spare_registers(problem, c));
    mj_define_arithmetic(&step->spec, problem->path.mma_type, !mj_can_scale_fragments(problem));
    return MOEJIT_OK;
}

static const char *widened_declines(const mj_problem *problem)
{
    return mj_may_widen(&problem->shape) ? declines(problem) : "it is for MXFP8 operands in place";
}

static const char *flipped_declines(const mj_problem *problem)
{
    const mj_gemm_path *path = &problem->path;
    if (!mj_hopper_is_ss(problem) || !mj_is_8bit_mma(problem) || !path->input.has_blocks)
        return "it is for 8-bit weights in place, and input with block scales";
    if (path->weights.has_blocks && mj_recipes[path->weights.recipe].block_rows < MJ_STRIP)
        return "each block of the weights' scales must span 32 features";
    if (path->output.by_column || path->output.alignment < 16 ||
        mj_outputs(&problem->shape) * mj_type_bytes(path->output.type) % 16)
        return "the output's rows must be aligned runs of 16 bytes";
    return declines(problem);
}

static mj_rank rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    return mj_tiled_rank(&mj_hopper, problem, load, tiled);
}

static mj_rank widened_rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    (void)problem;
    (void)load;
    return tiled == &mj_hopper ? MJ_RANK_VARIANT : MJ_RANK_NONE;
}

#define KNOBS                                                                                      \
    (MJ_KNOB(rows) | MJ_KNOB(step) | MJ_KNOB(split) | MJ_KNOB(share) | MJ_KNOB(consumers) |        \
     MJ_KNOB(depth) | MJ_KNOB(stages) | MJ_KNOB(blocks))

/* The same loop on bf16 MMAs, which at large sizes beat FP8 ones whose sums are scaled every 32. */
const mj_family mj_widened = {
    .name = "widened",
    .file = "gemm/families/hopper.cu",
    .knobs = KNOBS,
    .loop = MJ_LOOP_WIDE_MMA,
    .rank = widened_rank,
    .declines = widened_declines,
    .propose = mj_widened_propose,
    .configure = configure,
};

/* The same loop with the rows as the A operand, which makes their scales cheap. The hopper family
 * proposes it, as one model ranks both. */
const mj_family mj_flipped = {
    .name = "flipped",
    .file = "gemm/families/hopper.cu",
    .knobs = KNOBS,
    .loop = MJ_LOOP_MMA,
    .declines = flipped_declines,
    .configure = configure,
};

const mj_family mj_hopper = {
    .name = "hopper",
    .file = "gemm/families/hopper.cu",
    .knobs = KNOBS,
    .loop = MJ_LOOP_MMA,
    .tier = 3,
    .rank = rank,
    .declines = declines,
    .propose = mj_hopper_propose,
    .configure = configure,
};
