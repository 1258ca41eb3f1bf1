/* The ops as a layer runs them: checked already, and each a few launches in the layer's queue. */
#pragma once

#include "kernels/descriptor.h"
#include "kernels/quantize.h"
#include "kernels/queue.h"
#include "kernels/router.h"
#include "ops/make.h"

moejit_status mj_gemm_plan_fused(moejit_context *context, const moejit_gemm_desc *desc,
                                 const mj_fusion *fusion, moejit_plan **plan);
const mj_gemm_shape *mj_gemm_shape_of(const moejit_plan *plan);
moejit_status mj_gemm_enqueue(moejit_plan *plan, const moejit_gemm_args *args,
                              const mj_gemm_params *params, mj_queue *queue);

const mj_quantize_shape *mj_quantize_shape_of(const moejit_plan *plan);
moejit_status mj_quantize_enqueue(moejit_plan *plan, mj_quantize_params params, mj_queue *queue);

moejit_status mj_sort_enqueue(moejit_plan *plan, uint32_t tokens, mj_sort_params params,
                              mj_queue *queue);
moejit_status mj_route_enqueue(moejit_plan *plan, mj_route_params params, mj_queue *queue);

/* Only a layer combines. */
moejit_status mj_combine_plan(moejit_context *context, const moejit_layer_desc *resolved,
                              moejit_plan **plan);
moejit_status mj_combine_enqueue(moejit_plan *plan, mj_combine_params params, mj_queue *queue);
