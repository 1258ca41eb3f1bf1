/* Imports AWQ's GEMM layout. Each word holds the codes, or the zero points, of 8 features: first
 * the even features, then the odd ones. */
#include "formats/import.h"

static mj_field shuffled_field(const void *data, uint64_t n)
{
    mj_field field = mj_strided_field(data, 4, 0, 4 * n);
    field.row = (mj_axis){.digits = {{16, 2}, {4, 4}, {32, 0}}};
    return field;
}

moejit_status mj_import_awq(mj_import *import)
{
    const moejit_source *s = &import->source;
    if (s->bits != 4 || s->n % 8)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "AWQ needs 4 bits and n a multiple of 8, not %u bits and n = %u", s->bits,
                       s->n);
    MJ_TRY(mj_expect(&s->codes, "qweight", MJ_WORDS, import->k, import->n / 8));
    MJ_TRY(mj_expect(&s->zeros, "qzeros", MJ_WORDS, import->groups, import->n / 8));
    import->format.zero = MOEJIT_ZERO_INT;
    import->part.codes[0] = shuffled_field(s->codes.data, import->n);
    import->part.zeros[0] = shuffled_field(s->zeros.data, import->n);
    return mj_set_float_scales(import, true);
}
