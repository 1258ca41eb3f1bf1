// The input's block scales, for narrow MMAs. They go through registers to shared memory, so that
// any stride will do and a load can start a stage early.
#pragma once

#include "gemm/operands/weights.cuh"

template <int TILE_ROWS, int THREADS, bool ROWS_ARE_A = false> struct RowScales {
    static constexpr bool ANY = InputScales::HAS_BLOCKS;
    static constexpr int BLOCKS = ANY ? larger(K_BLOCK / InputScales::BLOCK_K, 1) : 1; // in a chunk

    static constexpr int PADDED_ROWS = ceil_div(TILE_ROWS, 16) * 16;
    static constexpr int K_BLOCK_BYTES = ANY ? 4 * BLOCKS * PADDED_ROWS : 0;
    static constexpr int PASSES = ceil_div(BLOCKS * TILE_ROWS, THREADS);

    struct Loaded {
        u32 bits[PASSES];
    };

    const InputScales scales;
    const int thread = int(threadIdx.x % THREADS);
    u32 rows[PASSES];

    DEV int row_of(int pass) const { return (pass * THREADS + thread) / BLOCKS; }

    // A lane's rows of two octets are adjacent: two of each, or one if ROWS_ARE_A.
    static DEV int staged_at(int block, int octet, int row)
    {
        if constexpr (ROWS_ARE_A)
            return 4 * (block * PADDED_ROWS + octet / 2 * 16 + 2 * row + octet % 2);
        return 4 * (block * PADDED_ROWS + octet % 2 * 2 + row % 2) + 16 * (octet / 2 * 4 + row / 2);
    }

    DEV RowScales(const Params &p, const Tile &tile)
        : scales(scales_of<InputScales, true>(p, tile.expert))
    {
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            rows[pass] = source_row(p, tile, tile.first + smaller(row_of(pass), tile.rows - 1));
    }

    DEV Loaded load(const Tile &tile, int k_block) const
    {
        Loaded out;
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            out.bits[pass] = scales.bits(rows[pass], tile.column(k_block) +
                                                         thread % BLOCKS * InputScales::BLOCK_K);
        return out;
    }

    DEV void store(char *staged, const Loaded &loaded) const
    {
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            if (const int row = row_of(pass); row < TILE_ROWS)
                *reinterpret_cast<float *>(staged + staged_at(thread % BLOCKS, row / 8, row % 8)) =
                    InputScales::value(loaded.bits[pass]);
    }

    // If ROWS_ARE_A, those of this octet and the next.
    static DEV RowTerms read(const char *staged, int span, int octet)
    {
        if constexpr (!ANY)
            return {};
        if constexpr (ROWS_ARE_A) {
            const Words<2> two = *reinterpret_cast<const Words<2> *>(
                staged + staged_at(span * BLOCKS / SPANS, octet, lane_id() / 4));
            return {{__uint_as_float(two.at[0]), __uint_as_float(two.at[1])}};
        }
        const Words<4> four = *reinterpret_cast<const Words<4> *>(
            staged + staged_at(span * BLOCKS / SPANS, octet / 2 * 2, lane_id() % 4 * 2));
        return {
            {__uint_as_float(four.at[octet % 2 * 2]), __uint_as_float(four.at[octet % 2 * 2 + 1])}};
    }
};
