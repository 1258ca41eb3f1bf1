// One chunk's MMAs, with the weights as their A operand: a warp has a strip, and all the rows.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

using Reader = WeightReader<TILE_STRIPS, STAGE_K_BLOCKS>;

// One chunk's operands.
struct Operands {
    KBlock k_block;
    SmemDescriptor weights, rows;
};

// The MMAs of COUNT steps of one slice.
template <int COUNT> struct Steps {
    u32 fragments[COUNT][4];
    int slice, first;

    DEV void dequantize(const KBlock &k_block, int its_slice, int its_first)
    {
        slice = its_slice;
        first = its_first;
        UNROLLED_FOR (int i = 0; !WGMMA_SS && i < COUNT; i++)
            k_block.dequantize(fragments[i], slice, first + i);
        UNROLLED_FOR (int i = 0; !WGMMA_SS && i < 4 * COUNT; i++)
            fence_operand(fragments[i / 4][i % 4]);
    }

    template <int WIDTH, bool ADD, class Accum>
    DEV void issue(Accum *accum, const Operands &of, int i) const
    {
        const int bytes = 32 * (first + i);
        if constexpr (WGMMA_SS)
            wgmma<WIDTH, ADD>(accum, of.weights.every_other_octet() + (1024 * slice + bytes),
                              of.rows + bytes);
        else
            wgmma<WIDTH, ADD>(accum, fragments[i], of.rows + bytes);
    }

    template <int WIDTH, bool ADD, class Accum>
    DEV void start(Accum *accum, const Operands &of) const
    {
        wgmma_fence();
        issue<WIDTH, ADD>(accum, of, 0);
        UNROLLED_FOR (int i = 1; i < COUNT; i++)
            issue<WIDTH, true>(accum, of, i);
        wgmma_commit_group();
    }
};

// A slice, with its scales applied to the fragments.
using Dequantized = Steps<STEPS>;

DEV Dequantized dequantize_first_slice(const Operands &of)
{
    Dequantized steps = {};
    if constexpr (!PROMOTE)
        steps.dequantize(of.k_block, 0, 0);
    return steps;
}

// One slice is decoded while the other's MMAs run. The width is an argument so that a flipped
// kernel, which has no such function, may name it.
template <int WIDTH>
DEV void multiply_scaled(Constant<WIDTH>, Accumulator<ROWS> &accum, const Operands &of,
                         const Dequantized &first)
{
    Dequantized steps[2] = {first};
    UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
        if (slice > 0)
            steps[slice].dequantize(of.k_block, slice, 0);
        steps[slice].template start<WIDTH, true>(accum.of(slice, 0), of);
        if constexpr (!WGMMA_SS)
            wgmma_wait_group<1>(); // frees the other slice's fragments
    }
}

// Each span of each slice is a run, which is summed apart and then scaled. Spare registers first
// hold rows' scales, which are then ready when the MMAs end, and next more runs in flight.
template <int WIDTH> struct WgmmaGroups {
    static constexpr int COUNT = 2 * SPANS, OCTETS = WIDTH / 8,
                         SPARE = MJ_SPARE_REGISTERS - WIDTH / 2;
    static constexpr int HELD = Scaling::ANY ? smaller(OCTETS, SPARE / 4 * 2) : 0;
    static constexpr int EACH = WIDTH / 2 + (WGMMA_SS ? 0 : 4 * SPAN_STEPS);
    static constexpr int IN_FLIGHT = smaller(1 + (SPARE - 2 * HELD) / EACH, COUNT);

    const Operands &of;
    const char *row_scales;
    MmaAccum partial_accum[IN_FLIGHT][WIDTH / 2];
    Steps<SPAN_STEPS> steps[COUNT];
    RowTerms held[larger(HELD, 1)];

    DEV WgmmaGroups(const Operands &operands, const char *scales) : of(operands), row_scales(scales)
    {
    }

    DEV void dequantize(int group)
    {
        if (group < COUNT)
            steps[group].dequantize(of.k_block, group % 2, group / 2 * SPAN_STEPS);
    }

    DEV void start(int group)
    {
        if (group < COUNT)
            steps[group].template start<WIDTH, false>(partial_accum[group % IN_FLIGHT], of);
    }

    // Shared memory is what limits these loops, so a span's terms are read once for both slices.
    // A scale of the weights that both share joins them at once.
    DEV RowTerms read_terms(int span, int octet) const
    {
        const RowTerms terms = Scaling::read(row_scales, span, octet);
        return SHARING_FEATURES == 4 ? with_slice_scale(terms, of.k_block, 0, span) : terms;
    }

    DEV RowTerms terms(int slice, int span, int octet) const
    {
        const RowTerms terms = octet < HELD ? held[octet] : read_terms(span, octet);
        return SHARING_FEATURES == 4 ? terms : with_slice_scale(terms, of.k_block, slice, span);
    }

    DEV void hold_terms(int group)
    {
        if (group % 2 != 0)
            return;
        UNROLLED_FOR (int octet = 0; octet < HELD; octet++)
            held[octet] = read_terms(group / 2, octet);
        UNROLLED_FOR (int i = 0; i < 2 * HELD; i++)
            fence_operand(held[i / 2].scales[i % 2]);
    }

    DEV void promote(Accumulator<ROWS> &accum, int group)
    {
        const int slice = group % 2, span = group / 2;
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            promote_partial(accum.of(slice, octet), partial_accum[group % IN_FLIGHT] + 4 * octet,
                            of.k_block, slice, span, terms(slice, span, octet));
        UNROLLED_FOR (int i = 0; i < WIDTH / 2; i++)
            fence_operand(
                accum.slices[slice][i]); // these are done before later MMAs reuse the registers
    }
};
