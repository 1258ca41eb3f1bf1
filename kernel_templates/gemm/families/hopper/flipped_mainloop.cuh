// The main loop of the Flipped policy, in which the rows are wgmma's A operand. A warp has 16 rows
// of each row block, and all of its consumer's features. policy.cuh describes the interface.
#pragma once

#include "gemm/families/hopper/flipped_scales.cuh"
#include "gemm/families/hopper/promotion.cuh"

constexpr int ROW_BLOCK = MJ_ROW_BLOCK, FEATURE_OCTETS = CONSUMER_FEATURES / 8;

// The four accumulators of a row block by 8 features. Lane 4g + t has the features 2t and 2t + 1,
// first for row g of its warp and then for row g + 8.
template <int ROWS> DEV float *accum_of(Accumulator<ROWS> &accum, int row_block, int octet)
{
    return accum.of(octet % 2, (row_block * FEATURE_OCTETS + octet) / 2);
}

// One K block's operands. wgmma reads both from smem, so a warp needs only its place among the
// consumers, to find its scales.
struct FlippedOperands {
    u32 consumer, warp;
    SmemDescriptor weights, rows;
};

// The wgmma groups for multiply_and_promote(). Each is one span of one row block, for all the
// consumer's features, or for half of them if registers are short.
template <class P, class C, int WIDTH> struct FlippedGroups {
    using Scaling = FlippedScales<P, C>;

    static constexpr int WGMMA_N = C::SPARE_REGISTERS >= 64 ? 128 : 64;
    static constexpr int PARTS = CONSUMER_FEATURES / WGMMA_N;
    static constexpr int IN_SPAN = WIDTH / ROW_BLOCK * PARTS, COUNT = P::SPANS * IN_SPAN;
    static constexpr int IN_FLIGHT = smaller(C::SPARE_REGISTERS / (WGMMA_N / 2), COUNT);
    static constexpr bool DEQUANTIZES = false;

    const FlippedOperands &of;
    const char *staged_scales;
    typename P::MmaAccum partial_accum[IN_FLIGHT][WGMMA_N / 2];
    float of_features[P::SPANS][Scaling::SCALE_GROUPS];
    RowTerms of_rows[COUNT / PARTS];

    DEV FlippedGroups(const FlippedOperands &operands, const char *scales)
        : of(operands), staged_scales(scales)
    {
    }

    DEV void start(int group)
    {
        if (group >= COUNT)
            return;
        const int bytes = group / IN_SPAN * P::SPAN_STEPS * 32;
        const SmemDescriptor rows = of.rows + (group % IN_SPAN / PARTS * ROW_BLOCK * 128 + bytes),
                             weights = of.weights + (group % PARTS * WGMMA_N * 128 + bytes);
        wgmma_fence();
        Wgmma<C::WGMMA_TYPE, WGMMA_N, false>::issue(partial_accum[group % IN_FLIGHT], rows,
                                                    weights);
        UNROLLED_FOR (int i = 1; i < P::SPAN_STEPS; i++)
            Wgmma<C::WGMMA_TYPE, WGMMA_N, true>::issue(partial_accum[group % IN_FLIGHT],
                                                       rows + 32 * i, weights + 32 * i);
        wgmma_commit_group();
    }

    DEV void read_terms(int group)
    {
        const int span = group / IN_SPAN, row_block = group % IN_SPAN / PARTS;
        if (group % IN_SPAN == 0)
            Scaling::read_scale_groups(of_features[span], staged_scales, of.consumer, span);
        if (group % PARTS == 0)
            of_rows[group / PARTS] =
                Scaling::OfRows::read(staged_scales, span, 8 * row_block + 2 * of.warp);
    }

    // With several groups in flight, a warp hardly waits for wgmma, and so nothing would hide the
    // latency of these loads. They then run one group ahead.
    DEV void load_scales(int group)
    {
        if (group == 0 || IN_FLIGHT == 1)
            read_terms(group);
        if (group + 1 < COUNT && IN_FLIGHT > 1)
            read_terms(group + 1);
    }

    DEV void promote(Accumulator<C::ROWS> &accum, int group)
    {
        UNROLLED_FOR (int i = 0; i < WGMMA_N / 2; i++) {
            const int octet = group % PARTS * WGMMA_N / 8 + i / 4;
            float &total = accum_of(accum, group % IN_SPAN / PARTS, octet)[i % 4];
            total = __fmaf_rn(of_rows[group / PARTS].scales[i / 2 % 2] *
                                  of_features[group / IN_SPAN][Scaling::scale_group_of(octet)],
                              float(partial_accum[group % IN_FLIGHT][i]), total);
            // The FMA must be done before a later wgmma overwrites the partial accumulator.
            fence_operand(total);
        }
    }
};

