// Arithmetic in registers: on pairs of 16-bit floats, on bytes and bit fields, and the conversions
// to and from 8-bit floats. Cards that lack an instruction get an emulation.
#pragma once

#include "base.cuh"

// (mask & value) | bits, in one instruction.
DEV u32 lop3_and_or(u32 mask, u32 value, u32 bits)
{
    u32 out;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(out) : "r"(value), "r"(mask), "r"(bits));
    return out;
}

// (mask & ~value) | bits, in one instruction.
DEV u32 lop3_and_not_or(u32 mask, u32 value, u32 bits)
{
    u32 out;
    asm("lop3.b32 %0, %1, %2, %3, 0xae;" : "=r"(out) : "r"(value), "r"(mask), "r"(bits));
    return out;
}

// (mask & value) ^ bits, in one instruction.
DEV u32 lop3_and_xor(u32 mask, u32 value, u32 bits)
{
    u32 out;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(out) : "r"(value), "r"(mask), "r"(bits));
    return out;
}

// The bits of `set` where `mask` is set, and those of `clear` elsewhere, in one instruction.
DEV u32 lop3_select(u32 mask, u32 set, u32 clear)
{
    u32 out;
    asm("lop3.b32 %0, %1, %2, %3, 0xe2;" : "=r"(out) : "r"(set), "r"(mask), "r"(clear));
    return out;
}

// Picks four of eight bytes by the low four nibbles of `selectors`. Where a nibble's top bit is
// set, the byte's sign fills the result's byte. __byte_perm() spends an instruction on clearing
// that bit.
DEV u32 prmt(u32 low, u32 high, u32 selectors)
{
    u32 out;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(out) : "r"(low), "r"(high), "r"(selectors));
    return out;
}

// Keeps a constant in a register. `prmt` needs its first operand in one, and ptxas would otherwise
// set that register again before every use. It can't know that CTAs have only one dimension.
DEV u32 held_constant(u32 value)
{
    return value + threadIdx.y;
}

// Hides from the compiler what a 32-bit register holds. It would convert a loaded byte to a shorter
// type right after the load, for one, and the warp would stall there until the load lands.
DEV u32 whole_word(u32 value)
{
    asm("" : "+r"(value));
    return value;
}

// A pair that has one half of a word twice. ptxas makes that part of the instruction that reads it.
DEV u32 splat(u32 word, int half)
{
    if (half)
        asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h}; }" : "+r"(word));
    else
        asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l}; }" : "+r"(word));
    return word;
}

// The larger number in each half. It needs sm_90.
DEV u32 max_u16x2(u32 a, u32 b)
{
    asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

// |a - b| in each byte.
DEV u32 vabsdiff4(u32 a, u32 b)
{
    u32 out;
    asm("vabsdiff4.u32.u32.u32 %0, %1, %2, %3;" : "=r"(out) : "r"(a), "r"(b), "r"(0));
    return out;
}

struct F16 {
    static constexpr Type TYPE = Type::f16;
    static constexpr int MANTISSA = 10, BIAS = 15;

    static DEV u32 fma(u32 a, u32 b, u32 c)
    {
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
        return a;
    }

    static DEV u32 pack(float low, float high)
    {
        u32 pair;
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
        asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
            : "=r"(pair)
            : "f"(low), "f"(high));
#endif
        return pair;
    }

    static DEV float widen(u32 pair, int half)
    {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(pair >> 16 * half)));
        return value;
    }
};

struct Bf16 {
    static constexpr Type TYPE = Type::bf16;
    static constexpr int MANTISSA = 7, BIAS = 127;

    static DEV float widen(u32 pair, int half)
    {
        return __uint_as_float(half ? pair & 0xffff0000 : pair << 16);
    }

#if __CUDA_ARCH__ >= 800
    static DEV u32 fma(u32 a, u32 b, u32 c)
    {
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
        return a;
    }

    static DEV u32 pack(float low, float high)
    {
        u32 pair;
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
        return pair;
    }
#else // These cards have no bf16 instructions, and only ever convert to and from it.
    static DEV u32 narrow(float value)
    {
        const u32 bits = __float_as_uint(value);
        return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }

    static DEV u32 pack(float low, float high) { return narrow(low) | narrow(high) << 16; }
    // It has no body: on these cards, only weights that are already bf16 are read as bf16 pairs.
    static __device__ u32 fma(u32, u32, u32);
#endif
};

// The two E4M3 numbers in one half of a word, as an f16 pair.
DEV u32 cvt_f16x2_e4m3x2(u32 word, int half)
{
#if __CUDA_ARCH__ >= 890
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> 16 * half)));
    return pair;
#else
    const u32 spread = __byte_perm(word, 0, half ? 0x3424 : 0x1404);
    const u32 magnitude = spread >> 1 & 0x3f803f80;
    const u32 nan = (magnitude + 0x00800080) & 0x40004000;
    return F16::fma((spread & 0x80008000) | magnitude | nan, 0x5c005c00, 0x80008000); // times 256
#endif
}

// The two E8M0 numbers in one half of a word, as a bf16 pair. Code 0 is the subnormal 2^-127, and
// 255 is NaN.
DEV u32 e8m0_pair(u32 word, int half)
{
    u32 powers = __byte_perm(word, 0, half ? 0x4342 : 0x4140) << 7;
#if __CUDA_ARCH__ >= 800
    asm("max.bf16x2 %0, %0, %1;" : "+r"(powers) : "r"(0x00400040));
    return Bf16::fma(powers, 0, powers); // This turns infinity into NaN, and changes nothing else.
#else
    // The top bit of each half says whether its code is neither 0 nor 255.
    const u32 is_plain = ((powers + 0x00800080) & 0x7f007f00) + 0x7f007f00;
    return powers | (~is_plain & 0x80008000) >> 9;
#endif
}

// Rounds two floats to E4M3, in the low half of a word. Beyond 448 they saturate.
DEV u32 cvt_e4m3x2_f32(float low, float high)
{
#if __CUDA_ARCH__ >= 890
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
    return pair;
#else
    const auto code = [](float value) {
        const float size = fminf(fabsf(value), 448);
        const u32 bits = __float_as_uint(size), normal = (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
        const u32 magnitude = size < 0x1p-6f ? __float2int_rn(size * 0x1p9f) : normal - (120 << 3);
        return value != value ? 0x7f : __float_as_uint(value) >> 24 & 0x80 | magnitude;
    };
    return code(low) | code(high) << 8;
#endif
}

// Its relative error is about 2^-11.
DEV float tanh_approx(float x)
{
#if __CUDA_ARCH__ >= 750
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return tanhf(x);
#endif
}

// Its error is at most one unit in the last place. It reads and gives subnormals as 0.
DEV float rcp_approx(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEV u32 redux_max(u32 value)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    UNROLLED_FOR (int distance = 1; distance < 32; distance *= 2)
        value = larger(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
#endif
}
