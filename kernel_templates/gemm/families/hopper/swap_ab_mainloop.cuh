// The main loop of the SwapAB policy, in which the weights are wgmma's A operand. A warp has one
// strip, and all the tile's rows. policy.cuh describes the interface.
#pragma once

#include "gemm/families/hopper/folding_scaler.cuh"
#include "gemm/families/hopper/fp8_scalers.cuh"
#include "gemm/families/hopper/swap_ab_groups.cuh"

template <class P, class C> class SwapABMainloop
{
    using Accum = Accumulator<C::ROWS>;
    using Operands = SwapABOperands<P>;
    using HalfStrip = HalfStripSteps<P, C, K_STEPS>;

    // Without promotion, there are two ways to keep the tensor cores busy from one stage to the
    // next. In both, consumers hold two stages. Gathered rows are published one stage late, so a
    // pipeline of two stages would deadlock.
    static constexpr bool MAY_OVERLAP = !P::PROMOTE && C::STAGES > 2;

    // Wide SS tiles leave a stage's last wgmmas running while they issue the next stage's. With RS
    // wgmma, ptxas would answer that by serializing every wgmma.
    static constexpr bool WIDE_LAGS = MAY_OVERLAP && C::WGMMA_SS;

    // RS tiles instead read and dequantize the start of the next stage EARLY, while the last wgmmas
    // run. They cannot if the codes are themselves the fragments, which wgmma is still reading.
    static constexpr bool EARLY = MAY_OVERLAP && Weights<P>::BITS < BITS_OF<P::MMA_TYPE>;

    // A stage's first K block, ready to multiply.
    struct Opening {
        Operands of;
        HalfStrip first_half;
    };

    WeightReader<P, C::TILE_STRIPS, C::STAGE_K_BLOCKS> reader;
    typename C::template Scaler<P> scaler;

    // Readies a half-strip of a K block, once that half-strip's earlier wgmmas have ended. They
    // have filled WIDTH rows. With promotion, SwapABGroups dequantizes span by span instead.
    template <int WIDTH> DEV HalfStrip prepare(Accum &accum, const Operands &of, int half_strip)
    {
        HalfStrip steps = {{}, half_strip};
        if constexpr (!P::PROMOTE && !C::WGMMA_SS) {
            scaler.template dequantize<WIDTH>(accum, steps.fragments, of.k_block, half_strip);
            steps.fence();
        }
        return steps;
    }

    DEV auto k_blocks_of(const Pipeline<P, C> &pipeline) const
    {
        return [&](int index) { return reader.read(pipeline.smem.weights[pipeline.stage], index); };
    }

    // A warp past the last strip reads garbage, for which no scaler need adapt.
    DEV bool is_suited(const Pipeline<P, C> &pipeline) const
    {
        const bool has_strip =
            P::STRIPS % C::TILE_STRIPS == 0 || reader.tile.strip + reader.slot < P::STRIPS;
        return !scaler.ADAPTS ||
               !__any_sync(ALL_LANES, has_strip & !scaler.suits(k_blocks_of(pipeline)));
    }

    // Waits for the stage that starts at K block `first`, and lets the scaler adapt to it.
    DEV void await_stage(Accum &accum, const Pipeline<P, C> &pipeline, int first)
    {
        pipeline.full().wait(pipeline.phase);
        if (!is_suited(pipeline))
            scaler.adapt(accum, smaller(reader.tile.end() - first, C::STAGE_K_BLOCKS),
                         k_blocks_of(pipeline));
    }

    // await(), which must wait for the stage, comes after the work that needs none of its data.
    template <int WIDTH, class Await>
    DEV Opening open_stage(Accum &accum, const Pipeline<P, C> &pipeline, Await await)
    {
        const char *weights = pipeline.smem.weights[pipeline.stage];
        const SmemDescriptor rows = SmemDescriptor::at(pipeline.smem.rows[pipeline.stage]);
        const SmemDescriptor smem_weights =
            C::WGMMA_SS ? SmemDescriptor::at(weights + C::weights_at(reader.slot / 4 * 4, 0))
                        : rows;
        await();
        const Operands of = {reader.template read<!C::WGMMA_SS>(weights, 0), smem_weights, rows};
        return {of, prepare<WIDTH>(accum, of, 0)};
    }

    // Multiplies a K block without promotion. The second half-strip is prepared while the first
    // one's wgmmas run.
    template <int WIDTH>
    DEV void multiply_scaled(Accum &accum, const Operands &of, const HalfStrip &first)
    {
        HalfStrip steps[2] = {first};
        UNROLLED_FOR (int half_strip = 0; half_strip < 2; half_strip++) {
            if (half_strip > 0)
                steps[half_strip] = prepare<WIDTH>(accum, of, half_strip);
            steps[half_strip].template start<WIDTH, true>(accum.of(half_strip, 0), of);
            if constexpr (!C::WGMMA_SS)
                wgmma_wait_group<1>(); // The other half-strip's fragments may now be overwritten.
        }
    }

    // Returns whether the stage was whole. Only a tile's last stage can lack K blocks.
    template <int WIDTH>
    DEV bool multiply_stage(Accum &accum, SharedStorage<P, C> &smem, int stage, int first,
                            const Opening opening)
    {
        UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++) {
            if (!has_k_block<C::STAGE_K_BLOCKS>(reader.tile, first, i))
                return false;
            const Operands of = {i == 0
                                     ? opening.of.k_block
                                     : reader.template read<!C::WGMMA_SS>(smem.weights[stage], i),
                                 opening.of.weights + C::weights_at(0, i),
                                 opening.of.rows + i * C::Rows::K_BLOCK_BYTES};
            if constexpr (P::PROMOTE) {
                multiply_and_promote<P, SwapABGroups<P, C, WIDTH>>(
                    accum, of, smem.scales(stage, i), [&](int group, bool) {
                        if (group == 1)
                            reader.load_ahead(first, i);
                    });
            } else {
                reader.load_ahead(first, i);
                multiply_scaled<WIDTH>(accum, of,
                                       i == 0 ? opening.first_half : prepare<WIDTH>(accum, of, 0));
            }
        }
        return true;
    }

    template <int WIDTH> DEV void multiply_stages(Accum &accum, Pipeline<P, C> &pipeline)
    {
        constexpr bool LAG = WIDE_LAGS && WIDTH >= 64;
        const Tile<P> &tile = reader.tile;
        int before = 0;
        ROLLED_FOR (int first = tile.begin(); first < tile.end(); first += C::STAGE_K_BLOCKS) {
            const int now = pipeline.stage;
            const Opening opening =
                open_stage<WIDTH>(accum, pipeline, [&] { await_stage(accum, pipeline, first); });
            pipeline.advance();
            multiply_stage<WIDTH>(accum, pipeline.smem, now, first, opening);
            wgmma_wait_group<LAG ? 2 : 0>();
            if (!LAG || first > tile.begin())
                pipeline.release(LAG ? before : now);
            before = now;
        }
        if constexpr (LAG) {
            wgmma_wait_group<0>();
            pipeline.release(before);
        }
        fence_accum<WIDTH>(accum);
    }

    // The loop for EARLY, which starts on the next stage while this one's wgmmas run. It begins
    // with the opened stage at K block `first`. It stops before a stage that the scaler must adapt
    // to, because ptxas serializes the wgmmas if a branch among them writes the accumulators.
    // `first` is then that stage's first K block.
    template <int WIDTH>
    DEV void overlap_stages(Accum &accum, Pipeline<P, C> &pipeline, int &first, Opening opening)
    {
        ROLLED_FOR (int goes_on = true; goes_on;) {
            const int now = pipeline.stage;
            pipeline.advance();
            const bool is_whole = multiply_stage<WIDTH>(accum, pipeline.smem, now, first, opening);
            first += C::STAGE_K_BLOCKS;
            // If this path joined the other before its wait, ptxas would serialize them too.
            if (!is_whole) {
                wgmma_wait_group<0>();
                pipeline.release(now);
                break;
            }
            // The next stage is dequantized even if it does not suit the scaler, and then dropped.
            // A branch on that answer would stall the warp in every stage.
            const auto await = [&] {
                pipeline.full().wait(pipeline.phase);
                goes_on = is_suited(pipeline);
            };
            goes_on = false;
            opening =
                first < reader.tile.end() ? open_stage<WIDTH>(accum, pipeline, await) : Opening{};
            wgmma_wait_group<0>();
            pipeline.release(now);
        }
        fence_accum<WIDTH>(accum);
    }

    // In a tall tile, the smallest widths would save too little to repay their compile time.
    template <class Body> DEV void with_tile_width(Body body) const
    {
        with_width<C::ROWS, C::ROW_STEP, (C::ROWS > smaller(96, 6 * C::ROW_STEP) ? 32 : 0)>(
            reader.tile.rows, body);
    }

  public:
    DEV SwapABMainloop(const Params<P> &p, const Tile<P> &tile, int warp) : reader(p, tile, warp) {}

    DEV void run(Accum &accum, Pipeline<P, C> &pipeline)
    {
        fence_accum<C::ROWS>(accum);
        if constexpr (EARLY) {
            // If the compiler saw that K is a single stage, ptxas would serialize its wgmmas.
            int first = int(whole_word(reader.tile.begin()));
            do {
                const Opening opening =
                    open_stage<0>(accum, pipeline, [&] { await_stage(accum, pipeline, first); });
                with_tile_width([&](auto width) {
                    overlap_stages<width.value>(accum, pipeline, first, opening);
                });
                __syncwarp();
            } while (scaler.ADAPTS && first < reader.tile.end());
        } else {
            with_tile_width([&](auto width) { multiply_stages<width.value>(accum, pipeline); });
        }
        scaler.finish(accum);
    }
};
