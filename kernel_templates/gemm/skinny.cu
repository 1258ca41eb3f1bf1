// The skinny family, for a few rows per expert: many small blocks that stream weights straight to
// registers. SPLIT warps share a strip along K, and add up their sums in shared memory.
#include "gemm/epilogue.cuh"
#include "gemm/multiply.cuh"
#include "gemm/weights.cuh"

constexpr int ROWS = MJ_ROWS, WARPS = MJ_WARPS, SPLIT = MJ_SPLIT;
constexpr int DEPTH = MJ_DEPTH; // chunks that a warp has in flight
constexpr int TILE_STRIPS = WARPS / SPLIT;

static_assert(WARPS % SPLIT == 0, "every strip needs all of its warps");

using Rows = StagedRows<ROWS, 32>;

// Each warp has its own, so that the main loop needs no barrier across the block.
union WarpShared {
    char rows[DEPTH][Rows::CHUNK_BYTES];
    float sums[ROWS][32];
};

// One warp's share of a strip: DEPTH chunks out of every SPLIT * DEPTH.
struct Share {
    WarpShared &shared;
    const Weights weights;
    Chunk ahead[DEPTH];

    static DEV bool exists(int first, int index)
    {
        return first + (CHUNKS % DEPTH == 0 ? 0 : index) < CHUNKS;
    }

    DEV void fetch_weights(int first, int index)
    {
        if (exists(first, index))
            ahead[index] = weights.load<DEPTH>(first, index);
    }

    DEV void fetch_rows(const Rows &rows, int first, int index)
    {
        if (exists(first, index))
            rows.copy<1>(shared.rows[index], first + index);
        commit_copies();
    }

    DEV void multiply(Sums<ROWS> &sums, const Rows &rows, int start)
    {
        ROLLED_FOR (int first = start; first < CHUNKS; first += SPLIT * DEPTH) {
            UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
                if (!exists(first, i))
                    break;
                await_copies<DEPTH - 1>();
                __syncwarp(); // every lane's part of these rows has landed
                multiply_chunk<ROWS / 8, Rows>(sums, ahead[i], shared.rows[i]);
                fetch_weights(first + SPLIT * DEPTH, i);
                __syncwarp(); // no lane still reads them
                fetch_rows(rows, first + SPLIT * DEPTH, i);
            }
        }
    }
};

// Leaves each strip's total with its first warp, summed in a fixed order.
DEV void reduce_shares(Sums<ROWS> &sums, WarpShared *shared, int warp)
{
    UNROLLED_FOR (int i = 0; i < ROWS; i++)
        shared[warp].sums[i][lane_id()] = sums.slices[i % 2][i / 2];
    __syncthreads(); // every share is written
    if (warp % SPLIT != 0)
        return;
    UNROLLED_FOR (int share = 1; share < SPLIT; share++)
        UNROLLED_FOR (int i = 0; i < ROWS; i++)
            sums.slices[i % 2][i / 2] += shared[warp + share].sums[i][lane_id()];
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    const Tile tile = only_tile<ROWS, 8, TILE_STRIPS>(p, blockIdx.x);
    if (tile.rows == 0)
        return;
    if (tile.unrouted())
        return clear_tile<TILE_STRIPS, MJ_THREADS>(p, tile);

    auto &shared = shared_memory<WarpShared[WARPS]>();
    const int warp = int(threadIdx.x / 32), strip = tile.strip + warp / SPLIT;
    const bool real = STRIPS % TILE_STRIPS == 0 || strip < STRIPS;
    const int start = real ? warp % SPLIT * DEPTH : CHUNKS;
    Share share = {shared[warp], {p, tile.expert, strip}};
    UNROLLED_FOR (int i = 0; i < DEPTH; i++)
        share.fetch_weights(start, i);
    __syncwarp(); // keeps ptxas from moving those loads behind the ones that wait for the routes

    const Rows rows(p, tile);
    UNROLLED_FOR (int i = 0; i < DEPTH; i++)
        share.fetch_rows(rows, start, i);
    const Epilogue<ROWS> epilogue(p, tile);
    Sums<ROWS> sums;
    share.multiply(sums, rows, start);
    if constexpr (SPLIT > 1)
        reduce_shares(sums, shared, warp);
    if (real && warp % SPLIT == 0)
        epilogue.store(sums, tile, strip);
}
