/* The packed layouts. Users store packed weights, so no rule here may change within a layout id.
 *
 *     expert      its strips, then f32 factors[32 * strips], then act-order's permutation of K as
 *                 i32 columns[k]
 *     strip       32 features: their units, in order of K
 *     unit        one or two K blocks of codes, then scales, zeros, super-scales and super-zeros
 *     K block     64 columns of a strip: two half-strips
 *     half-strip  16 features by 64 columns, as the 32 lanes of an MMA hold its A operand.
 *                 Each lane has 16 pairs of codes, in the order that its element's row names
 *     scales      [K block][feature / 4][span][feature % 4], or [feature] if one span fills
 *                 the unit
 *
 * The orders of codes are:
 *
 *     planes      bit planes (see mj_plane_bits()), in which mj_place_code() places each code
 *     adjacent    one run of codes from the low end of the lane's first word, pair after pair
 *     nibbles     for 3 bits. Pairs 0 to 11 lie as in a plane of 4 bits. In word w, the nibbles'
 *                 spare top bits hold bit w of pairs 12 to 15. The words are stored as planes are
 *     records     a K block has no half-strips, but a record for each lane (see codebook.h)
 *
 * Two scales of 4 bits share a byte, with the first in its low nibble.
 *
 * A span is a run of K in which no scale changes. A group that is longer than a span has its scale
 * stored again for each span.
 *
 * MOEJIT_LAYOUT_PACKED_8BIT_V1 differs from MOEJIT_LAYOUT_PACKED_V1 in three ways: the order within
 * each 16 columns, E2M1 codes that are not spread, and two K blocks in every unit.
 * MOEJIT_LAYOUT_PACKED_8BIT_V2 is the same, except that its E2M1 codes are parted by feature.
 */
#pragma once

#include "formats/elements.h"

enum {
    MJ_STRIP = 32,
    MJ_LAYOUT_K_BLOCK = 64, /* a main loop of 8-bit MMAs takes two of these as its K block */
    MJ_MAX_UNIT_K = 128,
    MJ_LANE_PAIRS = 16, /* in a half-strip */
};

/* Where the bits of E2M1 codes lie in a word: see mj_place_code() and mj_part_features(). The codes
 * of all other elements are whole. */
typedef enum mj_code_bits { MJ_BITS_WHOLE, MJ_BITS_SPREAD, MJ_BITS_PARTED } mj_code_bits;

typedef struct mj_codebook {
    uint32_t vector; /* the weights that one index gives; 0 if the element has no codebook */
    uint32_t index_bits, is_signed;
} mj_codebook;

typedef struct mj_layout {
    uint32_t n, k, strips, units;
    uint32_t bits, order, is_8bit;
    uint32_t code_bits; /* an mj_code_bits */
    mj_codebook codebook;
    uint32_t code_bytes; /* of a K block */
    uint32_t group, span, unit_k;
    uint32_t scale_bits, zero_bits; /* of one value; 0 if the format has none */
    /* Offsets in a unit and in an expert; 0 for what the format lacks. */
    uint32_t scales_at, zeros_at, super_scales_at, super_zeros_at, unit_bytes;
    uint64_t factors_at, columns_at, expert_bytes;
} mj_layout;

/* The feature of the strip that a lane's pair belongs to. Over both half-strips a lane has four
 * adjacent features, so that the epilogue can store their outputs together. */
MJ_PORTABLE uint32_t mj_pair_feature(uint32_t half_strip, uint32_t lane, uint32_t pair)
{
    return lane / 4 * 4 + half_strip * 2 + pair % 2;
}

/* The column, within the K block, of a pair's first (half = 0) or second code. A 16-bit MMA takes
 * two adjacent columns from each register, and an 8-bit MMA takes four. */
