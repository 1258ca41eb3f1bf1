// bf16 and f16 weights, which an MMA of the same type takes as they are.
#pragma once

#include "formats/dequantizer.cuh"

template <Type T> struct UnquantizedDecoder {
    static constexpr int BITS = 16;

    template <class Pair> static DEV u32 pair(const u32 *words, int index, u32)
    {
        static_assert(Pair::TYPE == T || T == Type::f16, "f16 lacks bf16's range");
        if constexpr (Pair::TYPE == T)
            return words[index];
        else // the one decoding that rounds, as scaling a fragment would
            return Pair::pack(F16::widen(words[index], 0), F16::widen(words[index], 1));
    }
};

template <> struct Decoder<Type::bf16> : UnquantizedDecoder<Type::bf16> {
};
template <> struct Decoder<Type::f16> : UnquantizedDecoder<Type::f16> {
};

// No MMA takes f32 weights, so nothing decodes them.
template <> struct Decoder<Type::f32> {
    static constexpr int BITS = 32;
};
