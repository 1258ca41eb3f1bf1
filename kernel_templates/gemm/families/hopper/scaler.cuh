// How the SwapAB main loop applies the weights' scales where it does not promote.
//
// wgmma keeps its accumulators in registers, which leaves other instructions little of the register
// file's bandwidth. So each instruction that scaling saves makes the loop faster, even while the
// tensor cores have work queued. The scalers that save some keep each feature's accumulators
// divided by a base, and rescale them in place when that base must change.
//
// A scaler is constructed for each tile. read(i) gives K block i of a stage, or garbage if the
// stage lacks it. Only the first WIDTH rows of `accum` are in use.
//
//     ADAPTS           whether suits() can be false
//     suits(read)      whether a lane's bases suit a stage. Garbage may only make it say no
//     adapt(accum, count, read)
//                      changes them to suit the stage's `count` K blocks, with no wgmma in flight
//     dequantize<WIDTH>(accum, fragments, k_block, half_strip)
//                      makes a half-strip's operands, once its earlier wgmmas have ended
//     finish(accum)    multiplies the accumulators by their bases, once all wgmmas have ended
#pragma once

#include "gemm/operands/weights.cuh"
#include "ptx/wgmma.cuh"

using KBlockFragments = u32[K_STEPS][4];

// Multiplies the first WIDTH rows of a half-strip by a factor for each of a lane's two features.
template <int WIDTH, int ROWS>
DEV void rescale(Accumulator<ROWS> &accum, int half_strip, const float (&factors)[2])
{
    UNROLLED_FOR (int i = 0; i < WIDTH / 2; i++) {
        float &sum = accum.half_strips[half_strip][i];
        fence_operand(sum);
        sum *= factors[i / 2 % 2];
        fence_operand(sum);
    }
}

// 2^exponent for exponents up to 127. Under -126 it is 0.
DEV float exact_power(int exponent)
{
    return __uint_as_float(larger(127 + exponent, 0) << 23);
}

DEV int exponent_of(u32 pair, int half)
{
    return int(pair >> (16 * half + Bf16::MANTISSA) & 0xff) - Bf16::BIAS;
}

// Raises each feature's `largest` to the exponents of its scales in a stage. A NaN's is 128.
template <class P, class Read> DEV void find_exponents(int (&largest)[4], int count, Read read)
{
    ROLLED_FOR (int index = 0; index < count; index++) {
        const KBlock<P> k_block = read(index);
        UNROLLED_FOR (int i = 0; i < 4 * P::SPANS; i++)
            largest[i % 4] =
                larger(largest[i % 4], exponent_of(k_block.scale_pair(i / 4, i / 2 % 2), i % 2));
    }
}

// Leaves the scales to KBlock, which multiplies each fragment by them.
template <class P, int STAGE_K_BLOCKS> struct PlainScaler {
    static constexpr bool ADAPTS = false;

    template <class Read> DEV bool suits(Read) const { return true; }
    template <class Accum, class Read> DEV void adapt(Accum &, int, Read) {}

    template <int WIDTH, class Accum>
    DEV void dequantize(Accum &, KBlockFragments &fragments, const KBlock<P> &k_block,
                        int half_strip)
    {
        UNROLLED_FOR (int step = 0; step < K_STEPS; step++)
            k_block.dequantize(fragments[step], half_strip, step);
    }

    template <class Accum> DEV void finish(Accum &) {}
};
