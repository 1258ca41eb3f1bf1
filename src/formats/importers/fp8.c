/* Imports E4M3 weights, which have one scale for each scale block of rows and columns. */
#include "formats/import.h"

#include "util/numbers.h"

/* The 32_4_4 swizzle stores scales in tiles of 128 rows by 4 columns. Within a tile, rows that are
 * 32 apart lie side by side. */
static moejit_status swizzle(const moejit_tensor *scales, uint64_t rows, uint64_t columns,
                             mj_field *field)
{
    const uint64_t tiles = mj_ceil_div(columns, 4), tile_bits = 512ul * 8;
    const mj_digit block = field->row.digits[0];
    field->row = (mj_axis){.digits = {block, {16ul * 8, 32}, {4ul * 8, 4}, {tiles * tile_bits, 0}}};
    field->column = (mj_axis){.digits = {{8, 4}, {tile_bits, 0}}};
    return mj_expect(scales, "weight_scale", MJ_POWERS, 1, mj_round_up(rows, 128) * tiles * 4);
}

moejit_status mj_import_fp8(mj_import *import)
{
    const moejit_source *s = &import->source;
    MJ_TRY(mj_expect(&s->codes, "weight", MJ_TYPE_SET(E4M3), import->n, import->k));
    import->format.element = MOEJIT_TYPE_E4M3;
    import->part.codes[0] = mj_strided_field(s->codes.data, 8, 8 * import->k, 8);

    const uint32_t block_rows = (uint32_t)mj_or(s->block_rows, 1);
    const uint64_t rows = mj_ceil_div(import->n, block_rows),
                   bits = moejit_type_bits(s->scales.type);
    mj_field scales = mj_strided_field(s->scales.data, bits, 0, bits);
    scales.row = (mj_axis){.digits = {{0, block_rows}, {import->groups * bits, 0}}};
    if (s->swizzled)
        MJ_TRY(swizzle(&s->scales, rows, import->groups, &scales));
    else
        MJ_TRY(mj_expect(&s->scales, "weight_scale", MJ_FLOATS | MJ_POWERS, rows, import->groups));
    mj_set_scales(import, scales, bits == 8 ? MOEJIT_TYPE_E8M0 : s->scales.type);
    return MOEJIT_OK;
}

/* Kernels only multiply, so the packer stores each scale's reciprocal. */
moejit_status mj_import_divided_fp8(mj_import *import)
{
    const moejit_source *s = &import->source;
    MJ_TRY(mj_import_fp8(import));
    import->part.factor_kind = MJ_FACTOR_RECIPROCAL;
    import->part.scales_divide = 1;
    return mj_expect(&s->scales, "weight_scale_inv", MJ_TYPE_SET(F32),
                     mj_ceil_div(import->n, mj_or(s->block_rows, 1)), import->groups);
}
