// The wgmma groups of the SwapAB policy. Each has some K steps of one half-strip.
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

    DEV void fence()
    {
        UNROLLED_FOR (int i = 0; !C::WGMMA_SS && i < 4 * COUNT; i++)
            fence_operand(fragments[i / 4][i % 4]);
    }

    DEV void dequantize(const KBlock<P> &k_block, int its_half_strip, int its_first)
    {
        half_strip = its_half_strip;
        first = its_first;
        UNROLLED_FOR (int i = 0; !C::WGMMA_SS && i < COUNT; i++)
            k_block.dequantize(fragments[i], half_strip, first + i);
        fence();
    }

    template <int WIDTH, bool ADD, class Accum>
    DEV void issue(Accum *accum, const SwapABOperands<P> &of, int i) const
    {
        using Mma = Wgmma<C::WGMMA_TYPE, WIDTH, ADD>;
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
