// Quantizing a layer's hidden rows in the epilogue of the GEMM that makes them.
#pragma once

#include "formats/quantizer.cuh"
#include "gemm/epilogue/output.cuh"
#include "ptx/memory.cuh"

constexpr bool QUANTIZES = BYTES<OUTPUT> == 1;

// So many warps have the features under one scale; 0 where the scale is given.
constexpr int OUTPUT_BLOCK = MJ_OUTPUT_BLOCK, SCALE_WARPS = OUTPUT_BLOCK / STRIP_OUTPUTS;

using OutputRounding = Quantizer<OUTPUT, Type::MJ_OUTPUT_SCALE>;

// Of the scale that the caller gave, if there is one.
DEV float given_inverse(const Params &p)
{
    return QUANTIZES && SCALE_WARPS == 0 ? 1 / load_number<Type::f32>(p.links.scales.data) : 1;
}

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

    static DEV void sync() { bar_sync<32 * WARPS>(); }

    // Between two calls of sync(): finds a row's scale, stores it once, and returns its inverse.
    DEV float settle(const Params &p, int strip, int row, int destination) const
    {
        u32 largest = 0;
        UNROLLED_FOR (int i = 0; i < SCALE_WARPS; i++)
            largest = larger(largest,
                             at(warp - warp % larger(SCALE_WARPS, 1) + i, smaller(row, WIDTH - 1)));
        const OutputRounding rounding = OutputRounding::covering(largest);
        if (destination >= 0 && strip < STRIPS && strip % larger(SCALE_WARPS, 1) == 0)
            rounding.store_scale(p.links.scales.data + u32(destination) * p.links.scales.stride +
                                 strip / larger(SCALE_WARPS, 1) * BYTES<Type::MJ_OUTPUT_SCALE>);
        return rounding.inverse();
    }
};
