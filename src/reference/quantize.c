/* The references for quantizing activations to 8 bits, and for the 32_4_4 swizzle of scales. */
#include "desc/quantize.h"

#include <moejit/reference.h>

#include <math.h>
#include <string.h>

/* A scale block: the rows and columns that share one scale. */
typedef struct block {
    size_t first_row, end_row, first, end;
} block;

static float number_at(const mj_quantize_shape *shape, const mj_quantize_params *p, size_t row,
                       size_t k)
{
    return (float)mj_load_number(p->input.data + row * p->input.stride, shape->input.type, k);
}

static float choose_scale(const mj_quantize_shape *shape, const mj_quantize_params *p, block b)
{
    float largest = 0;
    for (size_t row = b.first_row; row < b.end_row; row++) {
        for (size_t k = b.first; k < b.end; k++) {
            if (!isfinite(number_at(shape, p, row, k)))
                return mj_bits_float(0x7fffffff);
            largest = fmaxf(largest, fabsf(number_at(shape, p, row, k)));
        }
    }
    const float scale =
        fmaxf(largest / (shape->output.type == MOEJIT_TYPE_E4M3 ? 448.0f : 127.0f), 0x1p-126f);
    const float below = ldexpf(1, ilogbf(scale));
    return shape->desc.recipe != MOEJIT_RECIPE_1X32 || below == scale ? scale : 2 * below;
}

static void quantize_block(const mj_quantize_shape *shape, const mj_quantize_params *p, block b,
                           char *scale_at)
{
    const bool given = shape->desc.given_scale;
    const float scale =
        given ? (float)mj_load_number(scale_at, MOEJIT_TYPE_F32, 0) : choose_scale(shape, p, b);
    if (shape->desc.recipe == MOEJIT_RECIPE_1X32)
        *(uint8_t *)scale_at = (uint8_t)(isnan(scale) ? 255 : ilogbf(scale) + 127);
    else if (!given)
        memcpy(scale_at, &scale, sizeof scale);
    for (size_t row = b.first_row; row < b.end_row; row++)
        for (size_t k = b.first; k < b.end; k++)
            mj_store_number(p->output.data + row * p->output.stride, shape->output.type, k,
                            number_at(shape, p, row, k) * (1 / scale));
}

moejit_status moejit_reference_quantize(const moejit_quantize_desc *desc,
                                        const moejit_quantize_args *args)
{
    mj_quantize_shape shape;
    moejit_quantize_args a;
    mj_quantize_params p;
    MJ_TRY(mj_quantize_shape_init(&shape, desc));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_quantize_args"));
    MJ_TRY(mj_quantize_params_init(&shape, &a, &p));
    const size_t k = shape.desc.k, width = mj_or(mj_scale_block_k(&shape.output), k);
    const size_t height = shape.desc.recipe == MOEJIT_RECIPE_TENSOR ? a.rows : 1;
    for (size_t row = 0; row < a.rows; row += height)
        for (size_t first = 0; first < k; first += width)
            quantize_block(&shape, &p, (block){row, row + height, first, mj_min(first + width, k)},
                           p.scales + row * p.row_stride + first / width * p.block_stride);
    return MOEJIT_OK;
}

moejit_status moejit_reference_swizzle(const moejit_swizzle_args *args)
{
    moejit_swizzle_args a;
    mj_swizzle_params p;
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_swizzle_args"));
    MJ_TRY(mj_swizzle_params_init(&a, &p));
    if (p.count && !p.undo)
        memset(p.to, 0, p.count);
    size_t plain = 0;
    for (size_t matrix = 0; matrix < p.count; matrix += mj_swizzled_bytes(p.rows, p.columns)) {
        for (uint32_t row = 0; row < p.rows; row++) {
            for (uint32_t column = 0; column < p.columns; column++, plain++) {
                const size_t swizzled = matrix + mj_swizzled_at(row, column, p.columns);
                p.to[p.undo ? plain : swizzled] = p.from[p.undo ? swizzled : plain];
            }
        }
    }
    return MOEJIT_OK;
}
