/* The specializations of a GEMM's steps: all but what a family's config adds to the main one. */
#pragma once

#include "gemm/family.h"

void mj_specialize_main(const mj_problem *problem, const mj_config *config, mj_step *step);

/* Appends the steps that come before the main one, and those that come after. */
void mj_add_prepares(const mj_problem *problem, mj_candidate *candidate);
void mj_add_reduction(const mj_problem *problem, mj_candidate *candidate);
