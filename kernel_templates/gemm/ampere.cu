// The ampere family, for many rows per expert on cards without wgmma: a block per tile, a ring of
// stages that all warps fill, and mma.sync. A warp owns a strip.
#include "gemm/epilogue.cuh"
#include "gemm/multiply.cuh"
#include "gemm/weights.cuh"

constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP, WARPS = MJ_WARPS;
constexpr int STAGES = MJ_STAGES, STAGE_CHUNKS = MJ_DEPTH, ROUNDS = ceil_div(CHUNKS, STAGE_CHUNKS);

static_assert(STAGES >= 2, "one stage loads while another is multiplied");

using Rows = StagedRows<ROWS, MJ_THREADS>;

struct Stage {
    char rows[STAGE_CHUNKS * Rows::CHUNK_BYTES];
    char weights[WARPS][Weights::stage_bytes(STAGE_CHUNKS)];
};

struct Ring {
    Stage (&stages)[STAGES];
    const Rows rows;
    const Weights weights;
    const int warp;

    // Empty past the last round, so that the count of pending groups stays true.
    DEV void fetch(int round) const
    {
        if (round < ROUNDS) {
            Stage &stage = stages[u32(round) % STAGES];
            weights.copy<STAGE_CHUNKS>(stage.weights[warp], round * STAGE_CHUNKS);
            rows.copy<STAGE_CHUNKS>(stage.rows, round * STAGE_CHUNKS);
        }
        commit_copies();
    }

    DEV const Stage &await(int round) const
    {
        await_copies<STAGES - 2>();
        __syncthreads(); // this round has landed, and no warp still reads the one before
        return stages[u32(round) % STAGES];
    }
};

template <int WIDTH> DEV void multiply_tile(Sums<ROWS> &sums, const Ring &ring)
{
    ROLLED_FOR (int round = 0; round < ROUNDS; round++) {
        const Stage &stage = ring.await(round);
        ring.fetch(round + STAGES - 1);
        UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++) {
            if (CHUNKS % STAGE_CHUNKS == i && i > 0 && round == ROUNDS - 1)
                break;
            multiply_chunk<WIDTH / 8, Rows>(sums, Weights::read(stage.weights[ring.warp], i),
                                            stage.rows + i * Rows::CHUNK_BYTES);
        }
    }
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    const Tile tile = only_tile<ROWS, ROW_STEP, WARPS>(p, blockIdx.x);
    if (tile.rows == 0)
        return;
    if (tile.unrouted())
        return clear_tile<WARPS, MJ_THREADS>(p, tile);

    // Warps past the last strip repeat it: they are needed to copy rows.
    const int warp = warp_id(), strip = smaller(tile.strip + warp, STRIPS - 1);
    const Ring ring = {shared_memory<Stage[STAGES]>(), {p, tile}, {p, tile.expert, strip}, warp};
    UNROLLED_FOR (int round = 0; round < STAGES - 1; round++)
        ring.fetch(round);

    const Epilogue<ROWS> epilogue(p, tile);
    Sums<ROWS> sums;
    with_width<ROWS, ROW_STEP>(tile.rows,
                               [&](auto width) { multiply_tile<width.value>(sums, ring); });
    if (tile.strip + warp < STRIPS)
        epilogue.store(sums, tile, strip);
}
