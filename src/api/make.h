/* Making a plan of any op. It keeps its record, so that a miss can say how to warm for it. */
#pragma once

#include "api/record.h"
#include "plan/plan.h"

moejit_status mj_plan_make(moejit_context *context, const mj_record *record, moejit_plan **plan);

/* The plan of a recorded line, with the families that the line disables. A `max_tokens` above 0
 * bounds it. No other thread may be using the context. */
moejit_status mj_plan_replay(moejit_context *context, const char *line, uint32_t max_tokens,
                             moejit_plan **plan);
