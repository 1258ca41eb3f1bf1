// The warp-wide MMA: accum[16 x 8] += a[16 x k] * b[k x 8], where k is 32 bytes.
//
// Lane 4g + t holds, in words along K:
//     a      word t of rows g and g + 8; then word t + 4 of the same
//     b      words t and t + 4 of column g
//     accum  row g, then row g + 8, each at columns 2t and 2t + 1
#pragma once

#include "ptx/pairs.cuh"

// Only sm_89 and sm_120 have this MMA for FP8, and NVRTC knows it from 12.4. For sm_100 to sm_110
// ptxas accepts it, but emulates it in f16 with more registers than the emulation below needs.
constexpr bool HAS_FP8_MMA = (__CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200) &&
                             __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204;

#define MJ_MMA_ACCUM(kind) kind(accum[0]), kind(accum[1]), kind(accum[2]), kind(accum[3])
#define MJ_MMA(ending, kind)                                                                       \
    asm("mma.sync.aligned.m16n8" ending " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "          \
        "{%0, %1, %2, %3};"                                                                        \
        : MJ_MMA_ACCUM(kind)                                                                       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <Type T, class Accum> DEV void mma_sync(Accum *accum, const u32 (&a)[4], u32 b0, u32 b1)
{
    if constexpr (T == Type::bf16) {
        MJ_MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
    } else if constexpr (T == Type::i8) {
        MJ_MMA("k32.row.col.s32.s8.s8.s32", "+r");
    } else if constexpr (T == Type::e4m3 && HAS_FP8_MMA) {
        MJ_MMA("k32.row.col.f32.e4m3.e4m3.f32", "+f");
    } else if constexpr (T == Type::e4m3) {
        // Two f16 MMAs emulate it. They permute K, but do so alike for both operands.
        UNROLLED_FOR (int half = 0; half < 2; half++) {
            const u32 wide[4] = {cvt_f16x2_e4m3x2(a[0], half), cvt_f16x2_e4m3x2(a[1], half),
                                 cvt_f16x2_e4m3x2(a[2], half), cvt_f16x2_e4m3x2(a[3], half)};
            mma_sync<Type::f16>(accum, wide, cvt_f16x2_e4m3x2(b0, half),
                                cvt_f16x2_e4m3x2(b1, half));
        }
    } else if constexpr (__CUDA_ARCH__ >= 800) {
        MJ_MMA("k16.row.col.f32.f16.f16.f32", "+f");
    } else { // Turing's MMA has a K of only 8.
        UNROLLED_FOR (int half = 0; half < 2; half++)
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : MJ_MMA_ACCUM("+f")
                : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
    }
}
