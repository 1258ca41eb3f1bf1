// Short type names, the kernels' `Type`, and small helpers that every template uses.
#pragma once

#include "formats/elements.h"
#include "portable.h"

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using i64 = int64_t;
using u64 = uint64_t;

#define DEV __device__ __forceinline__
#define UNROLLED_FOR _Pragma("unroll") for

constexpr u32 ALL_LANES = ~0u;

// The rows of formats/elements.h. The library names a type in a kernel's #defines by its row's
// name.
#define ENUMERATOR(name, ...) name,
enum class Type { MJ_ELEMENTS(ENUMERATOR) };
#undef ENUMERATOR

template <Type T> struct TypeTraits;
#define TRAITS(name, id, kind, bits, order)                                                        \
    template <> struct TypeTraits<Type::name> {                                                    \
        static constexpr mj_kind KIND = MJ_KIND_##kind;                                            \
        static constexpr int BITS = (bits);                                                        \
    };
MJ_ELEMENTS(TRAITS)
#undef TRAITS

template <Type T> constexpr int BITS_OF = TypeTraits<T>::BITS;
template <Type T> constexpr int BYTES = (BITS_OF<T> + 7) / 8;

template <bool FIRST, class A, class B> struct Choose {
    using Result = A;
};
template <class A, class B> struct Choose<false, A, B> {
    using Result = B;
};
template <bool FIRST, class A, class B> using Either = typename Choose<FIRST, A, B>::Result;

// Passes a compile-time number to a generic lambda, like std::integral_constant.
template <int VALUE> struct Constant {
    static constexpr int value = VALUE;
};

template <class T> DEV constexpr T smaller(T a, T b)
{
    return a < b ? a : b;
}

template <class T> DEV constexpr T larger(T a, T b)
{
    return a > b ? a : b;
}

template <class T> DEV constexpr T clamp(T value, T low, T high)
{
    return smaller(larger(value, low), high);
}

DEV constexpr int ceil_div(u32 a, u32 b)
{
    return int((a + b - 1) / b);
}

DEV int lane_id()
{
    return int(threadIdx.x % 32);
}

// The shuffle tells the compiler that the value is uniform across the warp.
DEV int warp_id()
{
    return __shfl_sync(ALL_LANES, int(threadIdx.x / 32), 0);
}

// The sum of `value` over this lane and those below it.
template <class T> DEV T warp_prefix_sum(T value)
{
    UNROLLED_FOR (int distance = 1; distance < 32; distance *= 2) {
        const T below = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane_id() >= distance ? below : 0;
    }
    return value;
}

template <class T> DEV T warp_sum(T value)
{
    UNROLLED_FOR (int distance = 1; distance < 32; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// Calls body(index) for each of `count` CTAs' worth of work. Without CAPPED the grid has exactly
// `count` CTAs. With it the grid may be smaller, and each CTA loops over its share.
template <bool CAPPED, class Body> DEV void for_each_cta(u32 count, Body body)
{
    if constexpr (!CAPPED)
        return body(blockIdx.x);
    ROLLED_FOR (u32 cta = blockIdx.x; cta < count; cta += gridDim.x) {
        body(cta);
        __syncthreads(); // the next iteration reuses the smem
    }
}

// An array of 32-bit registers, aligned so that the compiler loads and stores it with the widest
// vector instructions that its size allows.
template <int COUNT> struct alignas(COUNT % 4 == 0 ? 16 : COUNT % 2 == 0 ? 8 : 4) Words {
    u32 at[COUNT];
};
template <> struct Words<0> {
};
