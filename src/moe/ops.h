/* The ops as a layer uses them. Their arguments are already checked, and they launch into the
 * layer's queue. */
#pragma once

#include "desc/gemm.h"
#include "desc/layer.h"
#include "desc/quantize.h"
#include "desc/router.h"
#include "gemm/op.h"
#include "plan/plan.h"
#include "plan/queue.h"

#include <moejit/layer.h>

/* These make plans with no record, as a layer's parts are. The public calls in api/make.c add the
 * record. */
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

moejit_status mj_sort_enqueue(moejit_plan *plan, mj_sort_params params, mj_queue *queue);
moejit_status mj_route_enqueue(moejit_plan *plan, mj_route_params params, mj_queue *queue);

/* The remaining ops have no public call: only a layer runs them. */

/* Up to this many tokens, one kernel makes the layer's logits and chooses its experts. It is 0 if
 * that kernel does not suit the layer. mj_route_enqueue() runs its plan. */
uint32_t mj_fused_route_tokens(const moejit_context *context, const mj_layer_shape *shape);
moejit_status mj_plan_fused_route(moejit_context *context, const mj_layer_shape *shape,
                                  moejit_plan **plan);

moejit_status mj_plan_combine(moejit_context *context, const mj_layer_shape *shape,
                              moejit_plan **plan);
/* A combine whose routed term has one row for each token, in the tokens' order. */
moejit_status mj_plan_add_shared(moejit_context *context, const mj_layer_shape *shape,
                                 moejit_plan **plan);
moejit_status mj_combine_enqueue(moejit_plan *plan, mj_combine_params params, mj_queue *queue);

moejit_status mj_plan_norm(moejit_context *context, const mj_layer_shape *shape,
                           moejit_plan **plan);
moejit_status mj_norm_enqueue(moejit_plan *plan, mj_norm_params params, mj_queue *queue);
