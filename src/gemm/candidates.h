/* The GEMM's candidates: which to try, their steps, and launching them. */
#pragma once

#include "gemm/family.h"
#include "plan/queue.h"

void mj_gemm_propose(const mj_problem *problem, uint32_t tokens, mj_proposals *proposals);

/* Builds the steps of a config for the bucket whose bound is `tokens`. Their kernels are left
 * NULL. */
moejit_status mj_gemm_build(const mj_problem *problem, uint32_t tokens, const char *config,
                            mj_candidate *candidate);

/* The most tiles that a step can have for `rows` rows, counting each K part as a tile. */
uint64_t mj_gemm_tiles(const mj_gemm_shape *shape, const mj_step *step, uint64_t rows);

/* The candidate's kernels must be loaded, and `params` made from `args`. */
moejit_status mj_gemm_launch(const mj_gemm_shape *shape, const mj_candidate *candidate,
                             const moejit_gemm_args *args, const mj_gemm_params *params,
                             mj_queue *queue);

/* Writes one line that holds everything on which the best config depends. Winners are stored under
 * this text, so changing it loses them. */
void mj_gemm_identity(const mj_problem *problem, char *text, size_t size);
