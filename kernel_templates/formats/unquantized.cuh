// The dequantizers of bf16 and f16 weights, which an MMA of the same type takes as they are.
#pragma once

#include "formats/dequantizer.cuh"

template <Type T> struct IdentityDequantizer {
    static constexpr int BITS = 16;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        static_assert(Pair::TYPE == T || T == Type::f16, "f16 lacks bf16's range");
        if constexpr (Pair::TYPE == T)
            return words[index];
        else // f16 to bf16 is the only dequantization that rounds
            return Pair::pack(F16::widen(words[index], 0), F16::widen(words[index], 1));
    }
};

template <> struct Dequantizer<Type::bf16> : IdentityDequantizer<Type::bf16> {
};
template <> struct Dequantizer<Type::f16> : IdentityDequantizer<Type::f16> {
};

// No MMA takes f32 weights, so only their width is needed.
template <> struct Dequantizer<Type::f32> {
    static constexpr int BITS = 32;
};
