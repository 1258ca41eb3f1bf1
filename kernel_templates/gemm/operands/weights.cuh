// Where weights come from: packed, or strided as the host keeps them. Either source defines:
//
//     KBlock                         a lane's share of one chunk of a strip
//       dequantize(fragment, ...)    the A operand of one MMA, already scaled unless PROMOTE
//       group(span, feature)         its scale and offset
//     Weights                        one strip of one expert
//       row(strip, i), factor(...)   which features a lane sums, and what those sums lack
//       stage_bytes(chunks)          the shared memory that a strip's run of chunks takes
//       staged_at<SLOTS, COUNT>      where one lies, in a stage of COUNT chunks of SLOTS strips
//       copy<SLOTS, COUNT>(...)      global to shared memory, by one warp
//       load_beside(tile, chunk)     global memory to registers, for scales that are not staged
//       read(staged, index)           shared memory to registers
//       attach(chunk, beside)        joins the two
#pragma once

#include "formats/e2m1.cuh"
#include "formats/e4m3.cuh"
#include "formats/integer.cuh"
#include "formats/unquantized.cuh"
#include "gemm/groups.cuh"
#include "ptx/memory.cuh"

constexpr bool PACKED = MJ_PACKED;
constexpr Type ELEMENT = Type::MJ_ELEMENT;
using Element = Dequantizer<ELEMENT, MJ_SPREAD>;
constexpr int BITS = Element::BITS;

#if MJ_PACKED
#include "gemm/operands/packed_weights.cuh"
#else
#include "gemm/operands/strided_weights.cuh"
#endif

// Reads a warp's chunks out of a ring's stages, with what lies beside them loaded a stage ahead.
template <int SLOTS, int COUNT> struct WeightReader {
    const Weights weights;
    const Tile &tile;
    const int slot;
    Weights::Beside ahead[COUNT];

    // Warps past the last strip repeat it.
    DEV WeightReader(const Params &p, const Tile &its, int warp)
        : weights(p, its, smaller(its.strip + warp, STRIPS - 1)), tile(its), slot(warp)
    {
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            ahead[i] = weights.load_beside(tile, tile.begin() + i);
    }

    // Without CODES, only the chunk's scales.
    template <bool CODES = true> DEV KBlock read(const char *stage, int index) const
    {
        KBlock k_block;
        if constexpr (CODES)
            k_block = Weights::read(stage + Weights::staged_at<SLOTS, COUNT>(slot, index), index);
        Weights::attach(k_block, ahead[index]);
        return k_block;
    }

    // Follows read(), for the same chunk of the next stage.
    DEV void load_ahead(int first, int index)
    {
        ahead[index] = weights.load_beside(tile, first + COUNT + index);
    }
};

// What a span's sums are multiplied by, and what is added, for each of a lane's two rows.
struct RowTerms {
    float scales[2] = {1, 1};
    float input_sums[2] = {}; // of the activations, for formats with an offset
};

// A scale that all of a slice's features share joins the rows' scales.
DEV RowTerms with_slice_scale(RowTerms rows, const KBlock &k_block, int slice, int span)
{
    UNROLLED_FOR (int i = 0; SHARING_FEATURES > 1 && i < 2; i++)
        rows.scales[i] *= k_block.group(span, 2 * slice).scale;
    return rows;
}

// With PROMOTE, adds one MMA's sums over a span to the totals.
DEV void promote_partial(float *accum, const MmaAccum *partial_accum, const KBlock &k_block,
                         int slice, int span, const RowTerms &rows)
{
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        const Group its = k_block.group(span, 2 * slice + i / 2);
        const float scale =
            SHARING_FEATURES > 1 ? rows.scales[i % 2] : its.scale * rows.scales[i % 2];
        accum[i] = __fmaf_rn(scale, float(partial_accum[i]), accum[i]);
        if constexpr (HAS_OFFSET)
            accum[i] = __fmaf_rn(its.offset, rows.input_sums[i % 2], accum[i]);
    }
}
