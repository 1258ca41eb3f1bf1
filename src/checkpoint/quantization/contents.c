#include "checkpoint/quantization/contents.h"

#include "formats/types.h"
#include "util/numbers.h"

#include <string.h>

static moejit_status disagree(const char *claim, const moejit_tensor *tensor)
{
    return mj_fail(MOEJIT_ERR_CORRUPT,
                   "the config says that the weights are %s, but tensor %s disagrees", claim,
                   tensor->name);
}

static uint32_t word_at(const moejit_tensor *tensor, uint64_t index)
{
    uint32_t word;
    memcpy(&word, (const char *)tensor->data + index * sizeof word, sizeof word);
    return word;
}

moejit_status mj_check_no_act_order(const mj_tensors *tensors, const moejit_source *s,
                                    mj_arena *arena)
{
    moejit_tensor indices = s->group_index;
    const uint64_t count = mj_tensor_bytes(&indices) / 4, group = mj_or(s->group, count);
    MJ_TRY(mj_tensor_read(tensors, &indices, arena));
    for (uint64_t first = 0, index = 0; first < count; first += group, index++)
        for (uint64_t i = first; i < mj_min(first + group, count); i++)
            if (word_at(&indices, i) != index)
                return disagree("not in act-order", &indices);
    return MOEJIT_OK;
}

/* Writes the `bits` words in which GPTQ packs 32 symmetric zero points. */
static void pack_middle_zeros(const moejit_source *s, uint32_t words[8])
{
    const uint32_t bits = s->bits,
                   middle = (1u << (bits - 1)) - (s->origin == MOEJIT_ORIGIN_GPTQ_V1);
    /* Only the top bit is set, and the last and narrowest plane holds that bit. A stream is a
     * single plane that is as wide as its values. */
    const uint32_t width = s->origin == MOEJIT_ORIGIN_GPTQ_PLANES ? bits & -bits : bits,
                   first_word = bits - width;
    memset(words, 0, bits * sizeof *words);
    for (uint32_t bit = 0; bit < 32 * width; bit++)
        words[first_word + bit / 32] |= (middle >> first_word >> bit % width & 1) << bit % 32;
}

/* The tools pad a row's last word in several ways, so only the bits of its n values count. */
static bool has_middle_zeros(const moejit_source *s, const moejit_tensor *zeros)
{
    const uint64_t count = mj_tensor_bytes(zeros) / 4, row_bits = (uint64_t)s->n * s->bits,
                   row_words = zeros->rank ? zeros->shape[zeros->rank - 1] : 1;
    const uint32_t last_mask =
        row_bits % 32 && row_words == mj_ceil_div(row_bits, 32) ? (1u << row_bits % 32) - 1 : ~0u;
    uint32_t expected[8];
    pack_middle_zeros(s, expected);
    for (uint64_t i = 0, column = 0, phase = 0; i < count; i++) {
        const bool is_last = ++column == row_words;
        if ((word_at(zeros, i) ^ expected[phase++]) & (is_last ? last_mask : ~0u))
            return false;
        column = is_last ? 0 : column;
        phase = is_last || phase == s->bits ? 0 : phase;
    }
    return true;
}

moejit_status mj_check_symmetric(const mj_tensors *tensors, const moejit_source *s, mj_arena *arena)
{
    moejit_tensor zeros = s->zeros;
    if (!zeros.data || (mj_is_gptq(s->origin) && !s->bits)) /* the importer refuses that width */
        return MOEJIT_OK;
    MJ_TRY(mj_tensor_read(tensors, &zeros, arena));
    const bool agrees = mj_is_gptq(s->origin) ? has_middle_zeros(s, &zeros)
                                              : mj_all_zero(zeros.data, mj_tensor_bytes(&zeros));
    return agrees ? MOEJIT_OK : disagree("symmetric", &zeros);
}

moejit_status mj_check_signed_bytes(const mj_tensors *tensors, const moejit_source *s,
                                    mj_arena *arena)
{
    if (s->codes.type != MOEJIT_TYPE_I8 || !s->bits || s->bits >= 8)
        return MOEJIT_OK;
    moejit_tensor start = {s->codes.data, .type = MOEJIT_TYPE_I8, .rank = 1,
                           .shape = {mj_min(mj_tensor_bytes(&s->codes), 1 << 14)}};
    MJ_TRY(mj_tensor_read(tensors, &start, arena));
    const int8_t *codes = start.data;
    for (uint64_t i = 0; i < start.shape[0]; i++)
        if (codes[i] < -(1 << (s->bits - 1)) || codes[i] >= 1 << (s->bits - 1))
            return mj_fail(MOEJIT_ERR_CORRUPT,
                           "the config says that the codes have %u bits, but tensor %s holds %d",
                           s->bits, s->codes.name, codes[i]);
    return MOEJIT_OK;
}
