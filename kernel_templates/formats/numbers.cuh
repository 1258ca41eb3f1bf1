// Arithmetic on pairs of 16-bit floats, and conversion between stored numbers and f32.
#pragma once

#include "ptx/pairs.cuh"

constexpr u32 SIGNS = 0x80008000; // also a pair of -0, which changes no sum

DEV constexpr u32 both_halves(u32 half)
{
    return half << 16 | half;
}

// Brings a word's lower (0) or upper half to the low 16 bits, which are all that `prmt` reads of
// its selector. `prmt` and shifts share the ALU pipe, whose rate limits these dequantizers. So the
// upper half comes from a dot product with (0, 1), which runs in the FMA pipe instead.
DEV u32 half_for_prmt(u32 word, int half)
{
    return half ? __dp2a_lo(word, 0x0100u, 0u) : word;
}

template <class Pair> DEV constexpr u32 power_of_two(int exponent)
{
    return both_halves(u32(exponent + Pair::BIAS) << Pair::MANTISSA);
}

template <class Pair> DEV u32 multiply(u32 a, u32 b)
{
    return Pair::fma(a, b, SIGNS);
}

template <class Pair> DEV u32 add(u32 a, u32 b)
{
    return Pair::fma(a, power_of_two<Pair>(0), b);
}

// Returns number `i` of the u4, odd4 or i6 scales in `words`, times their f16 super-scale. ORing a
// code into the mantissa of a power of two adds it to that power. One FMA then removes the power
// and multiplies, exactly.
template <Type T> DEV float times_super(const u32 *words, int i, float super)
{
    if constexpr (T == Type::i6) {
        const u32 biased = __byte_perm(words[i / 4], 0x47000000, 0x7404 + i % 4 * 16);
        return __fmaf_rn(__uint_as_float(biased), super, -(0x1p15f + 32) * super);
    } else {
        // An odd4 has a 1 below its nibble. The choice of the power spares most nibbles a shift.
        constexpr int ODD = T == Type::odd4;
        const u32 word = i / 4 % 2 ? words[i / 8] >> (16 - ODD) : words[i / 8] << ODD;
        const int at = i % 4 * 4;
        const u32 power = u32(127 + 23 - at) << 23;
        const u32 biased = lop3_and_or(15 << (at + ODD), word, power | ODD << at);
        return __fmaf_rn(__uint_as_float(biased), super, -__uint_as_float(power) * super);
    }
}

// Returns number `i` of the densely packed numbers in `words`, as an f32.
template <Type T> DEV float widen(const u32 *words, int i)
{
    if constexpr (T == Type::f32) {
        return __uint_as_float(words[i]);
    } else if constexpr (T == Type::bf16 || T == Type::f16) {
        return Either<T == Type::bf16, Bf16, F16>::widen(words[i / 2], i % 2);
    } else if constexpr (T == Type::e4m3) {
        return F16::widen(cvt_f16x2_e4m3x2(words[i / 4], i / 2 % 2), i % 2);
    } else if constexpr (T == Type::e2m1) {
        const u32 code = words[i / 8] >> i % 8 * 4;
        return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126f;
    } else if constexpr (T == Type::e8m0) {
        return Bf16::widen(e8m0_pair(words[i / 4], i / 2 % 2), i % 2);
    } else {
        // Type::none gets here only from code that never runs.
        static_assert(T == Type::u8 || T == Type::i8 || T == Type::none, "widen() lacks this type");
        // ORing a byte into the f32 2^23 adds the byte to it, so a subtraction replaces the slower
        // integer-to-float instruction.
        constexpr u32 SIGN = T == Type::i8 ? 0x80 : 0;
        const u32 biased =
            __byte_perm(words[i / 4] ^ SIGN * 0x01010101, 0x4b000000, 0x7440 + i % 4);
        return __uint_as_float(biased) - (0x1p23f + SIGN);
    }
}

// An unsigned integer of T's size.
template <Type T> using Stored = Either<BYTES<T> == 4, u32, Either<BYTES<T> == 2, u16, u8>>;

template <Type T> DEV float load_number(const char *from)
{
    const u32 word = *reinterpret_cast<const Stored<T> *>(from);
    return widen<T>(&word, 0);
}

template <Type T> using PairOf = Either<T == Type::f16, F16, Bf16>;

// Rounds numbers to bf16 or f16, or leaves them f32.
template <Type T, int COUNT> DEV Words<COUNT * BYTES<T> / 4> narrow(const float (&values)[COUNT])
{
    Words<COUNT * BYTES<T> / 4> words;
    UNROLLED_FOR (int i = 0; i < COUNT * BYTES<T> / 4; i++)
        words.at[i] = T == Type::f32
                          ? __float_as_uint(values[i])
                          : PairOf<T>::pack(values[2 * i % COUNT], values[(2 * i + 1) % COUNT]);
    return words;
}
