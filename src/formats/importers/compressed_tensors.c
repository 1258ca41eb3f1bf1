/* Imports the integer formats of compressed-tensors. A packed word holds codes that are adjacent
 * along K, or zero points that are adjacent along N. */
#include "formats/import.h"

#include "util/numbers.h"

/* Unpacked values take a byte each, in two's complement. Flipping the sign bit of their low bits
 * gives the unsigned code that packing would have stored. */
static mj_field signed_bytes(const void *data, uint64_t bits, uint64_t row_bytes)
{
    mj_field field = mj_strided_field(data, bits, 8 * row_bytes, 8);
    field.flip = 1u << (bits - 1);
    return field;
}

static moejit_status import_codes(mj_import *import)
{
    const moejit_tensor *codes = &import->source.codes;
    const uint64_t bits = import->bits, words = mj_ceil_div(import->k * bits, 32);
    if (codes->type == MOEJIT_TYPE_I8) {
        import->part.codes[0] = signed_bytes(codes->data, bits, import->k);
        return mj_expect(codes, "weight", MJ_TYPE_SET(I8), import->n, import->k);
    }
    import->part.codes[0] = mj_strided_field(codes->data, bits, 32 * words, bits);
    return mj_expect(codes, "weight_packed", MJ_WORDS, import->n, words);
}

static moejit_status import_zeros(mj_import *import)
{
    const moejit_tensor *zeros = &import->source.zeros;
    const uint64_t bits = import->bits;
    import->format.zero = MOEJIT_ZERO_INT;
    if (zeros->type == MOEJIT_TYPE_I8) {
        import->part.zeros[0] = signed_bytes(zeros->data, bits, import->groups);
        return mj_expect(zeros, "weight_zero_point", MJ_TYPE_SET(I8), import->n, import->groups);
    }
    if (mj_is_wide_float(zeros->type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s holds zero points as floats, which is not supported: they must "
                       "be packed in i32, or be i8",
                       zeros->name ? zeros->name : "weight_zero_point");
    import->part.zeros[0] = mj_strided_field(zeros->data, bits, 0, 32);
    import->part.zeros[0].row =
        (mj_axis){.digits = {{bits, 32 / import->source.bits}, {32 * import->groups, 0}}};
    return mj_expect(zeros, "weight_zero_point", MJ_WORDS, mj_ceil_div(import->n * bits, 32),
                     import->groups);
}

moejit_status mj_import_compressed_tensors(mj_import *import)
{
    MJ_TRY(import_codes(import));
    if (import->source.zeros.data)
        MJ_TRY(import_zeros(import));
    return mj_set_float_scales(import, false);
}
