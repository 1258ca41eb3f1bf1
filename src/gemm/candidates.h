/* The GEMM's candidates: which to try, their steps, and launching them. */
#pragma once

#include "gemm/family.h"
#include "plan/queue.h"

void mj_gemm_propose(const mj_problem *problem, uint32_t tokens, mj_proposals *proposals);

/* Makes the steps of a config, for the bucket with this bound. Their kernels are left NULL. */
moejit_status mj_gemm_build(const mj_problem *problem, uint32_t tokens, const char *config,
                            mj_candidate *candidate);

/* The tiles of a step, with each part of K, before `tile_step` thins them out. */
uint64_t mj_gemm_tiles(const mj_gemm_shape *shape, const mj_step *step, uint64_t rows);

/* The candidate's kernels must be loaded, and `params` made from `args`. */
moejit_status mj_gemm_launch(const mj_gemm_shape *shape, const mj_candidate *candidate,
                             const moejit_gemm_args *args, const mj_gemm_params *params,
                             mj_queue *queue);

/* One line with all that a winner depends on. */
void mj_gemm_identity(const mj_problem *problem, char *text, size_t size);
