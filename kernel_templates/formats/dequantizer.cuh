// A decoder turns a lane's share of a slice into exact, unscaled values. It provides:
//
//     BITS                            per code
//     pair<Pair>(words, index, zero)  pair `index` of the lane's 16, less a whole-number zero point
//
// Decoders of integers that fit the mantissa also have biased_pair(), which subtracts nothing.
// Those that serve 8-bit MMAs, from the narrow layout, also have:
//
//     quad<MMA>(words, index, zero)   four adjacent columns, for feature index % 2 of the slice
//     QUAD_FACTOR<MMA>                what the sums of such quads must be multiplied by
#pragma once

#include "formats/numbers.cuh"

// SPREAD is the layout's `is_spread`, which only E2M1 ever sets.
template <Type T, bool SPREAD = false> struct Dequantizer;

constexpr u32 EACH_BYTE = 0x01010101, BYTE_SIGNS = 0x80808080;

// A word has 4-bit codes of two features in turn, and two words have 8-bit ones.
template <int BITS> DEV u32 quad_codes(const u32 *words, int index)
{
    static_assert(BITS == 4 || BITS == 8, "the 8-bit layout holds only 4- and 8-bit codes");
    if constexpr (BITS == 4)
        return words[index / 2] >> index % 2 * 4 & 0x0f0f0f0f;
    else
        return __byte_perm(words[index / 2 * 2], words[index / 2 * 2 + 1],
                           index % 2 ? 0x7351 : 0x6240);
}
