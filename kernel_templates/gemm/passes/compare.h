/* The arguments and the result of the tuner's check. */
#pragma once

#include "portable.h"

typedef struct mj_compare_sums {
    float error, reference; /* sums of squares, over what the reference wrote */
    float not_finite;       /* how many of the candidate's numbers, over the whole output */
} mj_compare_sums;

typedef struct mj_compare_params {
    const char *candidate, *reference;
    mj_compare_sums *sums; /* one per warp */
    uint64_t rows, columns, stride;
} mj_compare_params;