MJ_PORTABLE uint32_t mj_pair_column(bool is_8bit, uint32_t lane, uint32_t pair, uint32_t half)
{
    return is_8bit ? pair / 4 * 16 + lane % 4 * 4 + half * 2 + pair / 2 % 2
                   : pair / 2 * 8 + lane % 4 * 2 + half;
}

/* Codes are stored as planes whose widths are powers of two, so that no field crosses a word. The
 * widest plane comes first, and has the codes' lowest bits: 7 bits are planes of 4, 2 and 1. This
 * returns the width of the next plane, when `left` bits of each code are still to be stored. */
MJ_CONSTEXPR uint32_t mj_plane_bits(uint32_t left)
{
    while (left & (left - 1))
        left &= left - 1;
    return left;
}

/* The byte offset of a lane's word within a plane of `bits` bits, of which each lane has `bits`
 * words. The lanes take turns every 16 bytes at most, so that a warp's loads coalesce. */
MJ_PORTABLE uint32_t mj_word_at(uint32_t bits, uint32_t lane, uint32_t word)
{
    return bits <= 4 ? (lane * bits + word) * 4 : (word / 4 * 32 + lane) * 16 + word % 4 * 4;
}

/* The byte offset of one of a lane's `words` words, across all their planes. */
MJ_PORTABLE uint32_t mj_lane_word_at(uint32_t words, uint32_t lane, uint32_t word)
{
    uint32_t first = 0;
    while (word >= first + mj_plane_bits(words - first))
        first += mj_plane_bits(words - first);
    return 128 * first + mj_word_at(mj_plane_bits(words - first), lane, word - first);
}

/* Places a code in a 16-bit half of a word. A word holds 16 / bits pairs: their first codes are in
 * its low half and their second codes in its high half, as fields that count from the low end.
 *
 * E2M1 codes are spread instead, so that one shift and one mask put the sign and the magnitude
 * where bf16 needs them. Three codes fit that way. The fourth takes the bits that are left, in an
 * order that one multiplication undoes (see e2m1.cuh). */
MJ_PORTABLE uint32_t mj_place_code(bool is_spread, uint32_t bits, uint32_t code, uint32_t field)
{
    if (!is_spread)
        return code << bits * field;
    if (field < 3)
        return ((code & 8) << 12 | (code & 7) << 6) >> 3 * field;
    return (code & 1) << 14 | (code & 8) << 10 | (code & 6) << 9;
}

MJ_PORTABLE uint32_t mj_swap_bits(uint32_t word, uint32_t mask, uint32_t distance)
{
    const uint32_t differing = (word ^ word >> distance) & mask;
    return word ^ differing ^ differing << distance;
}

/* A word's nibbles alternate between two features. This moves the first one's four magnitudes to
 * the low half of the word, and the second one's to the high half, so that one `prmt` can look each
 * four up in a table. The signs stay where they are. */
MJ_PORTABLE uint32_t mj_part_features(uint32_t word)
{
    return mj_swap_bits(mj_swap_bits(word, 0x00700070, 4), 0x00007700, 8);
}

MJ_PORTABLE uint32_t mj_join_features(uint32_t word)
{
    return mj_swap_bits(mj_swap_bits(word, 0x00007700, 8), 0x00700070, 4);
}

/* The room that a scale or a zero point of this width takes. */
MJ_CONSTEXPR uint32_t mj_stored_scale_bits(uint32_t bits)
{
    return (bits + 3) / 4 * 4;
}

/* Which of a unit's scales or zeros serves a feature of the strip, at a column of the unit. */
MJ_PORTABLE uint32_t mj_scale_index(const mj_layout *layout, uint32_t feature, uint32_t column)
{
    if (layout->span > MJ_LAYOUT_K_BLOCK)
        return feature;
    const uint32_t spans = MJ_LAYOUT_K_BLOCK / layout->span,
                   span = column % MJ_LAYOUT_K_BLOCK / layout->span;
    return ((column / MJ_LAYOUT_K_BLOCK * 8 + feature / 4) * spans + span) * 4 + feature % 4;
}
