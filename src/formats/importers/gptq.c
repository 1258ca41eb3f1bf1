/* GPTQ: codes pack down the columns of [K, N], zero points along N. */
#include "formats/import.h"

#include "util/numbers.h"

moejit_status mj_import_gptq(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint64_t bits = import->bits, zero_words = mj_ceil_div(import->n * bits, 32);
    MJ_TRY(mj_expect(&s->codes, "qweight", MJ_WORDS, mj_ceil_div(import->k * bits, 32), import->n));
    import->part.codes[0] = mj_strided_field(s->codes.data, bits, 32, 0);
    import->part.codes[0].column = (mj_axis){{{bits, 32 / s->bits}, {32 * import->n, 0}}};

    /* Symmetric files carry zero points too. A caller that knows them to be 2^(bits - 1) may
     * leave them out, for a faster format. */
    if (s->zeros.data) {
        MJ_TRY(mj_expect(&s->zeros, "qzeros", MJ_WORDS, import->groups, zero_words));
        import->format.zero = MOEJIT_ZERO_INT;
        import->part.zeros[0] = mj_strided_field(s->zeros.data, bits, bits, 32 * zero_words);
        /* Version 1 subtracted 1 from every field as a whole word, so a zero borrowed from the
         * next. */
        if (s->origin == MOEJIT_ORIGIN_GPTQ_V1)
            import->part.zeros[0].word_addend = UINT32_MAX / ((1u << bits) - 1);
    }
    return mj_set_float_scales(import, true);
}
