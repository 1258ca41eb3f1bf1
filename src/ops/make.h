/* Making a plan of any op. It keeps its record, so that a miss can say how to warm for it. */
#pragma once

#include "ops/plan.h"
#include "ops/record.h"

moejit_status mj_plan_make(moejit_context *context, const mj_record *record, moejit_plan **plan);

/* The plan of a recorded line, with the families that the line disables. A `max_tokens` above 0
 * bounds it. No other thread may be using the context. */
moejit_status mj_plan_replay(moejit_context *context, const char *line, uint32_t max_tokens,
                             moejit_plan **plan);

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
