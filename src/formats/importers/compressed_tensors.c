/* Imports the integer formats of compressed-tensors. Its words hold codes that are adjacent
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

/* Values form a stream of bits, and one of 3, 5, 6 or 7 bits may cross into the next word. Older
 * releases instead leave a word's last bits unused, which shows in the number of words. */
static bool has_whole_values(const mj_import *import)
{
    const moejit_tensor *codes = &import->source.codes;
    const uint64_t words = mj_ceil_div(import->k, 32 / import->bits);
    return words != mj_ceil_div(import->k * import->bits, 32) &&
           mj_has_shape(codes, import->n, words);
}

/* Sets the axis along which `count` values are packed, and returns how many words they take. */
static uint64_t set_packed_axis(const mj_import *import, uint64_t count, uint64_t word_stride,
                                mj_axis *axis)
{
    const uint32_t bits = import->source.bits;
    if (has_whole_values(import)) {
        *axis = (mj_axis){.digits = {{bits, 32 / bits}, {word_stride, 0}}};
        return mj_ceil_div(count, 32 / bits);
    }
    *axis = (mj_axis){.digits = {{bits, 0}}, .word_stride = word_stride};
    return mj_ceil_div(count * bits, 32);
}

static moejit_status import_codes(mj_import *import)
{
    const moejit_tensor *codes = &import->source.codes;
    mj_field *field = &import->part.codes[0];
    if (codes->type == MOEJIT_TYPE_I8) {
        *field = signed_bytes(codes->data, import->bits, import->k);
        return mj_expect(codes, "weight", MJ_TYPE_SET(I8), import->n, import->k);
    }
    mj_axis along_k;
    const uint64_t words = set_packed_axis(import, import->k, 32, &along_k);
    *field = mj_strided_field(codes->data, import->bits, 32 * words, 0);
    field->column = along_k;
    return mj_expect(codes, "weight_packed", MJ_WORDS, import->n, words);
}

static moejit_status import_zeros(mj_import *import)
{
    const moejit_tensor *zeros = &import->source.zeros;
    mj_field *field = &import->part.zeros[0];
    import->format.zero = MOEJIT_ZERO_INT;
    if (zeros->type == MOEJIT_TYPE_I8) {
        *field = signed_bytes(zeros->data, import->bits, import->groups);
        return mj_expect(zeros, "weight_zero_point", MJ_TYPE_SET(I8), import->n, import->groups);
    }
    if (mj_is_wide_float(zeros->type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s holds zero points as floats: convert them to i8",
                       zeros->name ? zeros->name : "weight_zero_point");
    *field = mj_strided_field(zeros->data, import->bits, 0, 32);
    const uint64_t words = set_packed_axis(import, import->n, 32 * import->groups, &field->row);
    return mj_expect(zeros, "weight_zero_point", MJ_WORDS, words, import->groups);
}

moejit_status mj_import_compressed_tensors(mj_import *import)
{
    MJ_TRY(import_codes(import));
    if (import->source.zeros.data)
        MJ_TRY(import_zeros(import));
    return mj_set_float_scales(import, false);
}
