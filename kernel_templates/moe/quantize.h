/* The arguments of the kernels that quantize activations and swizzle scales. */
#pragma once

#include "formats/views.h"

enum { MJ_MOST_MAXIMA = 256 };

typedef struct mj_quantize_params {
    mj_strided input, output;
    char *scales;
    uint64_t row_stride, block_stride;
    uint32_t *maxima; /* for a tensor's scale: one from each CTA of the first launch */
    uint32_t rows, maxima_count, ctas;
    /* A layer may want a row of the output for each route, and so `copies` of each token. They lie
     * at the routes' `positions`, or in the routes' own order if that is NULL. */
    uint32_t copies;
    const int32_t *positions;
    uint32_t beside; /* 1 if it may run beside the previous kernel, which is a layer's sort */
} mj_quantize_params;

typedef struct mj_swizzle_params {
    const uint8_t *from;
    uint8_t *to;
    uint64_t count; /* of scales, with their padding */
    uint32_t rows, columns, undo;
} mj_swizzle_params;
