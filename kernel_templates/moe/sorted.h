/* The sorted list, which holds the experts' starts, the routes, the octets, and then the sort's own
 * scratch. Its layout depends on no config, so one sort serves every GEMM. */
#pragma once

#include "moe/layer.h"

/* Up to 8 consecutive rows of one expert, from position `first`. `group` is the expert, or the
 * number of experts for routes with invalid ids, and `group_rows` counts all its rows. The list is
 * padded with octets of 0 rows. */
typedef struct __attribute__((aligned(16))) mj_octet {
    int32_t group, first, rows;
    int32_t group_rows;
} mj_octet;

typedef struct mj_sort_params {
    mj_ids ids;
    int32_t *starts, *routes;
    mj_octet *octets;
    int32_t *cta_counts; /* scratch: [CTAs][experts + 1] */
    int32_t *positions;  /* if wanted: the inverse of `routes`, with -1 for invalid ids */
    int32_t rows, octet_count;
} mj_sort_params;
