// Gathers a tile's rows into the pipeline with cp.async, where they are not adjacent and TMA cannot
// load them. A producer has too few registers to keep a 64-bit address for each of its copies, so
// it keeps the rows' numbers instead.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

template <class P, class C> class GatheredRows
{
    // The warps take octets in turn. In each pass, a warp copies four rows in pieces of 16 bytes.
    static constexpr int WARPS = C::PRODUCERS / 32, PASSES = 2 * ceil_div(C::ROWS, 8 * WARPS);

    const int own = int(threadIdx.x % 128 / 32 * 8) + lane_id() / 8, piece = lane_id() % 8;
    const typename P::InputMatrix input;
    u32 sources[PASSES];

    static DEV constexpr int rows_before(int pass) { return pass % 2 * 4 + pass / 2 * 8 * WARPS; }

    template <class Stride>
    DEV void copy_with(Stride stride, char *stage, const Tile<P> &tile, int first)
    {
        const int column = 128 * first + 16 * piece;
        const char *start = opaque_global(input.data + column);
        const int rows_left = int(whole_word(tile.rows - own));
        UNROLLED_FOR (int pass = 0; pass < PASSES; pass++) {
            fence_operand(sources[pass]); // Or the compiler would hoist the addresses after all.
            const char *from = start + u64(sources[pass]) * stride;
            char *to =
                stage + swizzled_at<128>(own + pass % 2 * 4, piece) + pass / 2 * WARPS * 1024;
            UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++) {
                const bool real = P::PREPARED || P::K % P::K_BLOCK == 0 ||
                                  column + 128 * i < P::K * BYTES<P::INPUT>;
                cp_async_if(
                    rows_before(pass) < rows_left && has_k_block<C::STAGE_K_BLOCKS>(tile, first, i),
                    to + i * C::Rows::K_BLOCK_BYTES, from + (real ? 128 * i : -column), real);
            }
        }
    }

  public:
    DEV GatheredRows(const Params<P> &p, const Tile<P> &tile) : input(input_of(p, tile))
    {
        UNROLLED_FOR (int pass = 0; pass < PASSES; pass++)
            sources[pass] =
                input_row(p, tile, tile.first + smaller(own + rows_before(pass), tile.rows - 1));
    }

    // These warps barely keep up with FP8 wgmmas, and a 32-bit stride halves their multiplications.
    DEV void copy(char *stage, const Tile<P> &tile, int first)
    {
        if (input.stride >> 32)
            copy_with(input.stride, stage, tile, first);
        else
            copy_with(whole_word(u32(input.stride)), stage, tile, first);
    }
};
