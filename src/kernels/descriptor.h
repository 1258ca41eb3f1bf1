/* Checking a GEMM's descriptor and arguments, and filling in their defaults. The GPU op and the
 * reference share these, so both accept the same calls. */
#pragma once

#include "formats/format.h"
#include "gemm/params.h"
#include "kernels/checks.h"
#include "kernels/operand.h"
#include "kernels/sorted.h"

#include <moejit/gemm.h>

typedef struct mj_grouping {
    const char *name;
    bool has_routes, is_batched, reads_offsets, reads_counts;
    bool cuts_rows, cuts_k; /* whether groups follow each other in one matrix, that way */
} mj_grouping;

enum { MJ_GROUPINGS = MOEJIT_GROUPING_K_OFFSETS + 1 };
extern const mj_grouping mj_groupings[MJ_GROUPINGS];

typedef struct mj_gemm_shape {
    moejit_gemm_desc desc; /* no field is left to its default */
    mj_layout layout;      /* where offsets cut K, for the longest that it can be */
    bool packed;
    mj_operand weights, input, output;
} mj_gemm_shape;

moejit_status mj_gemm_shape_init(mj_gemm_shape *shape, const moejit_gemm_desc *desc);

/* The rows of a run's result, over all experts. */
static inline uint64_t mj_rows_of(const moejit_gemm_desc *d, uint32_t tokens)
{
    return d->rows ? (uint64_t)d->rows * d->experts : (uint64_t)tokens * d->top_k;
}

/* The length of the list of routes, with any padding. */
uint64_t mj_most_positions(const moejit_gemm_desc *d, uint64_t rows);

/* Where offsets cut K, their ends move down to multiples of this. */
static inline uint32_t mj_k_grain(const mj_gemm_shape *shape)
{
    return (uint32_t)mj_max(mj_max(mj_block_k(&shape->weights), mj_block_k(&shape->input)), 1);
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
