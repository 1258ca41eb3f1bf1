// The step before a GEMM whose activations it can't read in place. Copies each route's row to its
// sorted position in the workspace: aligned, padded with zeros, and in its expert's order of K.
#include "gemm/scheduler.cuh"

using Bits = Either<BYTES<INPUT> == 4, u32, u16>;

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const __grid_constant__ Params p)
{
    constexpr int PADDED = ceil_div(K, 8) * 8, TILE_COLUMNS = MJ_THREADS;
    constexpr int BLOCKS_PER_TILE = ceil_div(PADDED, TILE_COLUMNS);
    const Tile tile = only_tile<8, 8, STRIPS>(p, blockIdx.x / BLOCKS_PER_TILE);
    const int k = int(blockIdx.x % BLOCKS_PER_TILE * TILE_COLUMNS + threadIdx.x);
    if (tile.rows == 0 || tile.unrouted() || k >= PADDED)
        return;

    u32 column = k;
    if (MJ_COLUMNS_AT != 0 && k < K)
        column = reinterpret_cast<const u32 *>(p.weights + tile.expert * p.expert_stride +
                                               MJ_COLUMNS_AT)[k];
    Bits values[8];
    UNROLLED_FOR (int row = 0; row < 8; row++)
        if (row < tile.rows)
            values[row] =
                column < K ? reinterpret_cast<const Bits *>(input_row(p, tile.first + row))[column]
                           : 0;
    UNROLLED_FOR (int row = 0; row < 8; row++)
        if (row < tile.rows)
            reinterpret_cast<Bits *>(p.output + (tile.first + row) * p.output_stride)[k] =
                values[row];
}
