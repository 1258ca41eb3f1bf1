// A consumer warp's output on its way through shared memory, a box at a time. Whole boxes of rows
// that are in order leave by tensor copies, which go on while the warp starts its next tile.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"

struct TmaStoreBuffers {
    static constexpr int PIECES = OUTPUT_LINE / 16, PIECE = 16 / BYTES<OUTPUT>; // of 16 bytes

    const Maps &maps;
    SharedStorage &smem;
    const int warp;
    int slot = 0;

    // In the swizzle of the line's length.
    static DEV int piece_at(int row, int piece)
    {
        return row * OUTPUT_LINE + (piece ^ row * PIECES / 8 % PIECES) * 16;
    }

    // Returns a box to fill.
    DEV char *open()
    {
        char *box = smem.output(warp, slot);
        slot = slot + 1 == STORE_BUFFERS ? 0 : slot + 1;
        tma_store_wait_group<STORE_BUFFERS - 1>();
        __syncwarp(); // nothing still reads this slot
        return box;
    }

    // The box starts at this row of the tile, and this output, which must exist. destination(octet,
    // row) is the output row of each of its own.
    template <class Destination>
    DEV void send(const char *box, const Tile &tile, int row, int first,
                  Destination destination) const
    {
        const bool whole = MJ_OUTPUT_MAPPED && row + OUTPUT_BOX <= tile.rows;
        if (whole)
            fence_proxy_async();
        __syncwarp(); // the box is complete
        if (!whole)
            scatter(box, tile, first, destination);
        else if (lane_id() == 0)
            tma_store(
                maps.output,
                {first, int(tile.row_in_matrix(maps.gemm, tile.first + row)), int(tile.matrix())},
                box);
        tma_store_commit_group();
    }

    template <class Destination>
    DEV void scatter(const char *box, const Tile &tile, int first, Destination destination) const
    {
        const int piece = lane_id() % PIECES, own = lane_id() / PIECES,
                  output = first + PIECE * piece;
        UNROLLED_FOR (int base = 0; base < OUTPUT_BOX; base += 32 / PIECES) {
            const int row = destination(base / 8, base % 8 + own);
            const Words<4> words =
                *reinterpret_cast<const Words<4> *>(box + piece_at(base + own, piece));
            st_global_if<16>(row >= 0 && (OUTPUTS % (PIECES * PIECE) == 0 || output < OUTPUTS),
                             output_at(maps.gemm, tile, row, output), words.at);
        }
    }

    // The block's shared memory must outlive the copies.
    static DEV void drain()
    {
        if constexpr (OUTPUT_BOX > 0)
            tma_store_wait_group<0>();
    }
};
