// The two policies of the Hopper loop. They share the producers, the pipeline and the store
// buffers, and differ in which matrix is wgmma's A operand, and so in what a warp accumulates:
//
//     SwapAB: the weights are A               Flipped: the rows are A
//
//                 rows (N)                              128 features (N)
//              +------------+                        +--------------------+
//      strip 0 |   warp 0   |            rows  0..15 |       warp 0       |
//      strip 1 |   warp 1   |            rows 16..31 |       warp 1       |  one
//      strip 2 |   warp 2   |            rows 32..47 |       warp 2       |  row block
//      strip 3 |   warp 3   |            rows 48..63 |       warp 3       |
//              +------------+                        +--------------------+
//
// SwapAB can dequantize weights in registers, and wastes little on short tiles. Flipped takes only
// 8-bit weights in place. In return, a thread reads 2 row scales per 64 rows instead of 16.
//
// A policy names three types. Each is constructed once for a tile.
//
//     StagedScales(p, tile)          how the producers stage block scales
//         load(tile, k_block)        starts loading one K block's into registers, as a Loaded
//         store(staged, loaded)      writes them to smem, where smem_layout.h reserves their room
//     Mainloop(p, tile, warp)        a consumer warp's loop over the tile's K
//         run(accum, pipeline)       waits for, multiplies and releases all the tile's stages
//     Epilogue(store_buffers, tile)  constructed before run(), which hides its loads
//         store(accum)               finishes the accumulator, and writes it to the output
//
// The order of the accumulator's registers is private to a policy's Mainloop and Epilogue.
#pragma once

#include "gemm/families/hopper/flipped_epilogue.cuh"
#include "gemm/families/hopper/flipped_mainloop.cuh"
#include "gemm/families/hopper/swap_ab_epilogue.cuh"
#include "gemm/families/hopper/swap_ab_mainloop.cuh"

// The hopper and widened families.
template <class P, class C> struct SwapAB {
    using StagedScales = RowScales<P, C::ROWS, C::PRODUCERS>;
    using Mainloop = SwapABMainloop<P, C>;
    using Epilogue = SwapABEpilogue<P, C>;
};

// The flipped family.
template <class P, class C> struct Flipped {
    using StagedScales = FlippedScales<P, C>;
    using Mainloop = FlippedMainloop<P, C>;
    using Epilogue = FlippedEpilogue<P, C>;
};

template <class P, class C> using Policy = Either<C::SWAP_AB, SwapAB<P, C>, Flipped<P, C>>;
