/* Imports HQQ. It cuts the rows into 8 / bits slabs, and each byte holds one code of every slab,
 * with the first slab's in the highest bits. */
#include "formats/import.h"

moejit_status mj_import_hqq(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint32_t slabs = 8 / s->bits;
    if (s->hqq_axis0)
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "HQQ axis 0 is not supported, as its groups don't run along K: quantize with axis=1");
    if (s->n % slabs || (s->group && s->k % s->group))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%u-bit HQQ needs n (%u) a multiple of %u, and k (%u) of the group (%u)",
                       s->bits, s->n, slabs, s->k, s->group);
    MJ_TRY(mj_expect(&s->codes, "W_q", MJ_TYPE_SET(U8), import->n / slabs * import->groups,
                     import->k / import->groups));

    mj_field *codes = &import->part.codes[0];
    *codes = mj_strided_field(s->codes.data, import->bits, 0, 8);
    codes->first_bit = 8 - import->bits;
    codes->row = (mj_axis){.digits = {{8 * import->k, s->n / slabs}, {-import->bits, 0}}};

    /* Scales and zeros are stored as one long column. */
    MJ_TRY(mj_expect(&s->scales, "scale", MJ_FLOATS, import->n * import->groups, 1));
    MJ_TRY(mj_expect(&s->zeros, "zero", 1u << s->scales.type, import->n * import->groups, 1));
    mj_unflatten(&import->source.scales, import->n, import->groups);
    mj_unflatten(&import->source.zeros, import->n, import->groups);
    import->format.zero = MOEJIT_ZERO_FLOAT;
    MJ_TRY(mj_set_float_scales(import, false));
    return mj_set_float_zeros(import);
}
