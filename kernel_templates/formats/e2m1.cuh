// The dequantizer of E2M1, the 4-bit float of MXFP4 and NVFP4.
#pragma once

#include "formats/dequantizer.cuh"

// A code is shifted so that its exponent bits become the low bits of a wider float's exponent. That
// float then has the code's value, subnormals included, times a power of two that comes from the
// difference in exponent bias. One multiplication removes that power.
template <mj_code_bits CODE_BITS> struct Dequantizer<Type::e2m1, CODE_BITS> {
    static constexpr int BITS = 4;
    static constexpr bool IS_PARTED = CODE_BITS == MJ_BITS_PARTED;

    // Undoes mj_place_code(). In each half of the word, the sign goes to bit 15 and the magnitude
    // to bits 8 to 6, where bf16 needs them.
    static DEV u32 gather(u32 word, int field)
    {
        word = IS_PARTED ? mj_join_features(word) : word;
        if (CODE_BITS != MJ_BITS_SPREAD)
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

    // A quad whose bytes come from a table of the eight magnitudes, in which `prmt` looks up four
    // nibbles at a time. Unless the features are parted, every other nibble is of the lane's other
    // feature, and a quad takes two lookups.
    static DEV u32 look_up_quad(const u32 *words, int index, u32 low, u32 high)
    {
        const u32 word = words[index / 2], codes = word & 0x77777777;
        const u32 magnitudes =
            IS_PARTED ? prmt(low, high, half_for_prmt(codes, index % 2))
                      : prmt(prmt(low, high, codes), prmt(low, high, half_for_prmt(codes, 1)),
                             index % 2 ? 0x7531 : 0x6420);
        return lop3_and_or(BYTE_SIGNS, index % 2 ? word : word << 4, magnitudes);
    }

    template <Type MMA> static constexpr float QUAD_FACTOR = 0x1p6f;

    template <Type MMA> static DEV u32 quad(const u32 *words, int index, u32)
    {
        if constexpr (IS_PARTED)
            return look_up_quad(words, index, held_constant(0x0c080400), 0x1c181410);
        const u32 word = words[index / 2];
        return index % 2 ? lop3_and_or(0x1c1c1c1c, word >> 2, word & BYTE_SIGNS)
                         : lop3_and_or(0x1c1c1c1c, word << 2, word << 4 & BYTE_SIGNS);
    }

    static constexpr float F16_FACTOR = 0x1p14f;

    // The quad's bytes become the top bytes of f16s, whose low bytes are 0.
    static DEV u32 f16_of_quads(const u32 *words, int index, u32)
    {
        const u32 word = words[index / 4];
        if constexpr (!IS_PARTED) { // One select lines up the signs and the magnitudes.
            const u32 bytes = index % 2 ? lop3_select(BYTE_SIGNS, word, word >> 3)
                                        : lop3_select(BYTE_SIGNS, word << 4, word << 1);
            return (index / 2 % 2 ? bytes : bytes << 8) & 0x8e008e00;
        }
        const u32 bytes =
            look_up_quad(words, index / 4 * 2 + index % 2, held_constant(0x06040200), 0x0e0c0a08);
        return index / 2 % 2 ? bytes & 0xff00ff00 : prmt(bytes, 0, 0x2404);
    }

    // A quad as E5M2, times 2^shift. The magnitudes are all normal and finite for shifts from 0 to
    // E5M2_SHIFTS, and at that last one they need E5M2_FACTOR to have their values.
    static constexpr int E5M2_SHIFTS = 26;
    static constexpr float E5M2_FACTOR = 0x1p-13f;

    static DEV u32 e5m2_quad(const u32 *words, int index, u32 shift)
    {
        return look_up_quad(words, index, 0x0a080400 + shift * 0x04040400,
                            0x12100e0c + shift * 0x04040404);
    }
};
