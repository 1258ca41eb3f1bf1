// A decoder turns a lane's share of a slice into exact, unscaled values. It provides:
//
//     BITS                            per code
//     zero_term<Pair>(zero)           what pair() needs to subtract that whole-number zero point
//     pair<Pair>(words, index, term)  pair `index` of the lane's 16
//
// Decoders of integers that fit the mantissa also have biased_pair(), which subtracts nothing.
#pragma once

#include "formats/numbers.cuh"

template <Type ELEMENT> struct Decoder;

// For decoders of floats, which have no zero points.
struct NoZeroPoint {
    template <class Pair> static DEV u32 zero_term(u32) { return 0; }
};
