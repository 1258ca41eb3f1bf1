// The warp-wide MMA: sums[16 x 8] += a[16 x 16] * b[16 x 8].
//
// Lane 4g + t holds, in pairs along K:
//     a     rows g, g + 8 at k = 2t; then the same at k = 2t + 8
//     b     column g at k = 2t, then at k = 2t + 8
//     sums  row g, then row g + 8, each at columns 2t and 2t + 1
#pragma once

#include "base.cuh"

#define MJ_MMA_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#define MJ_MMA_K16(type)                                                                           \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : MJ_MMA_SUMS                                                                              \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <class Pair> DEV void mma(float *sums, const u32 (&a)[4], u32 b0, u32 b1)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (Pair::TYPE == Type::bf16)
        MJ_MMA_K16("bf16");
    else
        MJ_MMA_K16("f16");
#else // Turing has fp16 only, 8 of K at a time
    UNROLLED_FOR (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : MJ_MMA_SUMS
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}
