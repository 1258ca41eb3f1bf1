// Quantizing a layer's hidden rows in the epilogue of the GEMM that makes them.
#pragma once

#include "formats/quantizer.cuh"
#include "gemm/output.cuh"
#include "ptx/memory.cuh"

constexpr bool QUANTIZES = BYTES<OUTPUT> == 1;

// So many warps have the features under one scale; 0 where the scale is given.
constexpr int OUTPUT_BLOCK = MJ_OUTPUT_BLOCK, SCALE_WARPS = OUTPUT_BLOCK / STRIP_OUTPUTS;

using OutputRounding = Quantizer<OUTPUT, Type::MJ_OUTPUT_SCALE>;

// A run of outputs as they are stored. `inverse` is that of a quantized one's scale.
template <int COUNT> DEV auto encode(const float (&values)[COUNT], float inverse)
{
    if constexpr (QUANTIZES && COUNT > 0)
        return OutputRounding::codes(values, inverse);
    else
        return narrow<OUTPUT>(values);
}

// Each row's largest magnitude in each warp of a tile.
template <int WIDTH, int WARPS> struct RowMaxima {
    static constexpr int SIZE = SCALE_WARPS ? 4 * WARPS * WIDTH : 0;
    static_assert(WARPS % larger(SCALE_WARPS, 1) == 0, "a tile has whole blocks of scales");

    char *shared;
    int warp;

    DEV u32 &at(int of_warp, int row) const
    {
        return reinterpret_cast<u32 *>(shared)[of_warp * WIDTH + row];
    }

    // Each lane brings the largest of its own features, in one of its two rows of an octet.
    DEV void note(int octet, int second, u32 largest) const
    {
        UNROLLED_FOR (int distance = 4; distance < 32; distance *= 2)
            largest = larger(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
        if (lane_id() < 4)
            at(warp, 8 * octet + 2 * lane_id() + second) = largest;
    }

    static DEV void sync() { sync_first_threads<32 * WARPS>(); }

    DEV OutputRounding rounding(int row) const
    {
        u32 largest = 0;
        UNROLLED_FOR (int i = 0; i < SCALE_WARPS; i++)
            largest = larger(largest,
                             at(warp - warp % larger(SCALE_WARPS, 1) + i, smaller(row, WIDTH - 1)));
        return OutputRounding::covering(largest);
    }
};
