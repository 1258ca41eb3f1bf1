/* The scales of an operand that is read in place. A number's value is its code times its scale. */
#ifndef MOEJIT_SCALES_H
#define MOEJIT_SCALES_H

#include <moejit/plan.h>

/* Which numbers share a scale. A recipe such as 1X128 has a scale for each block of 1 row by 128
 * columns of K. Blocks at an edge may be short. */
typedef enum moejit_recipe {
    MOEJIT_RECIPE_NONE = 0,
    MOEJIT_RECIPE_TENSOR = 1,  /* one f32 */
    MOEJIT_RECIPE_EXPERT = 2,  /* an f32 for each expert */
    MOEJIT_RECIPE_ROW = 3,     /* an f32 for each row */
    MOEJIT_RECIPE_1X128 = 4,   /* f32 */
    MOEJIT_RECIPE_128X128 = 5, /* f32 */
    MOEJIT_RECIPE_1X32 = 6,    /* E8M0: MXFP8 and MXFP4 */
    MOEJIT_RECIPE_32X32 = 7,   /* E8M0 */
    MOEJIT_RECIPE_1X16 = 8,    /* E4M3, times an f32 for each expert: NVFP4 */
} moejit_recipe;

typedef struct moejit_scaling {
    uint32_t recipe; /* a moejit_recipe */
    /* 1 if the scales of 1X32 or 1X16 are in the 32_4_4 swizzle. Each expert's scales are swizzled
     * as a matrix of their own. That also holds where offsets or sizes divide one operand among the
     * experts: their swizzled matrices then follow one another. */
    uint32_t swizzled;
} moejit_scaling;

/* The pointers are device memory. Where each expert has its own matrix, it has its own scales too.
 * Under K_OFFSETS, each expert also has its own scales of the recipe ROW. Every stride defaults to
 * dense, with a row's scales adjacent. */
typedef struct moejit_scales {
    const void *data;
    const float *global;               /* 1X16 only: [experts] */
    uint64_t row_stride, block_stride; /* of plain block scales: across rows, and along K */
    uint64_t expert_stride;
    /* For swizzled scales only: the length of `data`, so that bad offsets can't cause a read past
     * its end. */
    uint64_t bytes;
} moejit_scales;

/* The size of one matrix of one-byte scales in the 32_4_4 swizzle, which pads it with zeros to 128
 * rows and 4 columns. */
MOEJIT_API uint64_t moejit_swizzled_bytes(uint32_t rows, uint32_t columns);

typedef struct moejit_swizzle_args {
    uint32_t struct_size;
    uint32_t undo;          /* 1 turns swizzled scales into plain ones */
    uint32_t matrices;      /* default 1 */
    uint32_t rows, columns; /* of each plain matrix, which is dense */
    uint32_t reserved;
    const void *from;
    void *to;     /* must not overlap `from` */
    void *stream; /* a CUstream or cudaStream_t */
} moejit_swizzle_args;

/* One plan serves all shapes. For host memory, there is moejit_reference_swizzle(). */
MOEJIT_API moejit_status moejit_swizzle_plan(moejit_context *context, moejit_plan **plan);
MOEJIT_API moejit_status moejit_swizzle(moejit_plan *plan, const moejit_swizzle_args *args);

#endif
