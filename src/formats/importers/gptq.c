/* Imports GPTQ, whose matrix is [K, N]. Its words hold codes that are adjacent along K, or zero
 * points that are adjacent along N. */
#include "formats/import.h"

#include "util/numbers.h"

static uint64_t words_of(const mj_import *import, uint64_t values)
{
    return mj_ceil_div(values * import->bits, 32);
}

/* Symmetric files carry zero points too. A caller that knows them to be 2^(bits - 1) may leave them
 * out, for a faster format. */
static moejit_status check_tensors(mj_import *import)
{
    const moejit_source *s = &import->source;
    MJ_TRY(mj_expect(&s->codes, "qweight", MJ_WORDS, words_of(import, import->k), import->n));
    if (s->zeros.data) {
        MJ_TRY(
            mj_expect(&s->zeros, "qzeros", MJ_WORDS, import->groups, words_of(import, import->n)));
        import->format.zero = MOEJIT_ZERO_INT;
    }
    return mj_set_float_scales(import, true);
}

/* The values form a stream of bits, so one of 3, 5, 6 or 7 bits may cross into the next word. */
moejit_status mj_import_gptq(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint64_t bits = import->bits;
    mj_field *codes = &import->part.codes[0], *zeros = &import->part.zeros[0];
    *codes = mj_strided_field(s->codes.data, bits, 32, bits);
    codes->column.word_stride = 32 * import->n;
    *zeros = mj_strided_field(s->zeros.data, bits, bits, 32 * words_of(import, import->n));
    /* Version 1 stores each zero point minus 1. Where values fill a word, the tools subtract from
     * the whole word at once, so a zero point of 0 borrows from its neighbour. Adding to the whole
     * word undoes that. At other widths they subtract from each value. */
    if (s->origin == MOEJIT_ORIGIN_GPTQ_V1 && 32 % bits == 0)
        zeros->word_addend = UINT32_MAX / ((1u << bits) - 1);
    else if (s->origin == MOEJIT_ORIGIN_GPTQ_V1)
        zeros->addend = 1;
    return check_tensors(import);
}

/* Counts the values of one plane, in blocks of 32 values whose words lie `word_stride` bits apart.
 */
static mj_axis plane_axis(uint32_t width, uint64_t bits, uint64_t word_stride)
{
    return (mj_axis){
        .digits = {{width, 32 / width}, {word_stride, width}, {bits * word_stride, 0}}};
}

/* Each 32 values take `bits` words. The widest plane comes first and holds their lowest bits, so 7
 * bits are 4 words of 4-bit fields, 2 words of 2-bit fields, and a word of single bits. */
moejit_status mj_import_gptq_planes(mj_import *import)
{
    const moejit_source *s = &import->source;
    const uint64_t bits = import->bits, code_stride = 32 * import->n;
    if (s->n % 32 || s->k % 32)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "bit planes need n (%u) and k (%u) to be multiples of 32", s->n, s->k);
    mj_field *codes = import->part.codes, *zeros = import->part.zeros;
    for (uint32_t width = 8, first_word = 0; width; width /= 2) {
        if (!(bits & width))
            continue;
        *codes = mj_strided_field(s->codes.data, width, 32, 0);
        codes->column = plane_axis(width, bits, code_stride);
        codes++->first_bit = first_word * code_stride;
        *zeros = mj_strided_field(s->zeros.data, width, 0, import->n * bits);
        zeros->row = plane_axis(width, bits, 32);
        zeros++->first_bit = first_word * 32ul;
        first_word += width;
    }
    return check_tensors(import);
}
