/* The elements whose weights come from a codebook, and how the packed layout stores them.
 *
 * A codebook is a list of vectors of 4 or 8 weights that are adjacent along K. Each weight of a
 * vector is one of at most 8 levels (ggml_tables.h has both lists). A weight's code is its vector's
 * index, under one more bit, the flag:
 *
 *     signed      the flag is the weight's own sign
 *     not signed  the weights of a vector share it, and it adds 4 to their places among the levels
 *
 * Every index has a vector, so damaged weights cannot read outside their codebook.
 *
 * A K block stores each index once, in the record of the one lane that looks it up. The lanes of a
 * quad then exchange what they found (see codebook.cuh). A lane's record is a stream of bits:
 *
 *     signs       if signed, a word for each half-strip, which has the signs of the lane's own
 * pairs lookups     the indices, by half-strip and K step, each with its flag if that is shared
 *
 * The record's whole words are stored as the planes of a code are. Any 16 bits that are left over
 * follow those planes, in order of lanes. */
#pragma once

#include "formats/ggml_tables.h"
#include "formats/layout.h"

/* Each is also a row of elements.h, whose bits are those of an index and its flag. */
// clang-format off
#define MJ_CODEBOOKS(ROW) \
    /*  name    vector  signed */ \
    ROW(iq1,    8,      false) \
    ROW(iq2xxs, 8,      true) \
    ROW(iq2xs,  8,      true) \
    ROW(iq2s,   8,      true) \
    ROW(iq3xxs, 4,      true) \
    ROW(iq3s,   4,      true)
// clang-format on

MJ_CONSTEXPR uint32_t mj_codebook_bytes(mj_codebook book)
{
    return (book.vector / 2) << book.index_bits;
}

/* How many vectors a lane looks up for a K block. */
MJ_CONSTEXPR uint32_t mj_lookups(mj_codebook book)
{
    return MJ_STRIP * MJ_LAYOUT_K_BLOCK / 32 / book.vector;
}

/* The bit of a lane's record at which a lookup starts. */
MJ_CONSTEXPR uint32_t mj_lookup_at(mj_codebook book, uint32_t lookup)
{
    return book.is_signed ? 64 + lookup * book.index_bits : lookup * (book.index_bits + 1);
}

/* The size of a lane's record, in units of 16 bits. */
MJ_CONSTEXPR uint32_t mj_record_halves(mj_codebook book)
{
    return (mj_lookup_at(book, mj_lookups(book)) + 15) / 16;
}

/* The byte offset, within a K block, of 16 bits of a lane's record. */
MJ_PORTABLE uint32_t mj_record_half_at(mj_codebook book, uint32_t lane, uint32_t half)
{
    const uint32_t words = mj_record_halves(book) / 2;
    return half / 2 < words ? mj_lane_word_at(words, lane, half / 2) + half % 2 * 2
                            : 128 * words + 2 * lane;
}

typedef struct mj_weight_place {
    uint32_t feature, column; /* within a K block of a strip */
} mj_weight_place;

/* The first weight of the vector that a lane looks up. Each pair of a quad covers 8 columns. With
 * vectors of 8, the quad's four lanes look up one pair each. With vectors of 4, each two lanes look
 * up the half of those columns that they hold, for two pairs each. */
MJ_PORTABLE mj_weight_place mj_lookup_position(mj_codebook book, uint32_t lane, uint32_t lookup)
{
    const uint32_t pair =
        book.vector == 8 ? 4 * lookup + lane % 4 : lookup / 2 * 4 + lane % 2 * 2 + lookup % 2;
    const mj_weight_place at = {mj_pair_feature(pair / MJ_LANE_PAIRS, lane, pair),
                                mj_pair_column(false, lane, pair % MJ_LANE_PAIRS, 0) &
                                    -book.vector};
    return at;
}

/* The signed codebooks of 8-weight vectors have only three levels, so a sign can join its weight's
 * nibble and choose among negated levels. That is quicker than setting the sign of each result. */
MJ_CONSTEXPR bool mj_signs_in_nibbles(mj_codebook book)
{
    return book.is_signed && book.vector == 8;
}

/* Where a half-strip's word of signs has that of a pair's first (half = 0) or second weight. One
 * shift of the word puts the signs of four pairs into their nibbles, or else those of two pairs at
 * the tops of its bytes. */
MJ_CONSTEXPR uint32_t mj_sign_bit(mj_codebook book, uint32_t pair, uint32_t half)
{
    return mj_signs_in_nibbles(book) ? pair % 4 * 8 + half * 4 + pair / 4
                                     : pair % 2 * 16 + half * 8 + 7 - pair / 2;
}
