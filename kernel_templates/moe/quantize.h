/* The arguments of the kernels that quantize activations and swizzle scales. */
#pragma once

#include "formats/views.h"

enum { MJ_MOST_MAXIMA = 256 };

typedef struct mj_quantize_params {
    mj_strided input, output;
    char *scales;
    uint64_t row_stride, block_stride;
    uint32_t *maxima; /* a tensor's, from each block of the first launch */
    uint32_t rows, maxima_count, blocks;
    /* A layer may make a row for each route, from the route's token: in the order of this list, or
     * without one in their own. */
    uint32_t top_k;
    const int32_t *routes;
} mj_quantize_params;

typedef struct mj_swizzle_params {
    const uint8_t *from;
    uint8_t *to;
    uint64_t count; /* of scales, with their padding */
    uint32_t rows, columns, undo;
} mj_swizzle_params;
