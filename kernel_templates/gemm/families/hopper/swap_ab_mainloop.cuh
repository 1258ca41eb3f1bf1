// The main loop of the SwapAB policy, in which the weights are wgmma's A operand. A warp has one
// strip, and all the tile's rows. policy.cuh describes the interface.
#pragma once

#include "gemm/families/hopper/promotion.cuh"

// One K block's operands. With SS wgmma, `k_block` has only the scales, and `weights` the codes.
template <class P> struct SwapABOperands {
    KBlock<P> k_block;
    SmemDescriptor weights, rows;
};

// One wgmma group: COUNT K steps of one half-strip.
template <class P, class C, int COUNT> struct HalfStripSteps {
    u32 fragments[COUNT][4];
    int half_strip, first;

    DEV void dequantize(const KBlock<P> &k_block, int its_half_strip, int its_first)
    {
        half_strip = its_half_strip;
        first = its_first;
        UNROLLED_FOR (int i = 0; !C::WGMMA_SS && i < COUNT; i++)
            k_block.dequantize(fragments[i], half_strip, first + i);
        UNROLLED_FOR (int i = 0; !C::WGMMA_SS && i < 4 * COUNT; i++)
            fence_operand(fragments[i / 4][i % 4]);
    }

    template <int WIDTH, bool ADD, class Accum>
    DEV void issue(Accum *accum, const SwapABOperands<P> &of, int i) const
    {
        using Mma = Wgmma<P::MMA_TYPE, WIDTH, ADD>;
        const int bytes = 32 * (first + i);
        if constexpr (C::WGMMA_SS)
            Mma::issue(accum, of.weights.every_other_octet() + (1024 * half_strip + bytes),
                       of.rows + bytes);
        else
            Mma::issue(accum, fragments[i], of.rows + bytes);
    }

    template <int WIDTH, bool ADD, class Accum>
    DEV void start(Accum *accum, const SwapABOperands<P> &of) const
    {
        wgmma_fence();
        issue<WIDTH, ADD>(accum, of, 0);
        UNROLLED_FOR (int i = 1; i < COUNT; i++)
            issue<WIDTH, true>(accum, of, i);
        wgmma_commit_group();
    }
};

