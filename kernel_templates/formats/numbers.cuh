// Arithmetic on pairs, and reading stored numbers as floats.
#pragma once

#include "ptx/pairs.cuh"

constexpr u32 SIGNS = 0x80008000; // also a pair of -0, which adds nothing

DEV constexpr u32 both_halves(u32 half)
{
    return half << 16 | half;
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

// Number `i` of those that `words` holds.
template <Type T> DEV float widen(const u32 *words, int i)
{
    if constexpr (T == Type::f32) {
        return __uint_as_float(words[i]);
    } else if constexpr (BYTES<T> == 2) {
        return Either<T == Type::bf16, Bf16, F16>::widen(words[i / 2], i % 2);
    } else if constexpr (T == Type::e4m3) {
        return F16::widen(e4m3_pair(words[i / 4], i / 2 % 2), i % 2);
    } else if constexpr (T == Type::e8m0) {
        // Code 0 is the subnormal 2^-127. Code 255 lands on infinity, which the fma turns into NaN.
        const u32 code = __byte_perm(words[i / 4], 0, 0x4440 + i % 4);
        const float power = __uint_as_float(larger(code << 23, 1u << 22));
        return __fmaf_rn(power, 0, power);
    } else {
        // Under the exponent of 2^23 a byte counts in ones, which spares a slow conversion.
        constexpr u32 SIGN = T == Type::i8 ? 0x80 : 0;
        const u32 biased =
            __byte_perm(words[i / 4] ^ SIGN * 0x01010101, 0x4b000000, 0x7440 + i % 4);
        return __uint_as_float(biased) - (0x1p23f + SIGN);
    }
}

template <Type T> DEV float load_number(const char *from)
{
    using Bits = Either<BYTES<T> == 4, u32, u16>;
    const u32 word = *reinterpret_cast<const Bits *>(from);
    return widen<T>(&word, 0);
}
