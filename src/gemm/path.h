/* How a GEMM's operands reach a main loop, and how its accumulators reach the output: directly, or
 * through the workspace. */
#pragma once

#include "desc/gemm.h"
#include "plan/candidate.h"

/* The operands as the main loop sees them. */
typedef struct mj_gemm_path {
    mj_operand weights, input, output;
    uint32_t mma_type;
    bool prepares_input, prepares_weights;
    /* Whether the input's copy has a row for each token, which the main loop then gathers as it
     * would the caller's. Otherwise the copy has a row for each route. */
    bool copies_tokens;
    /* Whether the weights are widened in registers. That permutes K, so the input's copy is
     * permuted to match. */
    bool widens_weights;
} mj_gemm_path;

mj_gemm_path mj_gemm_path_of(const mj_gemm_shape *shape, mj_loop loop);

/* Whether the operands are MXFP8 in place, which either 8-bit or bf16 MMAs can multiply with the
 * same products. */
bool mj_may_widen(const mj_gemm_shape *shape);

/* Whether the main loop writes f32 rows to the workspace, for another launch to add up. */
static inline bool mj_has_partials(const mj_gemm_shape *shape)
{
    return shape->desc.split_k > 1 || shape->desc.scatter_add;
}

/* The GEMM that the prepare pass sees under `copies_tokens`: a dense one, with a row for each
 * token. */
mj_gemm_shape mj_shape_of_tokens(const mj_gemm_shape *shape);

/* The padded K of an operand's copy in the workspace. */
uint64_t mj_prepared_k(const mj_gemm_shape *shape, uint32_t tokens);

/* Offsets in the workspace, which has room for every path. */
typedef struct mj_workspace {
    uint64_t input_at, weights_at, partials_at, written_at, next_at, bytes;
    uint64_t partial_stride, slice_stride;
} mj_workspace;

mj_workspace mj_workspace_of(const mj_gemm_shape *shape, uint32_t tokens);
