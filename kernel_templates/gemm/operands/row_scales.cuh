// Stages the input's block scales in smem as f32, for 8-bit MMAs. They pass through registers, so
// that they may have any stride, and so that their load can start a stage early.
#pragma once

#include "gemm/operands/weights.cuh"

template <class P, int TILE_ROWS, int THREADS, bool ROWS_ARE_A = false> struct RowScales {
    using InputScales = typename P::InputScales;

    static constexpr bool ANY = InputScales::HAS_BLOCKS;
    // How many scales a row has in one K block.
    static constexpr int SCALE_BLOCKS = ANY ? larger(P::K_BLOCK / InputScales::BLOCK_K, 1) : 1;

    static constexpr int PADDED_ROWS = ceil_div(TILE_ROWS, 16) * 16;
    static constexpr int K_BLOCK_BYTES = ANY ? 4 * SCALE_BLOCKS * PADDED_ROWS : 0;
    static constexpr int PASSES = ceil_div(SCALE_BLOCKS * TILE_ROWS, THREADS);

    struct Loaded {
        u32 bits[PASSES];
    };

    const InputScales scales;
    const int thread = int(threadIdx.x % THREADS);
    u32 rows[PASSES];

    DEV int row_of(int pass) const { return (pass * THREADS + thread) / SCALE_BLOCKS; }

    // The scales that a lane needs from two successive octets are adjacent, so that one load gets
    // them all. A lane has two rows of each octet, or one if ROWS_ARE_A.
    static DEV int staged_at(int scale_block, int octet, int row)
    {
        if constexpr (ROWS_ARE_A)
            return 4 * (scale_block * PADDED_ROWS + octet / 2 * 16 + 2 * row + octet % 2);
        return 4 * (scale_block * PADDED_ROWS + octet % 2 * 2 + row % 2) +
               16 * (octet / 2 * 4 + row / 2);
    }

    DEV RowScales(const Params<P> &p, const Tile<P> &tile)
        : scales(scales_of<InputScales, true>(p, tile.expert))
    {
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            rows[pass] = source_row(p, tile, tile.first + smaller(row_of(pass), tile.rows - 1));
    }

    DEV Loaded load(const Tile<P> &tile, int k_block) const
    {
        Loaded out;
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            out.bits[pass] = scales.bits(
                rows[pass], tile.column(k_block) + thread % SCALE_BLOCKS * InputScales::BLOCK_K);
        return out;
    }

    DEV void store(char *staged, const Loaded &loaded) const
    {
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            if (const int row = row_of(pass); row < TILE_ROWS)
                *reinterpret_cast<float *>(staged +
                                           staged_at(thread % SCALE_BLOCKS, row / 8, row % 8)) =
                    InputScales::value(loaded.bits[pass]);
    }

    // The scales of a lane's two rows. If ROWS_ARE_A, those rows are in this octet and the next.
    static DEV RowTerms read(const char *staged, int span, int octet)
    {
        if constexpr (!ANY)
            return {};
        if constexpr (ROWS_ARE_A) {
            const Words<2> two = *reinterpret_cast<const Words<2> *>(
                staged + staged_at(span * SCALE_BLOCKS / P::SPANS, octet, lane_id() / 4));
            return {{__uint_as_float(two.at[0]), __uint_as_float(two.at[1])}};
        }
        const Words<4> four = *reinterpret_cast<const Words<4> *>(
            staged + staged_at(span * SCALE_BLOCKS / P::SPANS, octet / 2 * 2, lane_id() % 4 * 2));
        return {
            {__uint_as_float(four.at[octet % 2 * 2]), __uint_as_float(four.at[octet % 2 * 2 + 1])}};
    }
};
