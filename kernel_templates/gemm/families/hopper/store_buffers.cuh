// The smem buffers that a consumer warp's output passes through. Each holds one box. A full box of
// rows that are adjacent in the output leaves by a TMA store, which goes on while the warp starts
// its next tile. The warp scatters any other box itself, in stores of 16 bytes.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"

template <class P, class C> struct TmaStoreBuffers {
    static constexpr int PIECES = C::OUTPUT_LINE / 16, PIECE = 16 / BYTES<P::OUTPUT>; // of 16 bytes

    const Maps<P> &maps;
    SharedStorage<P, C> &smem;
    const int warp;
    int next = 0;

    static DEV int piece_at(int row, int piece) { return swizzled_at<C::OUTPUT_LINE>(row, piece); }

    // Returns the next buffer to fill, once the TMA store that last used it has read it.
    DEV char *open()
    {
        char *box = smem.store_buffer(warp, next);
        next = next + 1 == C::STORE_BUFFERS ? 0 : next + 1;
        tma_store_wait_group<C::STORE_BUFFERS - 1>();
        __syncwarp(); // No lane still reads this buffer.
        return box;
    }

    // Stores a box that starts at row `row` of the tile and at output column `first`, which must
    // exist. destination(octet, row) gives the output row for each row of the box.
    template <class RowOf>
    DEV void send(const char *box, const Tile<P> &tile, int row, int first, RowOf destination) const
    {
        const bool whole = C::OUTPUT_MAPPED && row + C::OUTPUT_BOX <= tile.rows;
        if (whole)
            fence_proxy_async();
        __syncwarp(); // Every lane has written its part of the box.
        if (!whole)
            scatter(box, tile, first, destination);
        else if (elect_one())
            tma_store(
                maps.output,
                {first, int(tile.row_in_matrix(maps.gemm, tile.first + row)), int(tile.matrix())},
                box);
        tma_store_commit_group();
    }

    template <class RowOf>
    DEV void scatter(const char *box, const Tile<P> &tile, int first, RowOf destination) const
    {
        const int piece = lane_id() % PIECES, own = lane_id() / PIECES,
                  output = first + PIECE * piece;
        UNROLLED_FOR (int base = 0; base < C::OUTPUT_BOX; base += 32 / PIECES) {
            const int row = destination(base / 8, base % 8 + own);
            const Words<4> words =
                *reinterpret_cast<const Words<4> *>(box + piece_at(base + own, piece));
            st_global_if<16>(row >= 0 &&
                                 (P::OUTPUTS % (PIECES * PIECE) == 0 || output < P::OUTPUTS),
                             output_at(maps.gemm, tile, row, output), words.at);
        }
    }

    // A CTA must not exit while TMA still reads its smem.
    static DEV void drain()
    {
        if constexpr (C::OUTPUT_BOX > 0)
            tma_store_wait_group<0>();
    }
};
