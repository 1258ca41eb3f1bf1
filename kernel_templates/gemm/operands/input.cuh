// Stages the input's rows in smem, and loads them as the MMA's B operand.
//
// Each row must be aligned to 16 bytes and have a multiple of 16 bytes. Where the caller's rows do
// not, the prepare pass copies them first. Columns past K read as zero.
#pragma once

#include "gemm/groups.cuh"
#include "gemm/swizzle.cuh"
#include "ptx/memory.cuh"

// One lane's B fragments for an octet and half a K block: two registers for each of two K steps.
template <int TERMS> struct RowFragments {
    u32 terms[TERMS][4];
};

// A staged K block is PANELS panels of TILE_ROWS rows by 128 bytes, in the 128-byte swizzle. Rows
// past the tile's last hold garbage, which only reaches accumulators that are never stored.
template <class P, int TILE_ROWS, int THREADS> struct StagedRows {
    static constexpr int PANELS = P::INPUT == Type::f32 ? 2 : 1;

    // Unless it may be rounded, an f32 is multiplied as the sum of two bf16 terms, which keep 16
    // bits of its mantissa.
    static constexpr int TERMS = P::ROUNDS_INPUT ? 1 : PANELS;

    static constexpr int PANEL_BYTES = TILE_ROWS * 128, K_BLOCK_BYTES = PANELS * PANEL_BYTES;
    static constexpr int PASS_ROWS = THREADS / 8, PASSES = ceil_div(TILE_ROWS, PASS_ROWS);

    const int row = int(threadIdx.x % THREADS / 8), piece = int(threadIdx.x % 8);
    const char *from[PASSES];

    DEV StagedRows(const Params<P> &p, const Tile<P> &tile)
    {
        UNROLLED_FOR (int pass = 0; pass < PASSES; pass++) {
            const int position = tile.first + smaller(pass * PASS_ROWS + row, tile.rows - 1);
            from[pass] = opaque_global(input_of(p, tile).address(input_row(p, tile, position), 0) +
                                       16 * piece);
        }
    }

    // THREADS threads start copying the K blocks [first, first + COUNT) with cp.async.
    template <int COUNT> DEV void copy(char *stage, const Tile<P> &tile, int first) const
    {
        UNROLLED_FOR (int i = 0; i < COUNT * PANELS; i++) {
            if (!has_k_block<COUNT>(tile, first, i / PANELS))
                break;
            const i64 offset = i64(first) * (PANELS * 128) + i * 128;
            const bool real = P::PREPARED || P::K % P::K_BLOCK == 0 ||
                              offset + 16 * piece < P::K * BYTES<P::INPUT>;
            UNROLLED_FOR (int pass = 0; pass < PASSES; pass++)
                cp_async_if(pass * PASS_ROWS + row < tile.rows,
                            stage + i * PANEL_BYTES +
                                swizzled_at<128>(pass * PASS_ROWS + row, piece),
                            from[pass] + (real ? offset : -16 * piece), real);
        }
    }

    static DEV RowFragments<TERMS> fragments(const char *k_block, int octet, int half)
    {
        return fragments_of(k_block, half, [=](int column, int) { return 8 * octet + column; });
    }

    // row_of(column, step) names the row that a column of operand B has in a K step.
    template <class RowOf>
    static DEV RowFragments<TERMS> fragments_of(const char *k_block, int half, RowOf row_of)
    {
        RowFragments<TERMS> out;
        if constexpr (PANELS == 1) {
            const int row = row_of(lane_id() % 8, 2 * half + lane_id() / 16);
            const Words<4> four =
                ldmatrix(k_block + swizzled_at<128>(row, 4 * half + lane_id() / 8));
            UNROLLED_FOR (int i = 0; i < 4; i++)
                out.terms[0][i] = four.at[i];
        } else {
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                const int at = swizzled_at<128>(row_of(lane_id() / 4, 2 * half + i / 2),
                                                2 * i + lane_id() / 2 % 2) +
                               lane_id() % 2 * 8;
                const Words<2> two =
                    *reinterpret_cast<const Words<2> *>(k_block + half * PANEL_BYTES + at);
                const float a = __uint_as_float(two.at[0]), b = __uint_as_float(two.at[1]);
                const u32 rounded = out.terms[0][i] = Bf16::pack(P::HALVING * a, P::HALVING * b);
                if constexpr (TERMS == 2)
                    out.terms[1][i] =
                        Bf16::pack(a - Bf16::widen(rounded, 0), b - Bf16::widen(rounded, 1));
            }
        }
        return out;
    }
};
