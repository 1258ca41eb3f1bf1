// Quantizes a layer's hidden rows to 8 bits in the epilogue of its up GEMM.
#pragma once

#include "formats/quantizer.cuh"
#include "gemm/epilogue/output.cuh"
#include "ptx/memory.cuh"

template <class P> constexpr bool QUANTIZES = BYTES<P::OUTPUT> == 1;

// How many warps hold the outputs of one scale block. It is 0 if the epilogue computes no scales.
template <class P> constexpr int SCALE_WARPS = P::OUTPUT_BLOCK / P::STRIP_OUTPUTS;

template <class P> using OutputRounding = Quantizer<P::OUTPUT, P::OUTPUT_SCALE>;

// The inverse of the output's scale if the caller gave one, or else 1.
template <class P> DEV float given_inverse(const Params<P> &p)
{
    return QUANTIZES<P> && SCALE_WARPS<P> == 0 ? 1 / load_number<Type::f32>(p.links.scales.data)
                                               : 1;
}

// Converts adjacent outputs to their stored type. `inverse` is 1 / scale for a quantized type.
template <class P, int COUNT> DEV auto encode(const float (&values)[COUNT], float inverse)
{
    if constexpr (QUANTIZES<P>)
        return OutputRounding<P>::codes(values, inverse);
    else
        return narrow<P::OUTPUT>(values);
}

// A scale block spans several warps, which exchange each row's largest magnitude through this smem
// array of [WARPS][WIDTH].
template <class P, int WIDTH, int WARPS> struct RowMaxima {
    static constexpr int SIZE = SCALE_WARPS<P> ? 4 * WARPS * WIDTH : 0;
    static_assert(WARPS % larger(SCALE_WARPS<P>, 1) == 0, "a tile must have whole scale blocks");

    char *smem;
    int warp;

    DEV u32 &at(int of_warp, int row) const
    {
        return reinterpret_cast<u32 *>(smem)[of_warp * WIDTH + row];
    }

    // Records the warp's maximum for a row. Each lane passes the maximum of its own features, in
    // its first or second row of an octet.
    DEV void note(int octet, int second, u32 largest) const
    {
        UNROLLED_FOR (int distance = 4; distance < 32; distance *= 2)
            largest = larger(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
        if (lane_id() < 4)
            at(warp, 8 * octet + 2 * lane_id() + second) = largest;
    }

    static DEV void sync() { bar_sync<32 * WARPS>(); }

    // Computes a row's scale and returns its inverse. The first warp of the scale block also stores
    // the scale. Call sync() before and after.
    DEV float settle(const Params<P> &p, int strip, int row, int destination) const
    {
        u32 largest = 0;
        UNROLLED_FOR (int i = 0; i < SCALE_WARPS<P>; i++)
            largest = larger(
                largest, at(warp - warp % larger(SCALE_WARPS<P>, 1) + i, smaller(row, WIDTH - 1)));
        const OutputRounding<P> rounding = OutputRounding<P>::covering(largest);
        if (destination >= 0 && strip < P::STRIPS && strip % larger(SCALE_WARPS<P>, 1) == 0)
            rounding.store_scale(p.links.scales.data + u32(destination) * p.links.scales.stride +
                                 strip / larger(SCALE_WARPS<P>, 1) * BYTES<P::OUTPUT_SCALE>);
        return rounding.inverse();
    }
};
