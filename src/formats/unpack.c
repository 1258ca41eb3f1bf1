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
    const uint32_t half =
        mj_load_bytes(plane + mj_word_at(bits, lane, pair * bits / 16) + 2ul * odd, 2);
    const uint32_t first = pair * bits % 16;
    if (!layout->is_spread)
        return half >> first & ((1u << bits) - 1);
    uint32_t code = 0;
    for (uint32_t bit = 1; bit < 16; bit *= 2)
        code |= half & mj_place_code(true, 4, bit, first / 4) ? bit : 0;
    return code;
}

static void unpack_half_strip(const unpacking *u, const uint8_t *planes, uint32_t half_strip,
                              uint32_t first_row, uint32_t first_column)
{
    const mj_layout *l = &u->layout;
    const uint32_t code_bytes = (uint32_t)mj_ceil_div(l->bits, 8);
    for (uint32_t i = 0; i < 32 * MJ_LANE_PAIRS * 2; i++) {
        const uint32_t lane = i / 32, pair = i / 2 % MJ_LANE_PAIRS, odd = i % 2;
        const uint32_t row = first_row + mj_pair_feature(half_strip, lane, pair);
        const uint32_t position = first_column + mj_pair_column(l->is_8bit, lane, pair, odd);
        if (row >= l->n || position >= l->k)
            continue;
        uint32_t code = 0;
        for (uint32_t first = 0, bits; first < l->bits; first += bits) {
            bits = mj_plane_bits(l->bits - first);
            code |= read_plane(l, planes + 128ul * first, bits, lane, pair, odd) << first;
        }
        mj_store_bytes((uint8_t *)u->plain.codes +
                           ((size_t)row * l->k + column_at(u, position)) * code_bytes,
                       code, code_bytes);
    }
}

static void copy_value(void *to, size_t to_index, const uint8_t *unit, uint32_t at, size_t index,
                       size_t bytes)
{
    if (at)
        memcpy((char *)to + to_index * bytes, unit + at + index * bytes, bytes);
}

static void unpack_scales(const unpacking *u, const uint8_t *unit, size_t row,
                          uint32_t first_column)
{
    const mj_layout *l = &u->layout;
    const uint32_t feature = row % MJ_STRIP;
    for (uint32_t i = 0; i < l->unit_k && first_column + i < l->k; i += l->span) {
        const size_t group = row * u->sizes.groups + (first_column + i) / l->group;
        copy_value(u->plain.scales, group, unit, l->scales_at, mj_scale_index(l, feature, i),
                   l->scale_bytes);
        copy_value(u->plain.zeros, group, unit, l->zeros_at, mj_scale_index(l, feature, i),
                   l->zero_bytes);
    }
    const size_t super_group = row * u->sizes.super_groups + first_column / MOEJIT_SUPER_GROUP;
    copy_value(u->plain.super_scales, super_group, unit, l->super_scales_at, feature, 2);
    copy_value(u->plain.super_zeros, super_group, unit, l->super_zeros_at, feature, 2);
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
            for (uint32_t half_strip = 0; half_strip < 2 * l->unit_k / MJ_LAYOUT_K_BLOCK;
                 half_strip++)
                unpack_half_strip(&u, unit + 128ul * half_strip * l->bits, half_strip % 2, row,
                                  column + half_strip / 2 * MJ_LAYOUT_K_BLOCK);
            for (size_t feature = row; feature < mj_min(row + MJ_STRIP, l->n); feature++)
                unpack_scales(&u, unit, feature, column);
        }
    }
    return MOEJIT_OK;
}
