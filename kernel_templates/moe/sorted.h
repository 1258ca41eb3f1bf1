/* The sorted list: starts, routes, octets, then the sort's own scratch. No config shapes it. */
#pragma once

#include "moe/layer.h"

/* Up to 8 rows of one group. The list ends in octets of no rows. */
typedef struct __attribute__((aligned(16))) mj_octet {
    int32_t group, first, rows;
    int32_t group_rows;
} mj_octet;

typedef struct mj_sort_params {
    mj_ids ids;
    int32_t *starts, *routes;
    mj_octet *octets;
    int32_t *block_counts; /* [blocks][experts + 1] */
    int32_t *positions;    /* if wanted: the inverse of `routes`, with -1 for invalid ids */
    int32_t rows, octet_count;
} mj_sort_params;
