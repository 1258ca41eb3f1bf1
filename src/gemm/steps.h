/* Specializing a GEMM's steps. A family adds only the defines that depend on its config. */
#pragma once

#include "gemm/family.h"

void mj_specialize_main(const mj_problem *problem, const mj_config *config, mj_step *step);

/* These append the passes that run before the main step, and after it. */
void mj_add_prepares(const mj_problem *problem, mj_candidate *candidate);
void mj_add_reduction(const mj_problem *problem, mj_candidate *candidate);
