/* Imports HQQ. It views the matrix as one row for each group, and cuts those rows into slabs. Each
 * byte or word holds one code of every slab, with the first slab's in the highest bits. */
#include "formats/import.h"

#include "util/numbers.h"

/* There are as many slabs as codes fit in a byte, which from 5 bits up is one. */
static moejit_status import_bytes(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint32_t slabs = 8 / s->bits;
    if (s->n % slabs)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u-bit HQQ needs n (%u) a multiple of %u", s->bits,
                       s->n, slabs);
    mj_field *codes = &import->part.codes[0];
    *codes = mj_strided_field(s->codes.data, import->bits, 0, 8);
    codes->first_bit = (slabs - 1) * import->bits;
    codes->row = (mj_axis){.digits = {{8 * import->k, s->n / slabs}, {-import->bits, 0}}};
    return mj_expect(&s->codes, "W_q", MJ_TYPE_SET(U8), import->n / slabs * import->groups,
                     import->k / import->groups);
}

/* Ten slabs of 3 bits share a word. The groups are padded to a multiple of ten, so a slab may end
 * in the middle of a row of the matrix. */
static moejit_status import_words(mj_import *import)
{
    const uint64_t slab_rows = mj_ceil_div(import->n * import->groups, 10),
                   columns = import->k / import->groups;
    mj_field *codes = &import->part.codes[0];
    *codes = mj_strided_field(import->source.codes.data, 3, 32 * import->k, 32);
    codes->first_bit = 27;
    codes->slab_bits = 32 * slab_rows * columns;
    return mj_expect(&import->source.codes, "W_q", MJ_WORDS, slab_rows, columns);
}

moejit_status mj_import_hqq(mj_import *import)
{
    const moejit_source *s = &import->source;
    if (s->hqq_axis0)
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "HQQ axis 0 is not supported, as its groups don't run along K: quantize with axis=1");
    if (s->group && s->k % s->group)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "HQQ needs k (%u) a multiple of the group (%u)",
                       s->k, s->group);
    MJ_TRY(s->bits == 3 ? import_words(import) : import_bytes(import));

    /* Scales and zeros are stored as one long column. */
    MJ_TRY(mj_expect(&s->scales, "scale", MJ_FLOATS, import->n * import->groups, 1));
    MJ_TRY(mj_expect(&s->zeros, "zero", 1u << s->scales.type, import->n * import->groups, 1));
    mj_unflatten(&import->source.scales, import->n, import->groups);
    mj_unflatten(&import->source.zeros, import->n, import->groups);
    import->format.zero = MOEJIT_ZERO_FLOAT;
    MJ_TRY(mj_set_float_scales(import, false));
    return mj_set_float_zeros(import);
}