template <class P, class C> class FlippedMainloop
{
    using Accum = Accumulator<C::ROWS>;

    static_assert(C::WGMMA_SS && P::PROMOTE && C::ROW_STEP % ROW_BLOCK == 0);

    // A warp waits for the next stage EARLY, while this stage's last wgmmas run. It then holds two
    // stages. Gathered rows are published one stage late, so a pipeline of two would deadlock.
    static constexpr bool EARLY = C::STAGES > 2;

    const Tile<P> &tile;
    const int warp;

    // Waits for a stage, and returns its first K block.
    DEV FlippedOperands open_stage(const Pipeline<P, C> &pipeline) const
    {
        const char *staged = pipeline.smem.weights[pipeline.stage];
        const SmemDescriptor rows = SmemDescriptor::at(pipeline.smem.rows[pipeline.stage]);
        const SmemDescriptor weights = SmemDescriptor::at(staged + C::weights_at(warp / 4 * 4, 0));
        pipeline.full().wait(pipeline.phase);
        return {u32(warp) / 4, u32(warp) % 4, weights, rows};
    }

    // Calls at_last() while the stage's last wgmmas run.
    template <int WIDTH, class Work>
    DEV void multiply_stage(Accum &accum, SharedStorage<P, C> &smem, int stage, int first,
                            const FlippedOperands opening, Work at_last) const
    {
        UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++) {
            if (!has_k_block<C::STAGE_K_BLOCKS>(tile, first, i))
                break;
            const FlippedOperands of = {
                i == 0 ? opening.consumer : u32(warp) / 4, i == 0 ? opening.warp : u32(warp) % 4,
                opening.weights + C::weights_at(0, i), opening.rows + i * C::Rows::K_BLOCK_BYTES};
            multiply_and_promote<P, FlippedGroups<P, C, WIDTH>>(
                accum, of, smem.scales(stage, i), [&](int, bool is_last) {
                    if (is_last && i == C::STAGE_K_BLOCKS - 1)
                        at_last();
                });
        }
    }

    template <int WIDTH>
    DEV void multiply_stages(Accum &accum, Pipeline<P, C> &pipeline, FlippedOperands opening) const
    {
        ROLLED_FOR (int first = tile.begin(); first < tile.end(); first += C::STAGE_K_BLOCKS) {
            const int now = pipeline.stage;
            if constexpr (!EARLY)
                opening = open_stage(pipeline);
            pipeline.advance();
            multiply_stage<WIDTH>(accum, pipeline.smem, now, first, opening, [&] {
                if constexpr (EARLY)
                    opening = first + C::STAGE_K_BLOCKS < tile.end() ? open_stage(pipeline)
                                                                     : FlippedOperands{};
            });
            wgmma_wait_group<0>();
            pipeline.release(now);
        }
        fence_accum<WIDTH>(accum);
    }

  public:
    DEV FlippedMainloop(const Params<P> &, const Tile<P> &its, int its_warp)
        : tile(its), warp(its_warp)
    {
    }

    DEV void run(Accum &accum, Pipeline<P, C> &pipeline) const
    {
        fence_accum<C::ROWS>(accum);
        const FlippedOperands opening = EARLY ? open_stage(pipeline) : FlippedOperands{};
        with_width<C::ROWS, C::ROW_STEP>(
            tile.rows, [&](auto width) { multiply_stages<width.value>(accum, pipeline, opening); });
    }
};
