/* The GEMM's side of tuning: check each candidate on scratch data, then race the sound ones. */
#pragma once

#include "gemm/family.h"
#include "plan/context.h"

/* Builds the two helpers of a trial: the generic GEMM, and the kernel that compares a candidate's
 * output with its output. */
moejit_status mj_trial_helpers(const mj_problem *problem, uint32_t tokens, mj_candidate helpers[2]);

/* `race->count` is the number of candidates. The race's times come back in microseconds per
 * launch. */
moejit_status mj_trial_run(const moejit_context *context, const mj_gemm_shape *shape,
                           uint32_t tokens, const mj_candidate *candidates,
                           const mj_candidate helpers[2], mj_race *race);
