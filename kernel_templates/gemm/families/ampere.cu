// The ampere family, for many rows per expert on cards without wgmma. Each CTA computes one tile.
// All its warps fill a pipeline of stages with cp.async, and each multiplies its own strip with
// mma.sync.
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/mma_sync.cuh"
#include "ptx/pdl.cuh"

template <class P, class Config> struct Ampere {
    static constexpr int THREADS = Config::THREADS, WARPS = Config::WARPS;
    static constexpr int ROWS = Config::ROWS, ROW_STEP = Config::ROW_STEP;
    static constexpr int STAGES = Config::STAGES, STAGE_K_BLOCKS = Config::STAGE_K_BLOCKS;

    static_assert(STAGES >= 2, "one stage loads while another is multiplied");

    using Rows = StagedRows<P, ROWS, THREADS>;
    using Scaling = RowScales<P, ROWS, THREADS>;

    struct Stage {
        char rows[STAGE_K_BLOCKS * (Rows::K_BLOCK_BYTES + Scaling::K_BLOCK_BYTES)];
        char weights[WARPS * Weights<P>::stage_bytes(STAGE_K_BLOCKS)];

        DEV char *scales(int i)
        {
            return rows + STAGE_K_BLOCKS * Rows::K_BLOCK_BYTES + i * Scaling::K_BLOCK_BYTES;
        }
    };

    struct Pipeline {
        Stage (&stages)[STAGES];
        const Tile<P> &tile;
        const Rows rows;
        const Scaling scaling;
        WeightReader<P, WARPS, STAGE_K_BLOCKS> reader;
        typename Scaling::Loaded scales[STAGE_K_BLOCKS];

        DEV int first_k_block(int iteration) const
        {
            return tile.begin() + iteration * STAGE_K_BLOCKS;
        }

        // Past the last stage this still commits an empty group, so that await() can always wait
        // for the same number of pending groups.
        DEV void fetch(int iteration) const
        {
            if (first_k_block(iteration) < tile.end()) {
                Stage &stage = stages[u32(iteration) % STAGES];
                reader.weights.template copy<WARPS, STAGE_K_BLOCKS>(stage.weights, reader.slot,
                                                                    tile, first_k_block(iteration));
                rows.template copy<STAGE_K_BLOCKS>(stage.rows, tile, first_k_block(iteration));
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
            __syncthreads(); // This stage has landed, and no warp still reads the one before.
            return stage;
        }
    };

    template <int WIDTH> static DEV void multiply_tile(Accumulator<ROWS> &accum, Pipeline &pipeline)
    {
        ROLLED_FOR (int iteration = 0; pipeline.first_k_block(iteration) < pipeline.tile.end();
                    iteration++) {
            Stage &stage = pipeline.await(iteration);
            pipeline.fetch(iteration + STAGES - 1);
            UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++) {
                if (!has_k_block<STAGE_K_BLOCKS>(pipeline.tile, pipeline.first_k_block(iteration),
                                                 i))
                    break;
                const KBlock<P> k_block = pipeline.reader.read(stage.weights, i);
                pipeline.reader.load_ahead(pipeline.first_k_block(iteration), i);
                multiply_k_block<WIDTH / 8>(
                    accum, k_block,
                    StagedInput<P, ROWS>{stage.rows + i * Rows::K_BLOCK_BYTES, stage.scales(i)});
            }
        }
    }

    static DEV void run_cta(const Params<P> &p, u32 cta)
    {
        const Tile<P> tile = only_tile<ROWS, ROW_STEP, WARPS>(p, cta);
        if (tile.rows == 0)
            return;
        if (tile.is_zero())
            return clear_tile<WARPS, THREADS>(p, tile);

        // Warps past the last strip must not exit, because they help to copy the rows.
        const int warp = int(threadIdx.x / 32);
        Pipeline pipeline = {
            dynamic_smem<Stage[STAGES]>(), tile, {p, tile}, {p, tile}, {p, tile, warp}};
        UNROLLED_FOR (int iteration = 0; iteration < STAGES - 1; iteration++)
            pipeline.fetch(iteration);
        pipeline.load_scales(0);
        stage_codebook<P, THREADS>();

        Epilogue<P, ROWS> epilogue(p, tile, tile.strip + warp);
        Accumulator<ROWS> accum;
        with_width<ROWS, ROW_STEP>(
            tile.rows, [&](auto width) { multiply_tile<width.value>(accum, pipeline); });
        finish_k_blocks<P>(accum);
        if constexpr (SCALE_WARPS<P> > 0)
            __syncthreads(); // No warp still reads the stage that the maxima overwrite.
        epilogue.store(accum, RowMaxima<P, ROWS, WARPS>{pipeline.stages[0].rows, warp});
    }

    static DEV void run(const Params<P> &p)
    {
        pdl_wait_and_launch();
        for_each_tile<true>(p, [&](u32 cta) { run_cta(p, cta); });
    }
};

// The kernel. Only the code from here on reads the library's #defines.
#include "gemm/spec.cuh"

struct Config {
    static constexpr int THREADS = MJ_THREADS, WARPS = MJ_WARPS;
    static constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP;
    static constexpr int STAGES = MJ_STAGES, STAGE_K_BLOCKS = MJ_DEPTH;
};

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Params<Problem<Spec>> p)
{
    Ampere<Problem<Spec>, Config>::run(p);
}
