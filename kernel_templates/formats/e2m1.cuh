// The dequantizer of E2M1, the 4-bit float of MXFP4 and NVFP4.
#pragma once

#include "formats/dequantizer.cuh"

// A code is shifted so that its exponent bits become the low bits of a wider float's exponent. That
// float then has the code's value, subnormals included, times a power of two that comes from the
// difference in exponent bias. One multiplication removes that power.
template <bool SPREAD> struct Dequantizer<Type::e2m1, SPREAD> {
    static constexpr int BITS = 4;

    // Undoes mj_place_code(). In each half of the word, the sign goes to bit 15 and the magnitude
    // to bits 8 to 6, where bf16 needs them.
    static DEV u32 gather(u32 word, int field)
    {
        if (!SPREAD)
            return lop3_and_or(0x01c001c0,
                               field < 2 ? word << (6 - 4 * field) : word >> (4 * field - 6),
                               word << (12 - 4 * field) & SIGNS);
        if (field < 3)
            return word << 3 * field & 0x81c081c0;
        // The product adds three shifted copies of the bits, which don't overlap or carry.
        return (word >> 10 & 0x001b001b) * (1 << 2 | 1 << 7 | 1 << 12) & 0x81c081c0;
    }

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        u32 bits = gather(words[index / 4], index % 4);
        if constexpr (Pair::TYPE == Type::f16)
            bits = lop3_and_or(0x0e000e00, bits << 3, bits & SIGNS);
        return multiply<Pair>(bits, power_of_two<Pair>(Pair::BIAS - 1));
    }

    static constexpr int BARE_POWER = Bf16::BIAS - 1;

    static DEV u32 bare_pair(const u32 *words, int index)
    {
        return gather(words[index / 4], index % 4);
    }

    static DEV u32 bare_addend(u32, int) { return SIGNS; }

    template <Type MMA> static constexpr float QUAD_FACTOR = 0x1p6f;

    template <Type MMA> static DEV u32 quad(const u32 *words, int index, u32)
    {
        const u32 word = words[index / 2];
        return index % 2 ? lop3_and_or(0x1c1c1c1c, word >> 2, word & BYTE_SIGNS)
                         : lop3_and_or(0x1c1c1c1c, word << 2, word << 4 & BYTE_SIGNS);
    }

    // A quad as E5M2, times 2^shift. The magnitudes are all normal and finite for shifts from 0 to
    // E5M2_SHIFTS, and at that last one they need E5M2_FACTOR to have their values.
    static constexpr int E5M2_SHIFTS = 26;
    static constexpr float E5M2_FACTOR = 0x1p-13f;

    // `prmt` looks four nibbles up in a table of the eight magnitudes. Every other nibble is of the
    // lane's other feature, so a quad takes two lookups.
    static DEV u32 e5m2_quad(const u32 *words, int index, u32 shift)
    {
        const u32 low = 0x0a080400 + shift * 0x04040400, high = 0x12100e0c + shift * 0x04040404;
        const u32 word = words[index / 2], codes = word & 0x77777777;
        const u32 magnitudes =
            prmt(prmt(low, high, codes), prmt(low, high, half_for_prmt(codes, 1)),
                 index % 2 ? 0x7531 : 0x6420);
        return lop3_and_or(BYTE_SIGNS, index % 2 ? word : word << 4, magnitudes);
    }
};
