/* The packed layouts. Stored weights depend on every rule here.
 *
 *     expert  strips, then f32 factors[32 * strips], then i32 columns[k] (act-order's permutation)
 *     strip   32 features: its units, in order of K
 *     unit    one or two chunks of codes, then scales, zeros, super-scales, super-zeros
 *     chunk   64 of K: two slices
 *     slice   16 features as an MMA's 32 lanes hold them: 16 pairs a lane, in one or two planes
 *     scales  [chunk][feature / 4][span][feature % 4], or one record if a span fills the unit
 *
 * A span is the run of K over which a stored scale holds. Longer groups repeat theirs.
 *
 * MOEJIT_LAYOUT_PACKED_8BIT_V1, the narrow layout, differs from MOEJIT_LAYOUT_PACKED_V1 in three
 * ways: the order of each 16 columns, E2M1 fields that are not spread, and two chunks in every
 * unit.
 */
#pragma once

#include "formats/elements.h"

enum { MJ_STRIP = 32, MJ_CHUNK = 64, MJ_MAX_UNIT_K = 128, MJ_SLICE_PAIRS = 16 };

typedef struct mj_layout {
    uint32_t n, k, strips, units;
    uint32_t bits, is_8bit, is_spread;
    uint32_t group, span, unit_k;
    uint32_t scale_bytes, zero_bytes; /* of one value; 0 if the format has none */
    /* Offsets in a unit and in an expert; 0 for what the format lacks. */
    uint32_t scales_at, zeros_at, super_scales_at, super_zeros_at, unit_bytes;
    uint64_t factors_at, columns_at, expert_bytes;
} mj_layout;

/* A lane gets four adjacent features, so that it can store their outputs together. */
MJ_PORTABLE uint32_t mj_pair_feature(uint32_t slice, uint32_t lane, uint32_t pair)
{
    return lane / 4 * 4 + slice * 2 + pair % 2;
}

/* Of one half of a pair, within the chunk. An 8-bit MMA wants four adjacent columns in a lane. */
MJ_PORTABLE uint32_t mj_pair_column(bool is_8bit, uint32_t lane, uint32_t pair, uint32_t half)
{
    return is_8bit ? pair / 4 * 16 + lane % 4 * 4 + half * 2 + pair / 2 % 2
                   : pair / 2 * 8 + lane % 4 * 2 + half;
}

/* A lane has `bits` words of a plane; lanes interleave every 16 bytes, for coalesced loads. */
MJ_PORTABLE uint32_t mj_word_at(uint32_t bits, uint32_t lane, uint32_t word)
{
    return bits <= 4 ? (lane * bits + word) * 4 : (word / 4 * 32 + lane) * 16 + word % 4 * 4;
}

/* Each half of a word holds one code of 16 / bits pairs, as fields from the low end. E2M1 fields
 * are spread instead, so that a shift and a mask put sign and magnitude where bf16 has them.
 * The fourth has the bits that are left, in an order that one product undoes. */
MJ_PORTABLE uint32_t mj_place_code(bool is_spread, uint32_t bits, uint32_t code, uint32_t field)
{
    if (!is_spread)
        return code << bits * field;
    if (field < 3)
        return ((code & 8) << 12 | (code & 7) << 6) >> 3 * field;
    return (code & 1) << 14 | (code & 8) << 10 | (code & 6) << 9;
}

/* Which of a unit's scales or zeros serves a feature of the strip, at a column of the unit. */
MJ_PORTABLE uint32_t mj_scale_index(const mj_layout *layout, uint32_t feature, uint32_t column)
{
    if (layout->span > MJ_CHUNK)
        return feature;
    const uint32_t spans = MJ_CHUNK / layout->span, span = column % MJ_CHUNK / layout->span;
    return ((column / MJ_CHUNK * 8 + feature / 4) * spans + span) * 4 + feature % 4;
}
