// The dequantizers of the elements whose code picks one of a few fixed levels.
#pragma once

#include "formats/ggml_tables.h"
#include "formats/integer.cuh"

// A code of 1 clears the sign bit of -1.
template <> struct Dequantizer<Type::binary> {
    static constexpr int BITS = 1;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        return lop3_and_xor(SIGNS, words[0] << (15 - index), SIGNS | power_of_two<Pair>(0));
    }
};

template <> struct Dequantizer<Type::ternary> {
    static constexpr int BITS = 2;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        return Dequantizer<Type::int2>::pair<Pair>(words, index, 1);
    }
};

// The 16 levels of IQ4_NL, which are integers. The first 8 are negative and the others positive.
template <> struct Dequantizer<Type::iq4> {
    static constexpr int BITS = 4;

    // bf16's mantissa is too short to take a byte as f16's does. But its subnormals, and the
    // numbers just above them, count in steps of 2^-133, and multiplying by 2^127 leaves 2^-6.
    template <class Pair> static constexpr float PAIR_FACTOR = Pair::TYPE == Type::bf16 ? 64 : 1;

    static DEV constexpr u32 magnitudes(int first)
    {
        constexpr int LEVELS[] = {MJ_LEVELS_iq4};
        u32 bytes = 0;
        for (int i = 0; i < 4; i++)
            bytes |= u32(larger(LEVELS[first + i], -LEVELS[first + i])) << 8 * i;
        return bytes;
    }

    // The magnitudes of four codes, from the 8 levels that start at FIRST. For a nibble of 8 or
    // more `prmt` repeats a byte's top bit instead of copying the byte, which gives 0 here.
    template <int FIRST> static DEV u32 pick(u32 nibbles)
    {
        constexpr u32 LOWER = magnitudes(FIRST), UPPER = magnitudes(FIRST + 4);
        return prmt(held_constant(LOWER), UPPER, nibbles);
    }

    // The codes are in the adjacent order, so each half of a word has two pairs.
    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        const u32 word = words[index / 4];
        const u32 biased = BYTE_SIGNS + pick<8>(half_for_prmt(word ^ 0x88888888, index % 4 / 2)) -
                           pick<0>(half_for_prmt(word, index % 4 / 2));
        constexpr bool IS_BF16 = Pair::TYPE == Type::bf16;
        const u32 two = __byte_perm(biased, IS_BF16 ? 0 : power_of_two<F16>(F16::MANTISSA),
                                    index % 2 ? 0x5352 : 0x5150);
        if constexpr (IS_BF16)
            return Pair::fma(two, power_of_two<Pair>(127), SIGNS | power_of_two<Pair>(1));
        else
            return add<Pair>(two, (SIGNS | power_of_two<Pair>(Pair::MANTISSA)) + both_halves(128));
    }
};
