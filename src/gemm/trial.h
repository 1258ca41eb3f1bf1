/* The GEMM's side of tuning: check each candidate on scratch data, then race the sound ones. */
#pragma once

#include "gemm/family.h"
#include "plan/plan.h"

/* A layer's up and down overlap, so the config that is fastest alone may not be fastest in the
 * layer: it may leave the other no room on the SMs to load its weights early, for example. So each
 * is timed together with the other, which is its partner. */
typedef struct mj_pairing {
    const mj_gemm_shape *up, *down; /* NULL for a GEMM that has no partner */
    int32_t handed_experts;         /* those that down may start on before up has ended */
} mj_pairing;

/* Whether a bucket is worth timing with the partner. */
bool mj_trial_pairs(const mj_pairing *pairing, uint32_t tokens);

/* Builds the generic GEMM, and the kernel that compares a candidate's output with its output. */
moejit_status mj_trial_helpers(const mj_problem *problem, uint32_t tokens,
                               mj_candidate helpers[MJ_HELPERS]);

/* `race->count` is the number of candidates. The race's times come back in microseconds per
 * launch, and include the partner's if it ran too. */
moejit_status mj_trial_run(const moejit_context *context, const mj_gemm_shape *shape,
                           const mj_pairing *pairing, uint32_t tokens,
                           const mj_candidate *candidates, const mj_candidate helpers[MJ_HELPERS],
                           mj_race *race);
