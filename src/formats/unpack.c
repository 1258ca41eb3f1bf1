/* moejit_unpack(): reads a packed expert back into plain arrays. */
#include "formats/pack.h"
#include "formats/plain.h"
#include "util/numbers.h"

#include <string.h>

typedef struct unpacking {
    mj_layout layout;
    mj_plain_sizes sizes;
    moejit_plain plain;
    const uint8_t *packed;
} unpacking;

/* Which of the matrix's columns lies at a packed position. */
static uint32_t column_at(const unpacking *u, uint32_t position)
{
    return u->layout.columns_at
               ? mj_load_bytes(u->packed + u->layout.columns_at + 4ul * position, 4)
               : position;
}

static uint32_t read_plane(const mj_layout *layout, const uint8_t *plane, uint32_t bits,
                           uint32_t lane, uint32_t pair, uint32_t odd)
{
    const uint32_t word = mj_load_bytes(plane + mj_word_at(bits, lane, pair * bits / 16), 4);
    const uint32_t half =
        (layout->code_bits == MJ_BITS_PARTED ? mj_join_features(word) : word) >> 16 * odd;
    const uint32_t first = pair * bits % 16;
    if (layout->code_bits != MJ_BITS_SPREAD)
        return half >> first & ((1u << bits) - 1);
    uint32_t code = 0;
    for (uint32_t bit = 1; bit < 16; bit *= 2)
        code |= half & mj_place_code(true, 4, bit, first / 4) ? bit : 0;
    return code;
}

static uint32_t lane_word(const mj_layout *l, const uint8_t *codes, uint32_t lane, uint32_t word)
{
    return mj_load_bytes(codes + mj_lane_word_at(l->bits, lane, word), 4);
}

static uint32_t read_code(const mj_layout *l, const uint8_t *codes, uint32_t lane, uint32_t pair,
                          uint32_t odd)
{
    uint32_t code = 0;
    if (l->order == MJ_ORDER_ADJACENT) {
        const uint32_t at = (2 * pair + odd) * l->bits;
        code = lane_word(l, codes, lane, at / 32) >> at % 32 & UINT32_MAX >> (32 - l->bits);
    } else if (l->order == MJ_ORDER_NIBBLES) {
        const uint32_t at = 16 * odd + pair % 4 * 4;
        if (pair < 12)
            return lane_word(l, codes, lane, pair / 4) >> at & 7;
        for (uint32_t word = 0; word < 3; word++)
            code |= (lane_word(l, codes, lane, word) >> (at + 3) & 1) << word;
    } else {
        for (uint32_t first = 0, bits; first < l->bits; first += bits) {
            bits = mj_plane_bits(l->bits - first);
            code |= read_plane(l, codes + 128ul * first, bits, lane, pair, odd) << first;
        }
    }
    return code;
}

/* The codes of one K block of a strip, by feature and column. */
typedef uint32_t k_block_codes[MJ_STRIP][MJ_LAYOUT_K_BLOCK];

static void read_half_strips(const mj_layout *l, const uint8_t *from, k_block_codes codes)
{
    for (uint32_t i = 0; i < MJ_STRIP * MJ_LAYOUT_K_BLOCK; i++) {
        const uint32_t half_strip = i / 1024, lane = i / 32 % 32, pair = i / 2 % MJ_LANE_PAIRS,
                       odd = i % 2;
        codes[mj_pair_feature(half_strip, lane, pair)]
             [mj_pair_column(l->is_8bit, lane, pair, odd)] =
                 read_code(l, from + 128ul * half_strip * l->bits, lane, pair, odd);
    }
}

static uint32_t record_bits(mj_codebook book, const uint8_t *records, uint32_t lane, uint32_t at,
                            uint32_t count)
{
    uint32_t bits = mj_load_bytes(records + mj_record_half_at(book, lane, at / 16), 2);
    if (at % 16 + count > 16)
        bits |= mj_load_bytes(records + mj_record_half_at(book, lane, at / 16 + 1), 2) << 16;
    return bits >> at % 16 & ((1u << count) - 1);
}

