// Storing a warp's strip of a tile: through the outbox if it has boxes, or straight from registers.
#pragma once

#include "gemm/families/hopper/store_buffers.cuh"

class Finish
{
    Outbox &outbox;
    Epilogue<ROWS> epilogue;

    // Only 16-bit output is staged.
    DEV void fill(char *box, Sums<ROWS> &sums, int first) const
    {
        UNROLLED_FOR (int octet = 0; octet < OUTPUT_BOX / 8; octet++) {
            float rows[2][4];
            Words<4> pairs;
            epilogue.finish(rows[0], sums, first + octet, 0);
            epilogue.finish(rows[1], sums, first + octet, 1);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                pairs.at[i % 2 * 2 + i / 2] = PairOf<OUTPUT>::pack(rows[0][i], rows[1][i]);
            store_transposed(box + Outbox::piece_at(8 * octet + lane_id() % 8, lane_id() / 8),
                             pairs);
        }
    }

  public:
    DEV Finish(Outbox &its, const Tile &tile)
        : outbox(its), epilogue(its.maps.gemm, tile, tile.strip + its.warp)
    {
    }

    DEV void store(Sums<ROWS> &sums)
    {
        if constexpr (OUTPUT_BOX == 0)
            return epilogue.store(sums, outbox.shared.maxima(outbox.warp));
        if (epilogue.strip >= STRIPS)
            return;
        epilogue.begin();
        UNROLLED_FOR (int row = 0; row < ROWS; row += OUTPUT_BOX) {
            if (row >= epilogue.tile.rows)
                break;
            char *box = outbox.open();
            fill(box, sums, row / 8);
            outbox.send(box, epilogue.tile, row, epilogue.strip * STRIP, [&](int octet, int own) {
                return epilogue.destination(row / 8 + octet, own);
            });
        }
    }
};
