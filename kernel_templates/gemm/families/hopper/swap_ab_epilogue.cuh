// The epilogue of the SwapAB policy. A warp stores its strip through the store buffers if the
// config has any, and otherwise straight from registers.
#pragma once

#include "gemm/families/hopper/store_buffers.cuh"

template <class P, class C> class SwapABEpilogue
{
    TmaStoreBuffers<P, C> &store_buffers;
    Epilogue<P, C::ROWS> epilogue;

    // Fills a box from octet `first` on. The accumulator has features as its rows, so stmatrix
    // transposes it. That is why only 16-bit output uses the buffers.
    DEV void fill(char *box, Accumulator<C::ROWS> &accum, int first) const
    {
        UNROLLED_FOR (int octet = 0; octet < C::OUTPUT_BOX / 8; octet++) {
            float rows[2][4];
            Words<4> pairs;
            epilogue.apply_outer_terms(rows[0], accum, first + octet, 0);
            epilogue.apply_outer_terms(rows[1], accum, first + octet, 1);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                pairs.at[i % 2 * 2 + i / 2] = PairOf<P::OUTPUT>::pack(rows[0][i], rows[1][i]);
            stmatrix_trans(box + store_buffers.piece_at(8 * octet + lane_id() % 8, lane_id() / 8),
                           pairs);
        }
    }

  public:
    DEV SwapABEpilogue(TmaStoreBuffers<P, C> &its, const Tile<P> &tile)
        : store_buffers(its), epilogue(its.maps.gemm, tile, tile.strip + its.warp)
    {
    }

    DEV void store(Accumulator<C::ROWS> &accum)
    {
        if constexpr (C::OUTPUT_BOX == 0)
            return epilogue.store(accum, store_buffers.smem.maxima(store_buffers.warp));
        if (epilogue.strip >= P::STRIPS)
            return;
        epilogue.begin();
        UNROLLED_FOR (int row = 0; row < C::ROWS; row += C::OUTPUT_BOX) {
            if (row >= epilogue.tile.rows)
                break;
            char *box = store_buffers.open();
            fill(box, accum, row / 8);
            store_buffers.send(box, epilogue.tile, row, epilogue.strip * STRIP,
                               [&](int octet, int own) {
                                   return epilogue.destination(row / 8 + octet, own).or_negative();
                               });
        }
    }
};
