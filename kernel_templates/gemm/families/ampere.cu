// The ampere family, for many rows per expert on cards without wgmma: a block per tile, a ring of
// stages that all warps fill, and mma.sync. A warp owns a strip.
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/mma_sync.cuh"
#include "ptx/pdl.cuh"

constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP, WARPS = MJ_WARPS;
constexpr int STAGES = MJ_STAGES, STAGE_K_BLOCKS = MJ_DEPTH;

static_assert(STAGES >= 2, "one stage loads while another is multiplied");

using Rows = StagedRows<ROWS, MJ_THREADS>;
using Scaling = RowScales<ROWS, MJ_THREADS>;

struct Stage {
    char rows[STAGE_K_BLOCKS * (Rows::K_BLOCK_BYTES + Scaling::K_BLOCK_BYTES)];
    char weights[WARPS * Weights::stage_bytes(STAGE_K_BLOCKS)];

    DEV char *scales(int i)
    {
        return rows + STAGE_K_BLOCKS * Rows::K_BLOCK_BYTES + i * Scaling::K_BLOCK_BYTES;
    }
};

struct Pipeline {
    Stage (&stages)[STAGES];
    const Tile &tile;
    const Rows rows;
    const Scaling scaling;
    WeightReader<WARPS, STAGE_K_BLOCKS> reader;
    Scaling::Loaded scales[STAGE_K_BLOCKS];

    DEV int first_k_block(int iteration) const { return tile.begin() + iteration * STAGE_K_BLOCKS; }

    // Empty past the last round, so that the count of pending groups stays true.
    DEV void fetch(int iteration) const
    {
        if (first_k_block(iteration) < tile.end()) {
            Stage &stage = stages[u32(iteration) % STAGES];
            reader.weights.copy<WARPS, STAGE_K_BLOCKS>(stage.weights, reader.slot, tile,
                                                       first_k_block(iteration));
            rows.copy<STAGE_K_BLOCKS>(stage.rows, tile, first_k_block(iteration));
        }
        cp_async_commit_group();
    }

    DEV void load_scales(int iteration)
    {
        UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++)
            scales[i] = scaling.load(tile, first_k_block(iteration) + i);
    }

    DEV Stage &await(int iteration)
    {
        Stage &stage = stages[u32(iteration) % STAGES];
        UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++)
            scaling.store(stage.scales(i), scales[i]);
        load_scales(iteration + 1);
        cp_async_wait_group<STAGES - 2>();
        __syncthreads(); // this round has landed, and no warp still reads the one before
        return stage;
    }
};

template <int WIDTH> DEV void multiply_tile(Accumulator<ROWS> &accum, Pipeline &pipeline)
{
    ROLLED_FOR (int iteration = 0; pipeline.first_k_block(iteration) < pipeline.tile.end();
                iteration++) {
        Stage &stage = pipeline.await(iteration);
        pipeline.fetch(iteration + STAGES - 1);
        UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++) {
            if (!pipeline.tile.has_k_block<STAGE_K_BLOCKS>(pipeline.first_k_block(iteration), i))
                break;
            const KBlock k_block = pipeline.reader.read(stage.weights, i);
            pipeline.reader.load_ahead(pipeline.first_k_block(iteration), i);
            multiply_k_block<WIDTH / 8>(accum, k_block,
                                        {stage.rows + i * Rows::K_BLOCK_BYTES, stage.scales(i)});
        }
    }
}

DEV void run_cta(const Params &p, u32 cta)
{
    const Tile tile = only_tile<ROWS, ROW_STEP, WARPS>(p, cta);
    if (tile.rows == 0)
        return;
    if (tile.is_zero())
        return clear_tile<WARPS, MJ_THREADS>(p, tile);

    // Warps past the last strip stay: they are needed to copy rows.
    const int warp = int(threadIdx.x / 32);
    Pipeline pipeline = {
        dynamic_smem<Stage[STAGES]>(), tile, {p, tile}, {p, tile}, {p, tile, warp}};
    UNROLLED_FOR (int iteration = 0; iteration < STAGES - 1; iteration++)
        pipeline.fetch(iteration);
    pipeline.load_scales(0);

    Epilogue<ROWS> epilogue(p, tile, tile.strip + warp);
    Accumulator<ROWS> accum;
    with_width<ROWS, ROW_STEP>(tile.rows,
                               [&](auto width) { multiply_tile<width.value>(accum, pipeline); });
    if constexpr (SCALE_WARPS > 0)
        __syncthreads(); // the ring is free for the maxima
    epilogue.store(accum, RowMaxima<ROWS, WARPS>{pipeline.stages[0].rows, warp});
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    pdl_wait_and_launch();
    for_each_tile<true>(p, [&](u32 cta) { run_cta(p, cta); });
}
