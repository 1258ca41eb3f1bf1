// Gathering a tile's rows into the ring. Producers have too few registers for an address to each
// of their copies, so a warp's lanes hold its rows' numbers, and hand them round.
#pragma once

#include "gemm/hopper/ring.cuh"

class GatheredRows
{
    // The warps take octets in turn, four rows at a time.
    static constexpr int WARPS = PRODUCERS / 32, OCTETS = ceil_div(ROWS, 8 * WARPS);
    static constexpr int HELD = ceil_div(OCTETS, 4);

    const int warp = int(threadIdx.x % 128 / 32), piece = lane_id() % 8;
    const InputMatrix input;
    int sources[HELD]; // negative past the tile's last row

  public:
    DEV GatheredRows(const Params &p, const Tile &tile) : input(input_of(p, tile))
    {
        UNROLLED_FOR (int i = 0; i < HELD; i++) {
            const int row = ((4 * i + lane_id() / 8) * WARPS + warp) * 8 + lane_id() % 8;
            const u32 source = input_row(p, tile, tile.first + smaller(row, tile.rows - 1));
            sources[i] = row < tile.rows ? int(source) : -1;
        }
    }

    DEV void copy(char *stage, const Tile &tile, int first) const
    {
        const int column = 128 * first + 16 * piece, own = 8 * warp + lane_id() / 8;
        const char *start = held(input.data + column);
        UNROLLED_FOR (int pass = 0; pass < 2 * OCTETS; pass++) {
            const int source =
                __shfl_sync(ALL_LANES, sources[pass / 8], pass % 8 * 4 + lane_id() / 8);
            const char *from = start + u32(source) * input.stride;
            char *to = stage + Rows::staged_at(own + pass % 2 * 4, piece) + pass / 2 * WARPS * 1024;
            UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++) {
                const bool real = K % CHUNK == 0 || column + 128 * i < K * BYTES<INPUT>;
                copy_async_if(source >= 0 && tile.has_chunk<STAGE_CHUNKS>(first, i),
                              to + i * Rows::CHUNK_BYTES, from + (real ? 128 * i : -column), real);
            }
        }
    }
};
