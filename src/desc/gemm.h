/* Checking a GEMM's descriptor and arguments, and filling in their defaults. The GPU op and the
 * reference share these, so both accept the same calls. */
#pragma once

#include "desc/checks.h"
#include "desc/fusion.h"
#include "desc/operand.h"
#include "desc/sorted.h"
#include "formats/format.h"
#include "gemm/params.h"

#include <moejit/gemm.h>

typedef struct mj_grouping {
    const char *name;
    bool has_routes, is_batched, reads_offsets, reads_counts;
    bool cuts_rows, cuts_k; /* whether experts share one matrix, cut along rows or K */
} mj_grouping;

/* One private grouping follows the public ones. It serves a layer's unsorted GEMMs, which get the
 * ids in `routes`. */
enum { MJ_GROUPINGS = MOEJIT_GROUPING_K_OFFSETS + 1, MJ_GROUPING_IDS = MJ_GROUPINGS };
extern const mj_grouping mj_groupings[MJ_GROUPINGS + 1];

typedef struct mj_gemm_shape {
    moejit_gemm_desc desc; /* no field is left to its default */
    mj_layout layout;      /* under K_OFFSETS, that of the largest possible K */
    bool packed;
    mj_operand weights, input, output;
    mj_fusion fusion;
} mj_gemm_shape;

moejit_status mj_gemm_shape_init(mj_gemm_shape *shape, const moejit_gemm_desc *desc);

/* Makes a GEMM with a sorted or a batched grouping a part of a layer. */
void mj_gemm_shape_fuse(mj_gemm_shape *shape, const mj_fusion *fusion);

/* Whether f32 input may be rounded to bf16. */
static inline bool mj_rounds_input(const mj_gemm_shape *shape)
{
    return shape->desc.compute_type != shape->desc.input_type;
}

/* The columns of the output. */
static inline uint32_t mj_outputs(const mj_gemm_shape *shape)
{
    return shape->desc.weights.n / (mj_halves_features(&shape->fusion) ? 2 : 1);
}

/* For an output that is quantized by blocks: the strips that one scale covers. Otherwise 0. */
static inline uint32_t mj_scale_strips(const mj_gemm_shape *shape)
{
    return mj_scale_block_k(&shape->output) * (mj_halves_features(&shape->fusion) ? 2 : 1) /
           MJ_STRIP;
}

/* For such an output, the bytes of one row's scales. Otherwise 0. */
static inline uint64_t mj_output_scales_stride(const mj_gemm_shape *shape)
{
    const mj_operand *o = &shape->output;
    return o->has_blocks ? mj_ceil_div(mj_outputs(shape), mj_scale_block_k(o)) *
                               mj_type_bytes(mj_scales_type(o))
                         : 0;
}

/* The rows of a run's result, over all experts. */
static inline uint64_t mj_rows_of(const moejit_gemm_desc *d, uint32_t tokens)
{
    return d->rows ? (uint64_t)d->rows * d->experts : (uint64_t)tokens * d->top_k;
}

/* The fused combine has a counter for each strip of each token. */
static inline uint32_t mj_counter_count(uint32_t features, uint32_t tokens)
{
    return tokens * (uint32_t)mj_ceil_div(features, MJ_STRIP);
}

/* The length of the list of routes, with any padding. */
uint64_t mj_most_positions(const moejit_gemm_desc *d, uint64_t rows);

/* Under K_OFFSETS, each expert's end is rounded down to a multiple of this, so that it cuts no
 * scale block. */
static inline uint32_t mj_k_grain(const mj_gemm_shape *shape)
{
    return (uint32_t)mj_max(
        mj_max(mj_scale_block_k(&shape->weights), mj_scale_block_k(&shape->input)), 1);
}

/* The relative L2 error that a run keeps within. */
double mj_gemm_error_bound(const mj_gemm_shape *shape);

typedef struct mj_extents {
    mj_extent weights, input, output; /* `weights` is of no use if they are packed */
    mj_cut weight_cut, input_cut;
} mj_extents;

mj_extents mj_extents_of(const mj_gemm_shape *shape, uint32_t tokens);

/* Checks all but the workspace. With no rows, `params->rows` is 0 and nothing else is checked. */
moejit_status mj_gemm_params_init(const mj_gemm_shape *shape, const moejit_gemm_args *args,
                                  mj_gemm_params *params);
