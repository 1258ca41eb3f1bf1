/* Imports E4M3 weights, which have one scale for each scale block of rows and columns. */
#include "formats/import.h"

#include "util/numbers.h"

/* The 32_4_4 swizzle stores scales in tiles of 128 rows by 4 columns. Within a tile, rows that are
 * 32 apart lie side by side. */
static moejit_status swizzled_field(const moejit_tensor *scales, uint64_t rows, uint64_t columns,
                                    mj_field *field)
{
    const uint64_t tiles = mj_ceil_div(columns, 4), tile_bits = 512ul * 8;
    *field = (mj_field){.data = scales->data,
                        .bits = 8,
                        .row.digits = {{16ul * 8, 32}, {4ul * 8, 4}, {tiles * tile_bits, 0}},
                        .column.digits = {{8, 4}, {tile_bits, 0}}};
    return mj_expect(scales, "weight_scale", MJ_POWERS, 1, mj_round_up(rows, 128) * tiles * 4);
}

static moejit_status import_fp8(mj_import *import, uint32_t scale_types)
{
    const moejit_source *s = &import->source;
    if (s->swizzled && s->transposed)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "swizzled scales can't be `transposed`");
    import->format.element = MOEJIT_TYPE_E4M3;
    MJ_TRY(mj_dense_field(&s->codes, "weight", MJ_TYPE_SET(E4M3), import->n, import->k,
                          s->transposed, &import->part.codes[0]));

    const uint32_t block_rows = (uint32_t)mj_or(s->block_rows, 1);
    const uint64_t rows = mj_ceil_div(import->n, block_rows);
    mj_field scales;
    MJ_TRY(s->swizzled ? swizzled_field(&s->scales, rows, import->groups, &scales)
                       : mj_dense_field(&s->scales, "weight_scale", scale_types, rows,
                                        import->groups, s->transposed, &scales));
    /* So far the field counts blocks of rows. A first digit without a stride makes it count rows.
     */
    const mj_axis blocks = scales.row;
    scales.row = (mj_axis){
        .digits = {{0, block_rows}, blocks.digits[0], blocks.digits[1], blocks.digits[2]}};
    mj_set_scales(import, scales, scales.bits == 8 ? MOEJIT_TYPE_E8M0 : s->scales.type);
    return MOEJIT_OK;
}

moejit_status mj_import_fp8(mj_import *import)
{
    return import_fp8(import, MJ_FLOATS | MJ_POWERS);
}

/* Kernels only multiply, so the packer stores each scale's reciprocal. */
moejit_status mj_import_divided_fp8(mj_import *import)
{
    MJ_TRY(import_fp8(import, MJ_TYPE_SET(F32)));
    import->part.factor_kind = MJ_FACTOR_RECIPROCAL;
    import->part.scales_divide = 1;
    return MOEJIT_OK;
}
