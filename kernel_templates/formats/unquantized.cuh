// The dequantizers of unquantized weights. An MMA takes those of its own type as they are.
#pragma once

#include "formats/dequantizer.cuh"

template <Type T> struct IdentityDequantizer {
    static constexpr int BITS = 16;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        static_assert(Pair::TYPE == T || T == Type::f16, "f16 lacks bf16's range");
        if constexpr (Pair::TYPE == T)
            return words[index];
        else // this rounds, as only the dequantizer of f32 also does
            return Pair::pack(F16::widen(words[index], 0), F16::widen(words[index], 1));
    }
};

template <> struct Dequantizer<Type::bf16> : IdentityDequantizer<Type::bf16> {
};
template <> struct Dequantizer<Type::f16> : IdentityDequantizer<Type::f16> {
};

// No MMA takes f32 weights, so they are rounded, which only bf16 activations can afford.
template <> struct Dequantizer<Type::f32> {
    static constexpr int BITS = 32;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        return Pair::pack(widen<Type::f32>(words, 2 * index),
                          widen<Type::f32>(words, 2 * index + 1));
    }
};