// The wgmma groups for multiply_and_promote(): one for each span of each half-strip. Spare
// registers go first to the rows' scales of HELD octets, which are then ready when a group ends,
// and next to more groups in flight.
template <class P, class C, int WIDTH> struct SwapABGroups {
    using Scaling = RowScales<P, C::ROWS, C::PRODUCERS>;

    static constexpr int COUNT = 2 * P::SPANS, OCTETS = WIDTH / 8;
    static constexpr int SPARE = C::SPARE_REGISTERS - WIDTH / 2;
    static constexpr int HELD = Scaling::ANY ? smaller(OCTETS, SPARE / 4 * 2) : 0;
    static constexpr int GROUP_REGISTERS = WIDTH / 2 + (C::WGMMA_SS ? 0 : 4 * P::SPAN_STEPS);
    static constexpr int IN_FLIGHT = smaller(1 + (SPARE - 2 * HELD) / GROUP_REGISTERS, COUNT);
    static constexpr bool DEQUANTIZES = true; // With SS wgmma, that only notes the K steps.
    static constexpr bool ONE_SCALE = KBlock<P>::SHARING_FEATURES == 4;

    const SwapABOperands<P> &of;
    const char *row_scales;
    typename P::MmaAccum partial_accum[IN_FLIGHT][WIDTH / 2];
    HalfStripSteps<P, C, P::SPAN_STEPS> steps[COUNT];
    RowTerms held[larger(HELD, 1)];

    DEV SwapABGroups(const SwapABOperands<P> &operands, const char *scales)
        : of(operands), row_scales(scales)
    {
    }

    DEV void dequantize(int group)
    {
        if (group < COUNT)
            steps[group].dequantize(of.k_block, group % 2, group / 2 * P::SPAN_STEPS);
    }

    DEV void start(int group)
    {
        if (group < COUNT)
            steps[group].template start<WIDTH, false>(partial_accum[group % IN_FLIGHT], of);
    }

    // The bandwidth of smem limits this loop, so the held scales serve both half-strips of a span.
    // If those also have ONE_SCALE of the weights, it is multiplied in just once, here.
    DEV RowTerms read_terms(int span, int octet) const
    {
        const RowTerms terms = Scaling::read(row_scales, span, octet);
        return ONE_SCALE ? with_shared_scale(terms, of.k_block, 0, span) : terms;
    }

    DEV RowTerms terms(int half_strip, int span, int octet) const
    {
        const RowTerms terms = octet < HELD ? held[octet] : read_terms(span, octet);
        return ONE_SCALE ? terms : with_shared_scale(terms, of.k_block, half_strip, span);
    }

    DEV void load_scales(int group)
    {
        if (group % 2 != 0)
            return;
        UNROLLED_FOR (int octet = 0; octet < HELD; octet++)
            held[octet] = read_terms(group / 2, octet);
        UNROLLED_FOR (int i = 0; i < 2 * HELD; i++)
            fence_operand(held[i / 2].scales[i % 2]);
    }

    DEV void promote(Accumulator<C::ROWS> &accum, int group)
    {
        const int half_strip = group % 2, span = group / 2;
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            promote_partial(accum.of(half_strip, octet),
                            partial_accum[group % IN_FLIGHT] + 4 * octet, of.k_block, half_strip,
                            span, terms(half_strip, span, octet));
        // The FMAs must be done before a later wgmma overwrites the partial accumulator.
        UNROLLED_FOR (int i = 0; i < WIDTH / 2; i++)
            fence_operand(accum.half_strips[half_strip][i]);
    }
};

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

    // With promotion, SwapABGroups dequantizes span by span instead.
    static DEV HalfStrip dequantize_first_half(const Operands &of)
    {
        HalfStrip steps = {};
        if constexpr (!P::PROMOTE)
            steps.dequantize(of.k_block, 0, 0);
        return steps;
    }

    DEV Opening open_stage(const Pipeline<P, C> &pipeline) const
    {
        const char *weights = pipeline.smem.weights[pipeline.stage];
        const SmemDescriptor rows = SmemDescriptor::at(pipeline.smem.rows[pipeline.stage]);
        const SmemDescriptor smem_weights =
            C::WGMMA_SS ? SmemDescriptor::at(weights + C::weights_at(reader.slot / 4 * 4, 0))
                        : rows;
        pipeline.full().wait(pipeline.phase);
        const Operands of = {reader.template read<!C::WGMMA_SS>(weights, 0), smem_weights, rows};
        return {of, dequantize_first_half(of)};
    }

    // Multiplies a K block whose scales are in its fragments. The second half-strip is dequantized
    // while the first one's wgmmas run.
    template <int WIDTH>
    static DEV void multiply_scaled(Accum &accum, const Operands &of, const HalfStrip &first)
    {
        HalfStrip steps[2] = {first};
        UNROLLED_FOR (int half_strip = 0; half_strip < 2; half_strip++) {
            if (half_strip > 0)
                steps[half_strip].dequantize(of.k_block, half_strip, 0);
            steps[half_strip].template start<WIDTH, true>(accum.of(half_strip, 0), of);
            if constexpr (!C::WGMMA_SS)
                wgmma_wait_group<1>(); // The other half-strip's fragments may now be overwritten.
        }
    }

    // Calls at_last() once the stage's last wgmmas are issued.
    template <int WIDTH, class Work>
    DEV void multiply_stage(Accum &accum, SharedStorage<P, C> &smem, int stage, int first,
                            const Opening opening, Work at_last)
    {
        UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++) {
            if (!has_k_block<C::STAGE_K_BLOCKS>(reader.tile, first, i))
                break;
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
                                       i == 0 ? opening.first_half : dequantize_first_half(of));
            }
        }
        at_last();
    }

    template <int WIDTH>
    DEV void multiply_stages(Accum &accum, Pipeline<P, C> &pipeline, Opening opening)
    {
        constexpr bool LAG = WIDE_LAGS && WIDTH >= 64;
        const Tile<P> &tile = reader.tile;
        int before = 0;
        ROLLED_FOR (int first = tile.begin(); first < tile.end(); first += C::STAGE_K_BLOCKS) {
            const int now = pipeline.stage;
            if constexpr (!EARLY)
                opening = open_stage(pipeline);
            pipeline.advance();
            const auto open_next = [&] {
                if constexpr (EARLY)
                    opening =
                        first + C::STAGE_K_BLOCKS < tile.end() ? open_stage(pipeline) : Opening{};
            };
            multiply_stage<WIDTH>(accum, pipeline.smem, now, first, opening, open_next);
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

  public:
    DEV SwapABMainloop(const Params<P> &p, const Tile<P> &tile, int warp) : reader(p, tile, warp) {}

    DEV void run(Accum &accum, Pipeline<P, C> &pipeline)
    {
        fence_accum<C::ROWS>(accum);
        const Opening opening = EARLY ? open_stage(pipeline) : Opening{};
        // In a tall tile, the smallest widths would save too little to repay their compile time.
        with_width<C::ROWS, C::ROW_STEP, (C::ROWS > 96 ? 32 : 0)>(
            reader.tile.rows,
            [&](auto width) { multiply_stages<width.value>(accum, pipeline, opening); });
    }
};
