/* What the host files of the Hopper loop share. The hopper, widened and flipped families all run
 * that loop, which is kernel_templates/gemm/families/hopper.cu. */
#pragma once

#include "gemm/families/hopper/smem_layout.h"
#include "gemm/family.h"

/* Whether the loop uses SS wgmma, which reads the weights from smem itself. */
static inline bool mj_hopper_is_ss(const mj_problem *problem)
{
    const mj_gemm_path *path = &problem->path;
    return !problem->shape.packed && path->weights.type == path->mma_type &&
           !path->weights.by_column;
}

/* Whether the weights are packed codes, which the consumers dequantize for 16-bit MMAs. */
static inline bool mj_hopper_dequantizes(const mj_problem *problem)
{
    return problem->shape.packed && problem->shape.layout.bits < 16 && !mj_is_8bit_mma(problem);
}

/* How the loop applies the weights' scales: by promotion, or by a scaler of hopper/scaler.cuh. */
typedef enum mj_scaler {
    MJ_PROMOTION,
    MJ_PLAIN_SCALER,
    MJ_FOLDING_SCALER,
    MJ_GROUP_SCALER,
    MJ_POWER_SCALER
} mj_scaler;

mj_scaler mj_hopper_scaler(const mj_problem *problem);

static inline bool mj_hopper_promotes(const mj_problem *problem)
{
    return mj_hopper_scaler(problem) == MJ_PROMOTION;
}

/* Whether the rows are adjacent in memory, so that TMA loads them. Otherwise they are gathered. */
static inline bool mj_hopper_maps_input(const mj_problem *problem)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    return (problem->path.prepares_input && !problem->path.copies_tokens && !d->block_rows) ||
           d->input_rows == MOEJIT_ROWS_POSITION;
}

/* Whether the output is 16-bit, has no activation, and has rows of whole 16-byte pieces. */
static inline bool mj_is_plain_16_bit_output(const mj_problem *problem)
{
    const mj_operand *o = &problem->path.output;
    return !problem->shape.fusion.gating && moejit_type_bits(o->type) == 16 && !o->by_column &&
           o->alignment == 16 && problem->shape.layout.n % 8 == 0;
}

/* Whether two CTAs split each tile's rows in a last wave that would idle half the CTAs. Short tiles
 * gain nothing from it, as they cost about the same whatever their height. */
static inline bool mj_halves_last_wave(const mj_config *c)
{
    return c->split == 1 && c->rows > 48 && c->rows > c->step;
}

/* Whether a span is a single 8-bit MMA, so that every MMA needs a promotion of its own. More warps
 * then help to hide the latency. */
static inline bool mj_has_short_spans(const mj_problem *problem)
{
    return mj_is_8bit_mma(problem) && mj_span(problem) == 32 && mj_hopper_promotes(problem);
}

/* The fewest consumer warpgroups that a CTA may have. A GEMM that quantizes its output needs each
 * scale block's maximum, so one CTA must compute the whole block, and a wide block takes two. */
static inline uint32_t mj_fewest_consumers(const mj_problem *problem)
{
    return mj_scale_strips(&problem->shape) > MJ_CONSUMER_STRIPS ? 2 : 1;
}

/* The smem buffers through which a consumer warp stores its output. Each holds one box. */
typedef struct mj_store_buffers {
    uint32_t rows, line_bytes; /* of a box; with 0 rows, the warp stores from registers */
    uint32_t most, fewest;     /* enough for a whole tile, and those reserved before the pipeline */
} mj_store_buffers;

/* The host's half of a policy in kernel_templates/gemm/families/hopper/policy.cuh. */
typedef struct mj_hopper_policy {
    bool swaps_ab;
    /* Chooses `rows` and `step` if they are 0, and checks them. */
    moejit_status (*choose_rows)(const mj_problem *problem, mj_load load, mj_config *config);
    /* The registers that a consumer thread needs besides its accumulators. */
    uint32_t (*other_registers)(const mj_problem *problem);
    /* Whether the accumulator and any partial accumulator fit in a consumer's registers. */
    bool (*fits)(const mj_problem *problem, const mj_config *config);
    mj_store_buffers (*store_buffers)(const mj_problem *problem, const mj_config *config);

    /* The rest serves the cost model of hopper_tiles.c. First, the `step` that goes with a tile of
     * so many rows, or 0 if that height is not worth ranking. */
    uint32_t (*ranked_step)(const mj_problem *problem, uint32_t rows);
    /* The rows that a tile multiplies, padding included, where an expert's `rows` make `tiles`. */
    double (*mean_width)(const mj_config *config, double rows, double tiles, bool is_even);
    /* The clocks that a CTA takes to multiply one K block of that width. */
    double (*k_block_clocks)(const mj_problem *problem, const mj_config *config, double width);
} mj_hopper_policy;

extern const mj_hopper_policy mj_swap_ab_policy, mj_flipped_policy;

static inline const mj_hopper_policy *mj_hopper_policy_of(const mj_config *config)
{
    return config->family == &mj_flipped ? &mj_flipped_policy : &mj_swap_ab_policy;
}

/* The registers that a consumer thread has left for promotion. The count may be negative. */
int mj_hopper_spare_registers(const mj_problem *problem, const mj_config *config);

/* Once the tile and the cluster are chosen, this chooses the pipeline, and sets the step's TMA
 * boxes and its smem. */
moejit_status mj_hopper_lay_out(const mj_problem *problem, mj_config *config, mj_step *step);

void mj_widened_propose(const mj_problem *problem, mj_load load, mj_configs *configs);
void mj_hopper_propose(const mj_problem *problem, mj_load load, mj_configs *configs);
