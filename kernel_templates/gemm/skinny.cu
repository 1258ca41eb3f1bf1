// The skinny family, for a few rows per expert: many small blocks that stream weights straight to
// registers. SPLIT warps share a strip along K, and add up their sums in shared memory.
#include "gemm/epilogue.cuh"
#include "gemm/multiply.cuh"
#include "gemm/weights.cuh"

constexpr int ROWS = MJ_ROWS, WARPS = MJ_WARPS, SPLIT = MJ_SPLIT;
constexpr int DEPTH = MJ_DEPTH; // chunks that a warp has in flight
constexpr int TILE_STRIPS = WARPS / SPLIT;

static_assert(WARPS % SPLIT == 0, "every strip needs all of its warps");

struct Partials {
    float sums[WARPS][ROWS][32];
};

DEV bool exists(int first, int index)
{
    return first + (CHUNKS % DEPTH == 0 ? 0 : index) < CHUNKS;
}

// One warp's share of a strip: DEPTH chunks out of every SPLIT * DEPTH.
struct Share {
    const Weights weights;
    Chunk ahead[DEPTH];

    DEV void fetch(int first, int index)
    {
        if (exists(first, index))
            ahead[index] = weights.load<DEPTH>(first, index);
    }

    DEV void multiply(Sums<ROWS> &sums, const GlobalRows<ROWS> &rows, int start)
    {
#pragma unroll 1
        for (int first = start; first < CHUNKS; first += SPLIT * DEPTH) {
            RowFragments next = rows.fragments(first, 0);
            UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
                if (!exists(first, i))
                    break;
                const RowFragments own = next;
                if (i + 1 < DEPTH && exists(first, i + 1))
                    next = rows.fragments(first + i + 1, 0);
                multiply_chunk<ROWS / 8>(sums, ahead[i], [&](int octet) {
                    return octet ? rows.fragments(first + i, octet) : own;
                });
                fetch(first + SPLIT * DEPTH, i);
            }
        }
    }
};

// Leaves each strip's total with its first warp, summed in a fixed order.
DEV void reduce_shares(Sums<ROWS> &sums, int warp)
{
    auto &partials = shared_memory<Partials>().sums;
    UNROLLED_FOR (int i = 0; i < ROWS; i++)
        partials[warp][i][lane_id()] = sums.slices[i % 2][i / 2];
    __syncthreads(); // every share is written
    if (warp % SPLIT != 0)
        return;
    UNROLLED_FOR (int share = 1; share < SPLIT; share++)
        UNROLLED_FOR (int i = 0; i < ROWS; i++)
            sums.slices[i % 2][i / 2] += partials[warp + share][i][lane_id()];
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    const Tile tile = only_tile<ROWS, 8, TILE_STRIPS>(p, blockIdx.x);
    if (tile.rows == 0)
        return;
    if (tile.unrouted())
        return clear_tile<TILE_STRIPS, MJ_THREADS>(p, tile);

    const int warp = int(threadIdx.x / 32), strip = tile.strip + warp / SPLIT;
    const bool real = STRIPS % TILE_STRIPS == 0 || strip < STRIPS;
    const int start = real ? warp % SPLIT * DEPTH : CHUNKS;
    Share share = {{p, tile.expert, strip}};
    UNROLLED_FOR (int i = 0; i < DEPTH; i++)
        share.fetch(start, i);
    __syncwarp(); // keeps ptxas from moving those loads behind the ones that wait for the routes

    const GlobalRows<ROWS> rows(p, tile);
    const Epilogue<ROWS> epilogue(p, tile);
    Sums<ROWS> sums;
    share.multiply(sums, rows, start);
    if constexpr (SPLIT > 1)
        reduce_shares(sums, warp);
    if (real && warp % SPLIT == 0)
        epilogue.store(sums, tile, strip);
}
