// Chooses the source of a problem's weights, and applies their scales to partial accumulators.
//
// A source stands for one strip of one expert. PackedWeights and StridedWeights both have:
//
//     Source(p, tile, strip)
//     BITS                          the bits of one code
//     row(strip, i)                 the row of the weights that is a lane's i-th feature
//     factor(p, expert, row)        what the epilogue must multiply that feature by
//     stage_bytes(k_blocks)         the smem that so many K blocks of a strip take
//     staged_at<SLOTS, COUNT>(...)  where one lies, in a stage of SLOTS strips by COUNT K blocks
//     copy<SLOTS, COUNT>(...)       starts one warp's cp.async of its strip into such a stage
//     prefetch(k_blocks)            starts one warp's prefetch of its first K blocks into L2
//     read(staged, index)           loads a KBlock from smem
//     SCALE_WORDS                   a lane's registers for scales that do not pass through smem
//     KBlock                        a lane's share of one K block, in registers, which has:
//         dequantize(fragment, ...) makes one MMA's A operand, already scaled unless P::PROMOTE
//         group(span, feature)      the scale, zero point and offset of one of a lane's features
//         HAS_OFFSET                whether a group can have an offset
//         SHARING_FEATURES          how many of a lane's four features have the same scale
//
// What a main loop may also use, under `if constexpr`, follows from how each is stored:
//
//     PackedWeights                 a strip is one range of bytes, with its scales inside
//         address(first), bytes<COUNT>(tile, first)  that range, for cp.async.bulk
//         load<COUNT>(first, index)                  loads a KBlock from global memory
//     StridedWeights                a matrix that TMA can read, and a tensor of scales
//         matrix, scales, TRANSPOSED                 those two, and how the first is staged
//         row_of(strip, feature), HALVES, HALF_ROWS  the matrix's row for any feature
//         copy_k_block(staged, k)                    copy(), for a single K block
//         load_scales(tile, k_block)                 starts loading a lane's SCALE_WORDS
//         attach_scales(k_block, loaded)             puts them into a KBlock
//         prefetch_scales<SLOTS, THREADS>(p, tile)   prefetches a tile's first scales
#pragma once

#include "gemm/operands/packed_weights.cuh"
#include "gemm/operands/strided_weights.cuh"

template <class P> using Weights = Either<P::PACKED, PackedWeights<P>, StridedWeights<P>>;
template <class P> using KBlock = typename Weights<P>::KBlock;

// Reads one warp's K blocks out of a pipeline's stages, which have SLOTS strips by COUNT K blocks.
// Scales that are not in the stage are loaded one stage ahead, to hide their latency.
template <class P, int SLOTS, int COUNT> struct WeightReader {
    using Source = Weights<P>;

    const Source weights;
    const Tile<P> &tile;
    const int slot;
    Words<Source::SCALE_WORDS> ahead[COUNT];

    // Warps past the last strip repeat that strip.
    DEV WeightReader(const Params<P> &p, const Tile<P> &its, int warp)
        : weights(p, its, smaller(its.strip + warp, P::STRIPS - 1)), tile(its), slot(warp)
    {
        if constexpr (Source::SCALE_WORDS > 0) {
            UNROLLED_FOR (int i = 0; i < COUNT; i++)
                ahead[i] = weights.load_scales(tile, tile.begin() + i);
        }
    }

    // SS wgmma reads the codes itself. Its callers turn CODES off, and get only the scales.
    template <bool CODES = true> DEV KBlock<P> read(const char *stage, int index) const
    {
        KBlock<P> k_block;
        if constexpr (CODES)
            k_block =
                Source::read(stage + Source::template staged_at<SLOTS, COUNT>(slot, index), index);
        if constexpr (Source::SCALE_WORDS > 0)
            Source::attach_scales(k_block, ahead[index]);
        return k_block;
    }

    // Call this after read(). It loads the scales for the same K block of the next stage.
    DEV void load_ahead(int first, int index)
    {
        if constexpr (Source::SCALE_WORDS > 0)
            ahead[index] = weights.load_scales(tile, first + COUNT + index);
    }
};

// What promotion needs to know about each of a lane's two rows, for one span.
struct RowTerms {
    float scales[2] = {1, 1};
    float input_sums[2] = {}; // of the row's activations, which a group's offset multiplies
};

// Where a half-strip's features share a scale, multiplies the rows' scales by it. That takes two
// multiplications instead of four.
template <class Block>
DEV RowTerms with_shared_scale(RowTerms rows, const Block &k_block, int half_strip, int span)
{
    UNROLLED_FOR (int i = 0; Block::SHARING_FEATURES > 1 && i < 2; i++)
        rows.scales[i] *= k_block.group(span, 2 * half_strip).scale;
    return rows;
}

// Scales one MMA's partial accumulator for a span, and adds it to the total. `rows` comes from
// with_shared_scale().
template <class Partial, class Block>
DEV void promote_partial(float *accum, const Partial *partial_accum, const Block &k_block,
                         int half_strip, int span, const RowTerms &rows)
{
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        const Group its = k_block.group(span, 2 * half_strip + i / 2);
        const float scale =
            Block::SHARING_FEATURES > 1 ? rows.scales[i % 2] : its.scale * rows.scales[i % 2];
        accum[i] = __fmaf_rn(scale, float(partial_accum[i]), accum[i]);
        if constexpr (Block::HAS_OFFSET)
            accum[i] = __fmaf_rn(its.offset, rows.input_sums[i % 2], accum[i]);
    }
}
