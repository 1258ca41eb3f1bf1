// Activations as the MMA's B operand. Rows are aligned to 16 bytes and run to a multiple of 8:
// the prepare step sees to that. Columns past K read as zero.
#pragma once

#include "gemm/scheduler.cuh"
#include "ptx/memory.cuh"

// An f32 is multiplied as two bf16 terms, which keep 16 of its bits.
constexpr int TERMS = INPUT == Type::f32 ? 2 : 1;

DEV bool within_k(int k)
{
    return K % CHUNK == 0 || k < K;
}

// A row of the tile, at this lane's first column.
DEV const char *lane_columns(const Params &p, const Tile &tile, int row)
{
    return held(input_row(p, tile.first + smaller(row, tile.rows - 1)) +
                lane_id() % 4 * 2 * BYTES<INPUT>);
}

// This lane's two columns of every 8, for run `eight` of a chunk.
DEV Words<TERMS> load_two(const char *columns, int chunk, int eight)
{
    const char *from = columns + i64(chunk) * (CHUNK * BYTES<INPUT>)+eight * 8 * BYTES<INPUT>;
    return within_k(chunk * CHUNK + 8 * eight) ? *reinterpret_cast<const Words<TERMS> *>(from)
                                               : Words<TERMS>{};
}

// One lane's B fragments for 8 rows and one chunk: [term][2 * step + half].
struct RowFragments {
    u32 terms[TERMS][2 * STEPS];
};

// Straight from global memory. Lanes past the tile's rows repeat its last one.
template <int WIDTH> struct GlobalRows {
    const char *rows[WIDTH / 8];

    DEV GlobalRows(const Params &p, const Tile &tile)
    {
        UNROLLED_FOR (int octet = 0; octet < WIDTH / 8; octet++)
            rows[octet] = lane_columns(p, tile, 8 * octet + lane_id() / 4);
    }

    DEV RowFragments fragments(int chunk, int octet) const
    {
        RowFragments out;
        UNROLLED_FOR (int i = 0; i < 2 * STEPS; i++) {
            const Words<TERMS> two = load_two(rows[octet], chunk, i);
            out.terms[0][i] = two.at[0];
            if constexpr (TERMS == 2) {
                const float a = widen<INPUT>(two.at, 0), b = widen<INPUT>(two.at, 1);
                const u32 rounded = out.terms[0][i] = Bf16::pack(a, b);
                out.terms[TERMS - 1][i] =
                    Bf16::pack(a - Bf16::widen(rounded, 0), b - Bf16::widen(rounded, 1));
            }
        }
        return out;
    }
};

// Through shared memory, where a chunk is TILE_ROWS rows of 128 bytes in the 128-byte swizzle.
// Rows past the tile's hold garbage, which only reaches sums that are never stored.
template <int TILE_ROWS, int THREADS> struct StagedRows {
    static constexpr int CHUNK_BYTES = TILE_ROWS * 128;
    static constexpr int PASS_ROWS = THREADS / 8, PASSES = ceil_div(TILE_ROWS, PASS_ROWS);

    const int row = int(threadIdx.x % THREADS / 8), piece = int(threadIdx.x % 8), tile_rows;
    const char *from[PASSES];

    static DEV int staged_at(int row, int piece) { return row * 128 + (piece ^ (row & 7)) * 16; }

    DEV StagedRows(const Params &p, const Tile &tile) : tile_rows(tile.rows)
    {
        UNROLLED_FOR (int pass = 0; pass < PASSES; pass++)
            from[pass] =
                held(input_row(p, tile.first + smaller(pass * PASS_ROWS + row, tile.rows - 1)) +
                     16 * piece);
    }

    // THREADS threads copy chunks [first, first + COUNT).
    template <int COUNT> DEV void copy(char *stage, int first) const
    {
        UNROLLED_FOR (int i = 0; i < COUNT; i++) {
            if (CHUNKS % COUNT != 0 && first + i >= CHUNKS)
                break;
            const bool real = within_k((first + i) * CHUNK + 8 * piece);
            const i64 offset = real ? i64(first + i) * 128 : -16 * piece;
            UNROLLED_FOR (int pass = 0; pass < PASSES; pass++)
                if (pass * PASS_ROWS + row < tile_rows)
                    copy_async(stage + i * CHUNK_BYTES + staged_at(pass * PASS_ROWS + row, piece),
                               from[pass] + offset, real);
        }
    }

    static DEV RowFragments fragments(const char *stage, int index, int octet)
    {
        RowFragments out;
        UNROLLED_FOR (int half = 0; half < 2; half++) {
            const int at = staged_at(8 * octet + lane_id() % 8, 4 * half + lane_id() / 8);
            const Words<4> four = load_matrices(stage + index * CHUNK_BYTES + at);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                out.terms[0][4 * half + i] = four.at[i];
        }
        return out;
    }
};
