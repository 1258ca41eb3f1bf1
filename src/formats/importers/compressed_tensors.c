/* compressed-tensors' integers. Packed codes run along K, and zero points along N. */
#include "formats/import.h"

#include "util/numbers.h"

/* "int-quantized": symmetric 8-bit weights in two's complement. */
static moejit_status import_signed_bytes(mj_import *import)
{
    const moejit_source *s = &import->source;
    if (s->bits != 8 || s->zeros.data)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "unpacked integer weights must be symmetric and of 8 bits");
    MJ_TRY(mj_expect(&s->codes, "weight", MJ_TYPE_SET(I8), import->n, import->k));
    import->part.codes[0] = mj_strided_field(s->codes.data, 8, 8 * import->k, 8);
    import->part.codes[0].flip = 0x80;
    return mj_set_float_scales(import, false);
}

moejit_status mj_import_compressed_tensors(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint64_t bits = import->bits, words = mj_ceil_div(import->k * bits, 32);
    if (s->codes.type == MOEJIT_TYPE_I8)
        return import_signed_bytes(import);
    MJ_TRY(mj_expect(&s->codes, "weight_packed", MJ_WORDS, import->n, words));
    import->part.codes[0] = mj_strided_field(s->codes.data, bits, 32 * words, bits);
    if (s->zeros.data) {
        MJ_TRY(mj_expect(&s->zeros, "weight_zero_point", MJ_WORDS,
                         mj_ceil_div(import->n * bits, 32), import->groups));
        import->format.zero = MOEJIT_ZERO_INT;
        import->part.zeros[0] = mj_strided_field(s->zeros.data, bits, 0, 32);
        import->part.zeros[0].row = (mj_axis){{{bits, 32 / s->bits}, {32 * import->groups, 0}}};
    }
    return mj_set_float_scales(import, false);
}
