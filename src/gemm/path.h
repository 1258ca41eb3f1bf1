/* How a GEMM's operands reach a main loop, and how its sums reach the output: in place, or by way
 * of the workspace. */
#pragma once

#include "desc/gemm.h"
#include "plan/candidate.h"

/* The operands as the main loop sees them. */
typedef struct mj_gemm_path {
    mj_operand weights, input, output;
    uint32_t mma_type;
    bool prepares_input, prepares_weights;
    bool widens_weights; /* in registers, which changes the order of K */
} mj_gemm_path;

mj_gemm_path mj_gemm_path_of(const mj_gemm_shape *shape, mj_loop loop);

/* Whether 8-bit MMAs could multiply these operands, and bf16 ones give the same products. */
bool mj_may_widen(const mj_gemm_shape *shape);

/* Whether the main loop writes f32 rows to the workspace, for another launch to add up. */
static inline bool mj_has_partials(const mj_gemm_shape *shape)
{
    return shape->desc.split_k > 1 || shape->desc.scatter_add;
}

/* The columns of a prepared operand. */
uint64_t mj_prepared_k(const mj_gemm_shape *shape, uint32_t tokens);

/* Offsets in the workspace, which has room for every path. */
typedef struct mj_workspace {
    uint64_t input_at, weights_at, partials_at, written_at, next_at, bytes;
    uint64_t partial_stride, slice_stride;
} mj_workspace;

mj_workspace mj_workspace_of(const mj_gemm_shape *shape, uint32_t tokens);
