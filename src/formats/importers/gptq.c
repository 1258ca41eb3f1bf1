/* Imports GPTQ, whose matrix is [K, N]. A word holds codes that are adjacent along K, or zero
 * points that are adjacent along N. */
#include "formats/import.h"

#include "util/numbers.h"

moejit_status mj_import_gptq(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint64_t bits = import->bits, zero_words = mj_ceil_div(import->n * bits, 32);
    MJ_TRY(mj_expect(&s->codes, "qweight", MJ_WORDS, mj_ceil_div(import->k * bits, 32), import->n));
    import->part.codes[0] = mj_strided_field(s->codes.data, bits, 32, 0);
    import->part.codes[0].column = (mj_axis){.digits = {{bits, 32 / s->bits}, {32 * import->n, 0}}};

    /* Symmetric files carry zero points too. A caller that knows them to be 2^(bits - 1) may
     * leave them out, for a faster format. */
    if (s->zeros.data) {
        MJ_TRY(mj_expect(&s->zeros, "qzeros", MJ_WORDS, import->groups, zero_words));
        import->format.zero = MOEJIT_ZERO_INT;
        import->part.zeros[0] = mj_strided_field(s->zeros.data, bits, bits, 32 * zero_words);
        /* Version 1 stores each zero point minus 1. It subtracts from the whole word at once, so a
         * zero point of 0 borrows from its neighbour. Adding to the whole word undoes that. */
        if (s->origin == MOEJIT_ORIGIN_GPTQ_V1)
            import->part.zeros[0].word_addend = UINT32_MAX / ((1u << bits) - 1);
    }
    return mj_set_float_scales(import, true);
}
