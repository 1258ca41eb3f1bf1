/* Kernel parameters that describe the caller's own matrices and scales, which are read in place.
 * Strides count bytes. */
#pragma once

#include "portable.h"

/* A line is a row, or a column of a column-major matrix. */
typedef struct mj_strided {
    char *data;
    uint64_t stride;        /* between lines */
    uint64_t expert_stride; /* 0 if the experts share one matrix */
} mj_strided;

typedef struct mj_scales {
    const char *outer; /* f32 scales that hold along all of K: a matrix's, or each row's */
    uint64_t outer_expert_stride;
    const char *blocks; /* scales that change along K */
    uint64_t row_stride, block_stride, expert_stride;
    uint64_t bytes;         /* of all the swizzled scales */
    uint32_t rows, columns; /* of one matrix of scales */
} mj_scales;

/* A CUtensorMap, declared here because neither side includes CUDA's headers. */
typedef struct __attribute__((aligned(64))) mj_tensor_map {
    uint64_t opaque[16];
} mj_tensor_map;

/* The 32_4_4 swizzle pads a matrix of one-byte scales to tiles of 128 rows by 4 columns. */
MJ_PORTABLE uint64_t mj_swizzled_bytes(uint32_t rows, uint32_t columns)
{
    return 512ul * ((rows + 127) / 128) * ((columns + 3) / 4);
}

MJ_PORTABLE uint64_t mj_swizzled_at(uint32_t row, uint32_t column, uint32_t columns)
{
    const uint64_t tile = (uint64_t)(row / 128) * ((columns + 3) / 4) + column / 4;
    return 512 * tile + (row % 32 * 16 + row % 128 / 32 * 4 + column % 4);
}
