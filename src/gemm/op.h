/* The GEMM as a layer plans and runs it: with a fusion, and in the layer's queue. */
#pragma once

#include "desc/gemm.h"
#include "plan/plan.h"
#include "plan/queue.h"

moejit_status mj_gemm_plan_fused(moejit_context *context, const moejit_gemm_desc *desc,
                                 const mj_fusion *fusion, moejit_plan **plan);
/* Fails as mj_gemm_plan_fused() would, but makes no plan. */
moejit_status mj_gemm_check_fused(moejit_context *context, const moejit_gemm_desc *desc,
                                  const mj_fusion *fusion);
const mj_gemm_shape *mj_gemm_shape_of(const moejit_plan *plan);
/* Says that a layer launches `down` right after `up`, so that the tuner times them together. */
void mj_gemm_pair(moejit_plan *up, moejit_plan *down, int32_t handed_experts);
moejit_status mj_gemm_enqueue(moejit_plan *plan, const moejit_gemm_args *args,
                              const mj_gemm_params *params, mj_queue *queue);
