// The input's block scales, for narrow MMAs. They go through registers to shared memory, so that
// any stride will do and a load can start a stage early.
#pragma once

#include "gemm/weights.cuh"

template <int TILE_ROWS, int THREADS> struct RowScales {
    static constexpr bool ANY = InputScales::HAS_BLOCKS;
    static constexpr int BLOCKS = ANY ? larger(CHUNK / InputScales::BLOCK_K, 1) : 1; // in a chunk
    // Reading them competes with wgmma for shared memory, so powers of two are staged as bf16.
    static constexpr Type STAGED = InputScales::TYPE == Type::e8m0 ? Type::bf16 : Type::f32;
    static constexpr int SIZE = BYTES<STAGED>, OCTETS = 8 / SIZE; // in one load
    static constexpr int PADDED_ROWS = ceil_div(TILE_ROWS, 32) * 32;
    static constexpr int CHUNK_BYTES = ANY ? SIZE * BLOCKS * PADDED_ROWS : 0;
    static constexpr int PASSES = ceil_div(BLOCKS * TILE_ROWS, THREADS);

    struct Loaded {
        u32 bits[PASSES];
    };

    const InputScales scales;
    const int thread = int(threadIdx.x % THREADS);
    u32 rows[PASSES];

    DEV int row_of(int pass) const { return (pass * THREADS + thread) / BLOCKS; }

    // A lane's two rows of several octets are adjacent.
    static DEV int staged_at(int block, int octet, int row)
    {
        const int load = octet / OCTETS * 4 + row / 2;
        return SIZE * (block * PADDED_ROWS + octet % OCTETS * 2 + row % 2) + 16 * load;
    }

    DEV RowScales(const Params &p, const Tile &tile)
        : scales(scales_of<InputScales, true>(p, tile.expert))
    {
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            rows[pass] = source_row(p, tile, tile.first + smaller(row_of(pass), tile.rows - 1));
    }

    DEV Loaded load(const Tile &tile, int chunk) const
    {
        Loaded out;
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            out.bits[pass] = scales.bits(rows[pass], tile.column(chunk) +
                                                         thread % BLOCKS * InputScales::BLOCK_K);
        return out;
    }

    DEV void store(char *staged, const Loaded &loaded) const
    {
        UNROLLED_FOR (int pass = 0; ANY && pass < PASSES; pass++)
            if (const int row = row_of(pass); row < TILE_ROWS)
                *reinterpret_cast<Stored<STAGED> *>(staged +
                                                    staged_at(thread % BLOCKS, row / 8, row % 8)) =
                    __float_as_uint(InputScales::value(loaded.bits[pass])) >> (32 - 8 * SIZE);
    }

    static DEV RowTerms read(const char *staged, int span, int octet)
    {
        if constexpr (!ANY)
            return {};
        const Words<4> four = *reinterpret_cast<const Words<4> *>(
            staged + staged_at(span * BLOCKS / SPANS, octet / OCTETS * OCTETS, lane_id() % 4 * 2));
        return {{widen<STAGED>(four.at, octet % OCTETS * 2),
                 widen<STAGED>(four.at, octet % OCTETS * 2 + 1)}};
    }
};
