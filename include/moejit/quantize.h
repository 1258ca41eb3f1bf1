/* Making 8-bit activations, and their scales, for a GEMM.
 *
 * A scale is the largest magnitude that it covers, over 448 for E4M3 or 127 for i8, and at least
 * 2^-126. An E8M0 scale rounds that up to a power of two. Each number is multiplied by the scale's
 * f32 reciprocal, and rounded to even. A number that is not finite makes its scale NaN. */
#ifndef MOEJIT_QUANTIZE_H
#define MOEJIT_QUANTIZE_H

#include <moejit/scales.h>

typedef struct moejit_quantize_desc {
    uint32_t struct_size;
    uint32_t k;           /* columns */
    uint32_t input_type;  /* bf16 (the default), f16 or f32 */
    uint32_t output_type; /* e4m3 (the default) or i8 */
    uint32_t recipe;      /* TENSOR, ROW, 1X128 or 1X32 */
    uint32_t given_scale; /* TENSOR only: 1 reads a calibrated scale, and saturates beyond it */
    /* What a run's pointers and strides are multiples of, as for a GEMM. */
    uint32_t input_alignment, output_alignment;
} moejit_quantize_desc;

/* All pointers are device memory that must outlive the work. */
typedef struct moejit_quantize_args {
    uint32_t struct_size;
    uint32_t rows; /* 0 is valid and launches nothing */
    const void *input;
    uint64_t input_stride; /* every stride defaults to dense */
    void *output;
    uint64_t output_stride;
    void *scales;
    uint64_t row_stride, block_stride; /* of block scales, as in moejit_scales */
    void *workspace;                   /* aligned to 16 bytes; only TENSOR needs one */
    uint64_t workspace_bytes;          /* at least moejit_plan_workspace_bytes() */
    void *stream;                      /* a CUstream or cudaStream_t */
} moejit_quantize_args;

MOEJIT_API moejit_status moejit_quantize_plan(moejit_context *context,
                                              const moejit_quantize_desc *desc, moejit_plan **plan);
MOEJIT_API moejit_status moejit_quantize(moejit_plan *plan, const moejit_quantize_args *args);

#endif
