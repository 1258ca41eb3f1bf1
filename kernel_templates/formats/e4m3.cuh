// The dequantizer of E4M3, the 8-bit float of FP8 and MXFP8.
#pragma once

#include "formats/dequantizer.cuh"

template <> struct Dequantizer<Type::e4m3> {
    static constexpr int BITS = 8;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        if constexpr (Pair::TYPE == Type::f16) {
            return cvt_f16x2_e4m3x2(__byte_perm(words[index / 2], 0, 0x3120), index % 2);
        } else {
            // The code's exponent becomes the low bits of a bf16's, and a multiplication makes up
            // for the difference in bias.
            const u32 top = index % 2 ? words[index / 2] : words[index / 2] << 8;
            const u32 value = multiply<Pair>(lop3_and_or(0x07f007f0, top >> 4, top & SIGNS),
                                             power_of_two<Pair>(Pair::BIAS - 7));
            // That turns a NaN code into a number. As the top byte of a bf16 whose low byte is all
            // ones, only a NaN code is a NaN, so adding that bf16 times 0 restores just the NaNs.
            return Pair::fma(top | 0x00ff00ff, 0, value);
        }
    }

    template <Type MMA> static constexpr float QUAD_FACTOR = 1;

    template <Type MMA> static DEV u32 quad(const u32 *words, int index, u32)
    {
        return quad_codes<BITS>(words, index);
    }
};
