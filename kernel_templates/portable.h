/* Types and macros for the headers that are compiled twice: as C in the library, and as C++ in
 * NVRTC, where no system header is available. */
#pragma once

#ifdef __cplusplus
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
#define MJ_PORTABLE __device__ __forceinline__
#define MJ_CONSTEXPR MJ_PORTABLE constexpr
#define MJ_STATIC_ASSERT static_assert
#define ROLLED_FOR _Pragma("unroll 1") for
#define HOST_UNROLLED_FOR ROLLED_FOR
#else
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#define MJ_PORTABLE static inline __attribute__((always_inline))
#define MJ_CONSTEXPR MJ_PORTABLE
#define MJ_STATIC_ASSERT _Static_assert
#define ROLLED_FOR for
#define HOST_UNROLLED_FOR _Pragma("GCC unroll 16") for
#endif

MJ_PORTABLE uint32_t mj_float_bits(float value)
{
    const union {
        float value;
        uint32_t bits;
    } both = {value};
    return both.bits;
}

MJ_PORTABLE float mj_bits_float(uint32_t bits)
{
    const union {
        uint32_t bits;
        float value;
    } both = {bits};
    return both.value;
}

/* An f16's fields, moved into an f32, have the right value but for the exponents' biases, which
 * differ by 112. That holds for subnormals too. */
MJ_PORTABLE float mj_f16_float(uint32_t half)
{
    const uint32_t sign = (half & 0x8000) << 16, magnitude = (half & 0x7fff) << 13;
    if ((half & 0x7c00) == 0x7c00)
        return mj_bits_float(sign | magnitude | 0x7f800000);
    return mj_bits_float(sign | magnitude) * 0x1p112f;
}
