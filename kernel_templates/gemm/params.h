/* The one argument of every GEMM kernel. Strides count bytes. */
#pragma once

#include "moe/sorted.h"

typedef struct mj_gemm_params {
    const char *weights, *input, *bias;
    char *output;
    const float *router_weights;
    const void *offsets, *counts;
    const int32_t *routes;
    const mj_octet *octets;
    uint64_t expert_stride, weight_row_stride, input_stride, output_stride, bias_stride;
    int32_t rows;
    int32_t min_rows;
    int32_t
        tile_step; /* generic computes every so-manyth tile: above 1 only as the tuner's check */
    int32_t slots; /* of a block-padded list of routes */
    const int32_t *block_experts;
} mj_gemm_params;
