/* The ops as a layer runs them: checked already, and each a few launches in the layer's queue. */
#pragma once

#include "desc/gemm.h"
#include "desc/quantize.h"
#include "desc/router.h"
#include "gemm/op.h"
#include "plan/plan.h"
#include "plan/queue.h"

#include <moejit/layer.h>

/* Each op's own, which gives a plan with no record, as a layer's parts are. */
moejit_status mj_plan_layer(moejit_context *context, const moejit_layer_desc *desc,
                            moejit_plan **plan);
moejit_status mj_plan_quantize(moejit_context *context, const moejit_quantize_desc *desc,
                               moejit_plan **plan);
moejit_status mj_plan_route(moejit_context *context, const moejit_route_desc *desc,
                            moejit_plan **plan);
moejit_status mj_plan_sort(moejit_context *context, const moejit_sort_desc *desc,
                           moejit_plan **plan);
moejit_status mj_plan_swizzle(moejit_context *context, moejit_plan **plan);
moejit_status mj_plan_pack(moejit_context *context, moejit_plan **plan);

const mj_quantize_shape *mj_quantize_shape_of(const moejit_plan *plan);
moejit_status mj_quantize_enqueue(moejit_plan *plan, mj_quantize_params params, mj_queue *queue);

moejit_status mj_sort_enqueue(moejit_plan *plan, uint32_t tokens, mj_sort_params params,
                              mj_queue *queue);
moejit_status mj_route_enqueue(moejit_plan *plan, mj_route_params params, mj_queue *queue);

/* Only a layer combines. */
moejit_status mj_combine_plan(moejit_context *context, const moejit_layer_desc *resolved,
                              moejit_plan **plan);
moejit_status mj_combine_enqueue(moejit_plan *plan, mj_combine_params params, mj_queue *queue);
