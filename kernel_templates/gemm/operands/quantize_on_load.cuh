// Quantizes a layer's rows to 8 bits as its GEMM loads them. At a few tokens that costs less than
// the launch of a quantizer would. It serves only tiles of one row, and gives the same codes and
// scales as moe/quantize.cu.
#pragma once

#include "formats/quantizer.cuh"
#include "gemm/groups.cuh"

// A warp quantizes this many columns at a time, four in each lane. They hold whole scale blocks.
constexpr int QUANTIZED_COLUMNS = 128;

template <class P> struct UnquantizedRow {
    using Matrix = Strided<P::LAYER_TYPE, false, 16>;
    using Rounding = Quantizer<P::INPUT, P::InputScales::TYPE>;
    using Loaded = typename Matrix::template Run<4>;

    static constexpr int BLOCK_LANES = P::InputScales::BLOCK_K / 4; // They share a scale.

    struct Quantized {
        u32 codes;
        float scale;
    };

    const Matrix row;

    DEV UnquantizedRow(const Params<P> &p, const Tile<P> &tile)
        : row{p.links.unquantized.data +
              u32(tile.first) / P::ROUTES_PER_UNQUANTIZED_ROW * p.links.unquantized.stride}
    {
    }

    // Loads the lane's share of the columns from `first` on. Those past K read as zero.
    DEV Loaded load(int first) const
    {
        return row.template run<4, true>(0, first + 4 * lane_id(), P::K);
    }

    // All lanes of a warp must call this together.
    static DEV Quantized quantize(const Loaded &loaded)
    {
        float values[4];
        u32 largest = 0;
        UNROLLED_FOR (int i = 0; i < 4; i++)
            largest = larger(largest, magnitude(values[i] = widen<P::LAYER_TYPE>(loaded.at, i)));
        const Rounding rounding = Rounding::covering(largest_of_lanes<BLOCK_LANES>(largest));
        return {Rounding::codes(values, rounding.inverse()).at[0], rounding.scale};
    }
};
