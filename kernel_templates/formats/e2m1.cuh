// The 4-bit floats of MXFP4 and NVFP4.
#pragma once

#include "formats/dequantizer.cuh"

// With its bits at the low end of a wider float's exponent, a small float keeps its value but for
// the difference in bias, subnormals included.
template <bool SPREAD> struct Dequantizer<Type::e2m1, SPREAD> {
    static constexpr int BITS = 4;

    // Undoes mj_place_code(): the sign goes to bit 15, the magnitude to bits 8 to 6.
    static DEV u32 gather(u32 word, int field)
    {
        if (!SPREAD)
            return lop3_and_or(0x01c001c0,
                               field < 2 ? word << (6 - 4 * field) : word >> (4 * field - 6),
                               word << (12 - 4 * field) & SIGNS);
        if (field < 3)
            return word << 3 * field & 0x81c081c0;
        return (word >> 10 & 0x001b001b) * (1 << 2 | 1 << 7 | 1 << 12) & 0x81c081c0; // no carries
    }

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        u32 bits = gather(words[index / 4], index % 4);
        if constexpr (Pair::TYPE == Type::f16)
            bits = lop3_and_or(0x0e000e00, bits << 3, bits & SIGNS);
        return multiply<Pair>(bits, power_of_two<Pair>(Pair::BIAS - 1));
    }

    template <Type MMA> static constexpr float QUAD_FACTOR = 0x1p6f;

    template <Type MMA> static DEV u32 quad(const u32 *words, int index, u32)
    {
        const u32 word = words[index / 2];
        return index % 2 ? lop3_and_or(0x1c1c1c1c, word >> 2, word & BYTE_SIGNS)
                         : lop3_and_or(0x1c1c1c1c, word << 2, word << 4 & BYTE_SIGNS);
    }
};
