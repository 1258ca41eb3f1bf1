// Unsigned codes of 1 to 8 bits, less a zero point.
#pragma once

#include "formats/dequantizer.cuh"

// A code in the mantissa of 2^MANTISSA reads as that power plus the code, so one subtraction
// removes the power and the zero point. Scaling before it would round.
template <Type T, bool SPREAD> struct Dequantizer {
    static_assert(TypeTraits<T>::KIND == MJ_KIND_CODE,
                  "an element that is not an integer code needs a specialization of Dequantizer");
    static constexpr int BITS = BITS_OF<T>;
    static constexpr int LOW = TypeTraits<T>::LOW_PLANE, HIGH = TypeTraits<T>::HIGH_PLANE;

    template <class Pair> static constexpr u32 POWER = power_of_two<Pair>(Pair::MANTISSA);

    // Moves a pair's field of one plane to bit TO of each half.
    template <int WIDTH, int TO> static DEV u32 field(const u32 *plane, int index)
    {
        const int from = index * WIDTH % 16;
        const u32 word = plane[index * WIDTH / 16];
        return from >= TO ? word >> (from - TO) : word << (TO - from);
    }

    // 2^MANTISSA plus each code.
    template <class Pair> static DEV u32 biased_pair(const u32 *words, int index)
    {
        const u32 biased =
            lop3_and_or(both_halves((1 << LOW) - 1), field<LOW, 0>(words, index), POWER<Pair>);
        if constexpr (HIGH > 0)
            return lop3_and_or(both_halves(((1 << HIGH) - 1) << LOW),
                               field<HIGH, LOW>(words + LOW, index), biased);
        else
            return biased;
    }

    // Fields that lie in the mantissa together share one shift. The product brings each down.
    template <class Pair> static DEV u32 short_pair(const u32 *words, int index, u32 zero)
    {
        const int from = index * BITS % 16, at = from % (Pair::MANTISSA / BITS * BITS);
        const u32 biased = lop3_and_or(both_halves((1 << BITS) - 1) << at,
                                       words[index * BITS / 16] >> (from - at), POWER<Pair>);
        return Pair::fma(biased, power_of_two<Pair>(-at),
                         (SIGNS | power_of_two<Pair>(Pair::MANTISSA - at)) +
                             both_halves(1 << at) * zero);
    }

    // bf16's mantissa is a bit short for two 4-bit fields. But its subnormals and the numbers just
    // above them count in steps of 2^-133, so the upper field reads as 2^-129 times its code, and
    // the largest power of two brings that to a quarter.
    static DEV u32 quarter_pair(const u32 *words, int index, u32 zero)
    {
        const u32 less = Bf16::fma(POWER<Bf16> + both_halves(1) * zero,
                                   SIGNS | power_of_two<Bf16>(-2), power_of_two<Bf16>(5));
        return Bf16::fma(field<4, 4>(words, index) & 0x00f000f0, power_of_two<Bf16>(127), less);
    }

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32 zero)
    {
        if constexpr (BITS <= 4 && HIGH == 0) {
            return short_pair<Pair>(words, index, zero);
        } else if constexpr (BITS <= Pair::MANTISSA) {
            return add<Pair>(biased_pair<Pair>(words, index),
                             (SIGNS | POWER<Pair>)+both_halves(1) * zero);
        } else {
            static_assert(BITS == 8 && HIGH == 0, "only 8-bit codes overflow a mantissa");
            const u32 low = field<LOW, 0>(words, index);
            // bf16 has room for 7 bits. The eighth picks what to subtract: 128 if set, else 256.
            const u32 biased = lop3_and_or(0x007f007f, low, POWER<Pair>);
            const u32 centered = add<Pair>(biased, (~low & 0x00800080) | SIGNS | POWER<Pair>);
            return add<Pair>(centered, Pair::pack(128 - float(zero), 128 - float(zero)));
        }
    }

    template <Type MMA> static constexpr float QUAD_FACTOR = MMA == Type::e4m3 ? 0x1p9f : 1;

    // E4M3's first 16 codes count in steps of 2^-9, so a sign and a magnitude are all it takes.
    // The biases keep one byte from borrowing of the next.
    template <Type MMA> static DEV u32 quad(const u32 *words, int index, u32 zero)
    {
        const u32 codes = quad_codes<BITS>(words, index);
        if constexpr (MMA == Type::e4m3)
            return lop3_and_or(BYTE_SIGNS, (0x7f + zero) * EACH_BYTE - codes,
                               vabsdiff4(codes, zero * EACH_BYTE));
        else
            return (codes + (0x80 - zero) * EACH_BYTE) ^ BYTE_SIGNS;
    }
};