static void read_records(mj_codebook book, const uint8_t *from, k_block_codes codes)
{
    for (uint32_t i = 0; i < 32 * mj_lookups(book); i++) {
        const uint32_t lane = i % 32, lookup = i / 32;
        const uint32_t shared = record_bits(book, from, lane, mj_lookup_at(book, lookup),
                                            book.index_bits + !book.is_signed);
        const mj_weight_place to = mj_lookup_position(book, lane, lookup);
        for (uint32_t weight = 0; weight < book.vector; weight++)
            codes[to.feature][to.column + weight] = shared;
    }
    for (uint32_t i = 0; book.is_signed && i < MJ_STRIP * MJ_LAYOUT_K_BLOCK; i++) {
        const uint32_t half_strip = i / 1024, lane = i / 32 % 32, pair = i / 2 % MJ_LANE_PAIRS,
                       odd = i % 2;
        codes[mj_pair_feature(half_strip, lane, pair)][mj_pair_column(false, lane, pair, odd)] |=
            record_bits(book, from, lane, 32 * half_strip + mj_sign_bit(book, pair, odd), 1)
            << book.index_bits;
    }
}

static void unpack_k_block(const unpacking *u, const uint8_t *from, uint32_t first_row,
                           uint32_t first_column)
{
    const mj_layout *l = &u->layout;
    const uint32_t bytes = (l->bits + 7) / 8;
    k_block_codes codes = {0};
    if (l->order == MJ_ORDER_RECORDS)
        read_records(l->codebook, from, codes);
    else
        read_half_strips(l, from, codes);
    for (size_t row = first_row; row < mj_min(first_row + MJ_STRIP, l->n); row++)
        for (uint32_t i = 0; i < MJ_LAYOUT_K_BLOCK && first_column + i < l->k; i++)
            mj_store_bytes((uint8_t *)u->plain.codes +
                               (row * l->k + column_at(u, first_column + i)) * bytes,
                           codes[row - first_row][i], bytes);
}

static void copy_value(void *to, size_t to_index, const uint8_t *unit, uint32_t at, size_t index,
                       size_t bits)
{
    if (bits == 4)
        ((uint8_t *)to)[to_index] = unit[at + index / 2] >> index % 2 * 4 & 15;
    else if (at)
        memcpy((char *)to + to_index * bits / 8, unit + at + index * bits / 8, bits / 8);
}

static void unpack_scales(const unpacking *u, const uint8_t *unit, size_t row,
                          uint32_t first_column)
{
    const mj_layout *l = &u->layout;
    const uint32_t feature = row % MJ_STRIP;
    for (uint32_t i = 0; i < l->unit_k && first_column + i < l->k; i += l->span) {
        const size_t group = row * u->sizes.groups + (first_column + i) / l->group;
        copy_value(u->plain.scales, group, unit, l->scales_at, mj_scale_index(l, feature, i),
                   l->scale_bits);
        copy_value(u->plain.zeros, group, unit, l->zeros_at, mj_scale_index(l, feature, i),
                   l->zero_bits);
    }
    const size_t super_group = row * u->sizes.super_groups + first_column / MOEJIT_SUPER_GROUP;
    copy_value(u->plain.super_scales, super_group, unit, l->super_scales_at, feature, 16);
    copy_value(u->plain.super_zeros, super_group, unit, l->super_zeros_at, feature, 16);
}

moejit_status moejit_unpack(const moejit_matrix *matrix, const void *packed, uint64_t packed_bytes,
                            const moejit_plain *plain)
{
    unpacking u = {.packed = packed};
    const mj_layout *l = &u.layout;
    MJ_REQUIRE(packed);
    MJ_TRY(mj_plain_read(matrix, plain, &u.layout, &u.plain));
    if (packed_bytes < l->expert_bytes)
        return mj_fail(MOEJIT_ERR_INVALID, "packed_bytes is %zu, but the packed expert takes %zu",
                       (size_t)packed_bytes, (size_t)l->expert_bytes);
    u.sizes = mj_plain_sizes_of(l);

    for (uint32_t position = 0; l->columns_at && position < l->k; position++) {
        const uint32_t column = column_at(&u, position);
        if (column >= l->k)
            return mj_fail(MOEJIT_ERR_CORRUPT, "the packed expert names column %u of %u", column,
                           l->k);
        u.plain.group_index[column] = (int32_t)(position / l->group);
    }
    if (l->factors_at)
        memcpy(u.plain.factors, u.packed + l->factors_at, u.sizes.factors);

    const uint8_t *unit = packed;
    for (uint32_t row = 0; row < l->n; row += MJ_STRIP) {
        for (uint32_t column = 0; column < l->k; column += l->unit_k, unit += l->unit_bytes) {
            for (uint32_t i = 0; i < l->unit_k / MJ_LAYOUT_K_BLOCK; i++)
                unpack_k_block(&u, unit + (size_t)i * l->code_bytes, row,
                               column + i * MJ_LAYOUT_K_BLOCK);
            for (size_t feature = row; feature < mj_min(row + MJ_STRIP, l->n); feature++)
                unpack_scales(&u, unit, feature, column);
        }
    }
    return MOEJIT_OK;
}
