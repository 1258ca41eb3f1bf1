// Gathering a tile's rows into the ring. Producers have too few registers for an address to each
// of their copies, so they keep the rows' numbers.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

class GatheredRows
{
    // The warps take octets in turn, four rows at a time.
    static constexpr int WARPS = PRODUCERS / 32, PASSES = 2 * ceil_div(ROWS, 8 * WARPS);

    const int own = int(threadIdx.x % 128 / 32 * 8) + lane_id() / 8, piece = lane_id() % 8;
    const InputMatrix input;
    int sources[PASSES]; // negative past the tile's last row

  public:
    DEV GatheredRows(const Params &p, const Tile &tile) : input(input_of(p, tile))
    {
        UNROLLED_FOR (int pass = 0; pass < PASSES; pass++) {
            const int row = own + pass % 2 * 4 + pass / 2 * 8 * WARPS;
            const u32 source = input_row(p, tile, tile.first + smaller(row, tile.rows - 1));
            sources[pass] = row < tile.rows ? int(source) : -1;
        }
    }

    DEV void copy(char *stage, const Tile &tile, int first)
    {
        const int column = 128 * first + 16 * piece;
        const char *start = opaque_global(input.data + column);
        UNROLLED_FOR (int pass = 0; pass < PASSES; pass++) {
            fence_operand(sources[pass]); // or the compiler would keep the addresses after all
            const char *from = start + u32(sources[pass]) * input.stride;
            char *to = stage + Rows::staged_at(own + pass % 2 * 4, piece) + pass / 2 * WARPS * 1024;
            UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++) {
                const bool real =
                    MJ_PREPARED || K % K_BLOCK == 0 || column + 128 * i < K * BYTES<INPUT>;
                cp_async_if(sources[pass] >= 0 && tile.has_k_block<STAGE_K_BLOCKS>(first, i),
                            to + i * Rows::K_BLOCK_BYTES, from + (real ? 128 * i : -column), real);
            }
        }
    }
};
