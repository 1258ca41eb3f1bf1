/* Imports AWQ's GEMM layout. The codes of an input, or the zero points of a group, are a stream of
 * bits along N. Of each 8 features it has first the even ones, then the odd ones. AWQ itself has
 * only 4 bits, where those 8 fill a word. AutoRound also writes 5, 6 and 7 bits. */
#include "formats/import.h"

static mj_field shuffled_field(const void *data, uint64_t bits, uint64_t n)
{
    mj_field field = mj_strided_field(data, bits, 0, bits * n);
    field.row = (mj_axis){.digits = {{4 * bits, 2}, {bits, 4}, {8 * bits, 0}}};
    return field;
}

moejit_status mj_import_awq(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint64_t bits = import->bits, words = import->n * bits / 32;
    if (s->n % 8 || import->n * bits % 32)
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "AWQ needs n a multiple of 8 whose codes fill whole words, not n = %u with %u bits",
            s->n, s->bits);
    MJ_TRY(mj_expect(&s->codes, "qweight", MJ_WORDS, import->k, words));
    MJ_TRY(mj_expect(&s->zeros, "qzeros", MJ_WORDS, import->groups, words));
    import->format.zero = MOEJIT_ZERO_INT;
    import->part.codes[0] = shuffled_field(s->codes.data, bits, import->n);
    import->part.zeros[0] = shuffled_field(s->zeros.data, bits, import->n);
    return mj_set_float_scales(import, true);
}
