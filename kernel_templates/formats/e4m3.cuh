// The 8-bit floats of FP8 and MXFP8.
#pragma once

#include "formats/dequantizer.cuh"

template <> struct Dequantizer<Type::e4m3> {
    static constexpr int BITS = 8;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        if constexpr (Pair::TYPE == Type::f16) {
            return cvt_f16x2_e4m3x2(__byte_perm(words[index / 2], 0, 0x3120), index % 2);
        } else {
            // The code's bits go to the low end of bf16's exponent, and a product fixes the bias.
            const u32 top = index % 2 ? words[index / 2] : words[index / 2] << 8;
            const u32 value = multiply<Pair>(lop3_and_or(0x07f007f0, top >> 4, top & SIGNS),
                                             power_of_two<Pair>(Pair::BIAS - 7));
            // Read as a bf16 with its low byte set, only a NaN code is not finite.
            return Pair::fma(top | 0x00ff00ff, 0, value);
        }
    }

    template <Type MMA> static constexpr float QUAD_FACTOR = 1;

    template <Type MMA> static DEV u32 quad(const u32 *words, int index, u32)
    {
        return quad_codes<BITS>(words, index);
    }
};
