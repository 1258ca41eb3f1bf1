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

/* A layer has one counter of tiles for down, and one for the GEMMs before it, because down may
 * overlap them. */
enum { MJ_TILE_COUNTERS = 2 };

typedef struct mj_sort_params {
    mj_ids ids;
    int32_t *starts, *routes;
    mj_octet *octets;
    int32_t *segment_counts; /* scratch: [segments][experts + 1] */
    int32_t *positions;      /* if wanted: the inverse of `routes`, with -1 for invalid ids */
    /* Only a layer has these. The sort zeroes the counters, and copies each route's weight to its
     * position. */
    uint32_t *tile_counters;
    const float *weights;
    float *sorted_weights;
    int32_t rows, octet_count;
    uint32_t segments, segment_ctas;
} mj_sort_params;
