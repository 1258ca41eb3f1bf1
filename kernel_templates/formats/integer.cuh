// The dequantizer of every integer width in elements.h: an unsigned code minus its zero point.
#pragma once

#include "formats/dequantizer.cuh"

// Returns the codes at bit `at` of a word's halves, minus their zero point. They must lie within
// the mantissa. Left there they are 2^at times too large, which the FMA corrects while it
// subtracts.
template <class Pair, int BITS> DEV u32 pair_in_place(u32 word, int at, u32 zero)
{
    const u32 biased =
        lop3_and_or(both_halves((1 << BITS) - 1) << at, word, power_of_two<Pair>(Pair::MANTISSA));
    return Pair::fma(biased, power_of_two<Pair>(-at),
                     (SIGNS | power_of_two<Pair>(Pair::MANTISSA - at)) +
                         both_halves(1 << at) * zero);
}

// No conversion instruction is needed. The last mantissa bit of the float 2^MANTISSA is worth 1, so
// ORing a code into that float gives 2^MANTISSA plus the code. One subtraction then removes both
// the power and the zero point, exactly. The caller scales afterwards, since scaling first would
// round.
template <Type T, mj_code_bits> struct Dequantizer {
    static_assert(TypeTraits<T>::KIND == MJ_KIND_CODE,
                  "an element that is not an integer code needs a specialization of Dequantizer");
    static constexpr int BITS = BITS_OF<T>;

    template <class Pair> static constexpr u32 POWER = power_of_two<Pair>(Pair::MANTISSA);

    // Shifts the word that holds pair `index` of a plane, so that the pair's two fields start at
    // bit TO of its halves. The caller masks off the other bits.
    template <int WIDTH, int TO> static DEV u32 field(const u32 *plane, int index)
    {
        const int from = index * WIDTH % 16;
        const u32 word = plane[index * WIDTH / 16];
        return from >= TO ? word >> (from - TO) : word << (TO - from);
    }

    // ORs the pair's planes into `bits`, from the one that starts at bit FIRST of a code.
    template <int FIRST> static DEV u32 join_planes(const u32 *words, int index, u32 bits)
    {
        if constexpr (FIRST == BITS) {
            return bits;
        } else {
            constexpr int WIDTH = mj_plane_bits(BITS - FIRST);
            return join_planes<FIRST + WIDTH>(words, index,
                                              lop3_and_or(both_halves(((1 << WIDTH) - 1) << FIRST),
                                                          field<WIDTH, FIRST>(words + FIRST, index),
                                                          bits));
        }
    }

    // Returns 2^MANTISSA plus each of the pair's codes.
    template <class Pair> static DEV u32 biased_pair(const u32 *words, int index)
    {
        return join_planes<0>(words, index, POWER<Pair>);
    }

    // For codes of up to 4 bits in one plane. Neighbouring fields that fit the mantissa together
    // share one shift of their word.
    template <class Pair> static DEV u32 short_pair(const u32 *words, int index, u32 zero)
    {
        const int from = index * BITS % 16, at = from % (Pair::MANTISSA / BITS * BITS);
        return pair_in_place<Pair, BITS>(words[index * BITS / 16] >> (from - at), at, zero);
    }

    // The members below make bf16 from int4 without shifting a byte's upper field down, which
    // short_pair() must do because bf16's mantissa has only 7 bits. They use a field's bare bits as
    // a bf16. Its subnormals, and the numbers just above them, count in steps of 2^-133. So a field
    // reads as 2^-133 times its code in the lower half of a byte, where a lane's even feature lies,
    // and as 2^-129 times it in the upper. Multiplying by 2^127, the largest power that bf16 has,
    // leaves a 64th or a quarter of the code, and the epilogue makes up that shortfall.
    static constexpr int BARE_POWER = 127;

    static DEV constexpr int shortfall(int odd) { return odd ? 2 : 6; } // as a power of two

    static DEV u32 bare_pair(const u32 *words, int index)
    {
        return words[index / 4] >> index % 4 / 2 * 8 & (index % 2 ? 0x00f000f0 : 0x000f000f);
    }

    // The zero point 8, as bare bits, times a feature's multiplier.
    static DEV u32 bare_addend(u32 multipliers, int odd)
    {
        return splat(multiply<Bf16>(multipliers, SIGNS | 0x00800008), odd);
    }

    static DEV u32 small_pair(const u32 *words, int index, u32 zero)
    {
        const int by = shortfall(index % 2);
        const u32 less = Bf16::fma(POWER<Bf16> + both_halves(1) * zero,
                                   SIGNS | power_of_two<Bf16>(-by), power_of_two<Bf16>(7 - by));
        return Bf16::fma(bare_pair(words, index), power_of_two<Bf16>(BARE_POWER), less);
    }

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32 zero)
    {
        if constexpr (BITS <= 4) {
            return short_pair<Pair>(words, index, zero);
        } else if constexpr (BITS <= Pair::MANTISSA) {
            return add<Pair>(biased_pair<Pair>(words, index),
                             (SIGNS | POWER<Pair>)+both_halves(1) * zero);
        } else {
            static_assert(BITS == 8, "only 8-bit codes overflow a mantissa");
            const u32 low = field<BITS, 0>(words, index);
            // bf16's mantissa holds only the low 7 bits. The eighth picks what to subtract, 128 if
            // it is set and 256 if not, which gives the code minus 128.
            const u32 biased = lop3_and_or(0x007f007f, low, POWER<Pair>);
            const u32 centered = add<Pair>(biased, (~low & 0x00800080) | SIGNS | POWER<Pair>);
            return add<Pair>(centered, Pair::pack(128 - float(zero), 128 - float(zero)));
        }
    }

    static constexpr float F16_FACTOR = 1;

    static DEV u32 f16_of_quads(const u32 *words, int index, u32 zero)
    {
        return pair<F16>(words, index, zero);
    }

    template <Type MMA> static constexpr float QUAD_FACTOR = MMA == Type::e4m3 ? 0x1p9f : 1;

    // E4M3's first 16 codes count in steps of 2^-9, so the sign and magnitude of a 4-bit code minus
    // its zero point are already an E4M3. Four bytes are subtracted as one word, and the added 0x7f
    // or 0x80 keeps each byte from borrowing from its neighbour.
    template <Type MMA> static DEV u32 quad(const u32 *words, int index, u32 zero)
    {
        const u32 codes = quad_codes<BITS>(words, index);
        if constexpr (MMA == Type::e4m3)
            return lop3_and_or(BYTE_SIGNS, (0x7f + zero) * EACH_BYTE - codes,
                               vabsdiff4(codes, zero * EACH_BYTE));
        else
            return (codes + (0x80 - zero) * EACH_BYTE) ^ BYTE_SIGNS;
    }

    // The E4M3 quad of 4-bit codes whose zero point is 8. A code's top bit then is the inverse of
    // its sign, which saves a subtraction.
    static DEV u32 symmetric_quad(const u32 *words, int index)
    {
        return lop3_and_not_or(BYTE_SIGNS, words[index / 2] << (index % 2 ? 0 : 4),
                               vabsdiff4(quad_codes<BITS>(words, index), 8 * EACH_BYTE));
    }
};

// Two planes would take two shifts and two masks for each pair, which is too slow for so few bytes.
// So 3-bit codes lie in nibbles (see layout.h), and then cost little more than 4-bit ones.
template <> struct Dequantizer<Type::int3> {
    static constexpr int BITS = 3;

    // The word whose nibbles hold four pairs. Their top bits are junk.
    static DEV u32 nibbles(const u32 *words, int word)
    {
        return word < 3 ? words[word]
                        : lop3_select(0x11111111, words[0] >> 3,
                                      lop3_select(0x22222222, words[1] >> 2, words[2] >> 1));
    }

    template <class Pair> static DEV u32 biased_pair(const u32 *words, int index)
    {
        return lop3_and_or(both_halves(7), nibbles(words, index / 4) >> index % 4 * 4,
                           power_of_two<Pair>(Pair::MANTISSA));
    }

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32 zero)
    {
        return pair_in_place<Pair, BITS>(nibbles(words, index / 4) >> index % 4 / 2 * 8,
                                         index % 2 * 4, zero);
    }
};
