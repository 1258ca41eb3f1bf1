// The interface of a dequantizer, which turns one lane's codes of a half-strip into the values of
// an MMA's A operand. The values are exact and not yet scaled. `words` holds the codes in the order
// of layout.h, and `zero` is an integer zero point, which float elements ignore.
//
//     BITS                            the bits of one code
//     pair<Pair>(words, index, zero)  the lane's pair `index`, of 16, as two bf16 or two f16
//
// Integers that fit the mantissa also have biased_pair(), which leaves the subtraction to the
// caller. A dequantizer that serves 8-bit MMAs, from their packed layouts, also has:
//
//     quad<MMA>(words, index, zero)   four adjacent columns of one feature, as bytes of type MMA;
//                                     index % 2 says which of the lane's two features it is
//     QUAD_FACTOR<MMA>                the power of two by which those bytes are too small, and by
//                                     which the epilogue therefore multiplies the accumulator
//
// Those of int4 and E2M1 can also make f16 from that layout, for cards that have no FP8 MMA:
//
//     f16_of_quads(words, index, zero)  a pair of one feature, as for pair(): columns 0 and 2 of a
//                                       quad, or with index / 2 odd, columns 1 and 3
//     F16_FACTOR                        the power of two by which that pair is too small
//
// And they let folding_scaler.cuh make a bf16 pair with one FMA:
//
//     bare_pair(words, index)         the codes' bits alone, which 2^BARE_POWER must multiply
//     bare_addend(multipliers, odd)   what to add to that product, for one of a lane's two features
//
// One whose pairs are too small by a power of two states that power as PAIR_FACTOR<Pair>. One with
// a codebook makes a whole fragment() at a time, and has no pair().
//
// integer.cuh has the primary template, which serves the integer widths. Each other element
// specializes it.
#pragma once

#include "formats/layout.h"
#include "formats/numbers.cuh"

template <Type T, mj_code_bits = MJ_BITS_WHOLE> struct Dequantizer;

template <class Element, class Pair, class = void> constexpr float PAIR_FACTOR_OF = 1;
template <class Element, class Pair>
constexpr float PAIR_FACTOR_OF<Element, Pair, decltype(void(Element::template PAIR_FACTOR<Pair>))> =
    Element::template PAIR_FACTOR<Pair>;

constexpr u32 EACH_BYTE = 0x01010101, BYTE_SIGNS = 0x80808080;

// Picks the four codes of a quad, one to a byte. The lane's two features alternate: by nibble
// within a word for 4-bit codes, and by byte within two words for 8-bit codes.
template <int BITS> DEV u32 quad_codes(const u32 *words, int index)
{
    static_assert(BITS == 4 || BITS == 8, "the 8-bit layout holds only 4- and 8-bit codes");
    if constexpr (BITS == 4)
        return words[index / 2] >> index % 2 * 4 & 0x0f0f0f0f;
    else
        return __byte_perm(words[index / 2 * 2], words[index / 2 * 2 + 1],
                           index % 2 ? 0x7351 : 0x6240);
}
