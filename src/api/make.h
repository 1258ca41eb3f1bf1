/* Making a plan of any op. The plan keeps its record, so that the error for a cache miss can give
 * the command that warms it. */
#pragma once

#include "api/record.h"
#include "plan/plan.h"

moejit_status mj_plan_make(moejit_context *context, const mj_record *record, moejit_plan **plan);

/* Makes the plan that a recorded line describes, with the families that the line disables. A
 * `max_tokens` above 0 lowers the plan's own. No other thread may be using the context. */
moejit_status mj_plan_replay(moejit_context *context, const char *line, uint32_t max_tokens,
                             moejit_plan **plan);
