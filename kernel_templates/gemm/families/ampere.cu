// The ampere family, for many rows per expert on cards without wgmma: a block per tile, a ring of
// stages that all warps fill, and mma.sync. A warp owns a strip.
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/mma_sync.cuh"
#include "ptx/pdl.cuh"

constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP, WARPS = MJ_WARPS;
constexpr int STAGES = MJ_STAGES, STAGE_CHUNKS = MJ_DEPTH;

static_assert(STAGES >= 2, "one stage loads while another is multiplied");

using Rows = StagedRows<ROWS, MJ_THREADS>;
using Scaling = RowScales<ROWS, MJ_THREADS>;

struct Stage {
    char rows[STAGE_CHUNKS * (Rows::CHUNK_BYTES + Scaling::CHUNK_BYTES)];
    char weights[WARPS * Weights::stage_bytes(STAGE_CHUNKS)];

    DEV char *scales(int i)
    {
        return rows + STAGE_CHUNKS * Rows::CHUNK_BYTES + i * Scaling::CHUNK_BYTES;
    }
};

struct Ring {
    Stage (&stages)[STAGES];
    const Tile &tile;
    const Rows rows;
    const Scaling scaling;
    WeightReader<WARPS, STAGE_CHUNKS> reader;
    Scaling::Loaded scales[STAGE_CHUNKS];

    DEV int first_chunk(int round) const { return tile.begin() + round * STAGE_CHUNKS; }

    // Empty past the last round, so that the count of pending groups stays true.
    DEV void fetch(int round) const
    {
        if (first_chunk(round) < tile.end()) {
            Stage &stage = stages[u32(round) % STAGES];
            reader.weights.copy<WARPS, STAGE_CHUNKS>(stage.weights, reader.slot, tile,
                                                     first_chunk(round));
            rows.copy<STAGE_CHUNKS>(stage.rows, tile, first_chunk(round));
        }
        commit_copies();
    }

    DEV void load_scales(int round)
    {
        UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++)
            scales[i] = scaling.load(tile, first_chunk(round) + i);
    }

    DEV Stage &await(int round)
    {
        Stage &stage = stages[u32(round) % STAGES];
        UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++)
            scaling.store(stage.scales(i), scales[i]);
        load_scales(round + 1);
        await_copies<STAGES - 2>();
        __syncthreads(); // this round has landed, and no warp still reads the one before
        return stage;
    }
};

template <int WIDTH> DEV void multiply_tile(Sums<ROWS> &sums, Ring &ring)
{
    ROLLED_FOR (int round = 0; ring.first_chunk(round) < ring.tile.end(); round++) {
        Stage &stage = ring.await(round);
        ring.fetch(round + STAGES - 1);
        UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++) {
            if (!ring.tile.has_chunk<STAGE_CHUNKS>(ring.first_chunk(round), i))
                break;
            const Chunk chunk = ring.reader.read(stage.weights, i);
            ring.reader.load_ahead(ring.first_chunk(round), i);
            multiply_chunk<WIDTH / 8>(sums, chunk,
                                      {stage.rows + i * Rows::CHUNK_BYTES, stage.scales(i)});
        }
    }
}

DEV void run_block(const Params &p, u32 block)
{
    const Tile tile = only_tile<ROWS, ROW_STEP, WARPS>(p, block);
    if (tile.rows == 0)
        return;
    if (tile.is_zero())
        return clear_tile<WARPS, MJ_THREADS>(p, tile);

    // Warps past the last strip stay: they are needed to copy rows.
    const int warp = int(threadIdx.x / 32);
    Ring ring = {shared_memory<Stage[STAGES]>(), tile, {p, tile}, {p, tile}, {p, tile, warp}};
    UNROLLED_FOR (int round = 0; round < STAGES - 1; round++)
        ring.fetch(round);
    ring.load_scales(0);

    Epilogue<ROWS> epilogue(p, tile, tile.strip + warp);
    Sums<ROWS> sums;
    with_width<ROWS, ROW_STEP>(tile.rows,
                               [&](auto width) { multiply_tile<width.value>(sums, ring); });
    if constexpr (SCALE_WARPS > 0)
        __syncthreads(); // the ring is free for the maxima
    epilogue.store(sums, RowMaxima<ROWS, WARPS>{ring.stages[0].rows, warp});
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    join_chain();
    for_each_tile<true>(p, [&](u32 block) { run_block(p, block); });
}
