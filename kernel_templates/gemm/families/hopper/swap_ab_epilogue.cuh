// Storing a warp's strip of a tile: through the outbox if it has boxes, or straight from registers.
#pragma once

#include "gemm/families/hopper/store_buffers.cuh"

class ConsumerEpilogue
{
    TmaStoreBuffers &store_buffers;
    Epilogue<ROWS> epilogue;

    // Only 16-bit output is staged.
    DEV void fill(char *box, Accumulator<ROWS> &accum, int first) const
    {
        UNROLLED_FOR (int octet = 0; octet < OUTPUT_BOX / 8; octet++) {
            float rows[2][4];
            Words<4> pairs;
            epilogue.apply_outer_terms(rows[0], accum, first + octet, 0);
            epilogue.apply_outer_terms(rows[1], accum, first + octet, 1);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                pairs.at[i % 2 * 2 + i / 2] = PairOf<OUTPUT>::pack(rows[0][i], rows[1][i]);
            stmatrix_trans(
                box + TmaStoreBuffers::piece_at(8 * octet + lane_id() % 8, lane_id() / 8), pairs);
        }
    }

  public:
    DEV ConsumerEpilogue(TmaStoreBuffers &its, const Tile &tile)
        : store_buffers(its), epilogue(its.maps.gemm, tile, tile.strip + its.warp)
    {
    }

    DEV void store(Accumulator<ROWS> &accum)
    {
        if constexpr (OUTPUT_BOX == 0)
            return epilogue.store(accum, store_buffers.smem.maxima(store_buffers.warp));
        if (epilogue.strip >= STRIPS)
            return;
        epilogue.begin();
        UNROLLED_FOR (int row = 0; row < ROWS; row += OUTPUT_BOX) {
            if (row >= epilogue.tile.rows)
                break;
            char *box = store_buffers.open();
            fill(box, accum, row / 8);
            store_buffers.send(
                box, epilogue.tile, row, epilogue.strip * STRIP,
                [&](int octet, int own) { return epilogue.destination(row / 8 + octet, own); });
        }
    }
};
