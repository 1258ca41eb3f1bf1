// The hopper family's ways of storing a tile: through shared memory, or straight from registers.
#pragma once

#include "gemm/hopper/ring.cuh"

// A warp's 16-bit output, a box of rows at a time. Whole boxes of rows that are in order leave by
// tensor copies, which go on while the warp starts its next tile.
template <int BOX> class StagedOutput
{
    const Maps &maps;
    Shared &shared;
    const int warp;
    int slot = 0;

    // Lines of 64 bytes, in the 64-byte swizzle.
    static DEV int piece_at(int row, int piece) { return row * 64 + (piece ^ row / 2 % 4) * 16; }

    static DEV void stage(char *box, const Epilogue<ROWS> &epilogue, Sums<ROWS> &sums, int first)
    {
        UNROLLED_FOR (int octet = 0; octet < BOX / 8; octet++) {
            float rows[2][4];
            Words<4> pairs;
            epilogue.finish(rows[0], sums, first + octet, 0);
            epilogue.finish(rows[1], sums, first + octet, 1);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                pairs.at[i % 2 * 2 + i / 2] = PairOf<OUTPUT>::pack(rows[0][i], rows[1][i]);
            store_transposed(box + piece_at(8 * octet + lane_id() % 8, lane_id() / 8), pairs);
        }
    }

    DEV void scatter(const char *box, const Epilogue<ROWS> &epilogue, int first) const
    {
        const int piece = lane_id() % 4, feature = epilogue.strip * STRIP + 8 * piece;
        UNROLLED_FOR (int octet = 0; octet < BOX / 8; octet++) {
            const int row = epilogue.destination(first + octet, lane_id() / 4);
            const Words<4> eight = *reinterpret_cast<const Words<4> *>(
                box + piece_at(8 * octet + lane_id() / 4, piece));
            store_if<16>(row >= 0 && (N % STRIP == 0 || feature < N),
                         output_at(maps.gemm, epilogue.tile, row, feature), eight.at);
        }
    }

  public:
    DEV StagedOutput(const Maps &its_maps, Shared &its_shared, int its_warp)
        : maps(its_maps), shared(its_shared), warp(its_warp)
    {
    }

    DEV void store(Epilogue<ROWS> &epilogue, Sums<ROWS> &sums)
    {
        const Tile &tile = epilogue.tile;
        if (epilogue.strip >= STRIPS)
            return;
        epilogue.begin();
        UNROLLED_FOR (int row = 0; row < ROWS; row += BOX) {
            if (row >= tile.rows)
                break;
            char *box = shared.output(warp, slot);
            slot = slot + 1 == OUTPUT_SLOTS ? 0 : slot + 1;
            await_stores<OUTPUT_SLOTS - 1>();
            __syncwarp(); // nothing still reads this slot
            stage(box, epilogue, sums, row / 8);
            const bool whole = MJ_OUTPUT_MAPPED && row + BOX <= tile.rows;
            if (whole)
                fence_async_proxy();
            __syncwarp(); // the box is complete
            if (!whole)
                scatter(box, epilogue, row / 8);
            else if (lane_id() == 0)
                store_box(maps.output,
                          {epilogue.strip * STRIP,
                           int(tile.row_in_matrix(maps.gemm, tile.first + row)),
                           int(tile.matrix())},
                          box);
            commit_stores();
        }
    }

    // The block's shared memory must outlive the copies.
    DEV void drain() const { await_stores<0>(); }
};

// Straight from registers.
template <> class StagedOutput<0>
{
    const Maxima maxima;

  public:
    DEV StagedOutput(const Maps &, Shared &shared, int warp) : maxima{shared.optional, warp} {}
    DEV void store(Epilogue<ROWS> &epilogue, Sums<ROWS> &sums) const
    {
        epilogue.store(sums, maxima);
    }
    static DEV void drain() {}
};
