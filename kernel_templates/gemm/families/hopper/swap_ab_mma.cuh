// One chunk's MMAs, with the weights as their A operand: a warp has a strip, and all the rows.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

using Reader = WeightReader<TILE_STRIPS, STAGE_CHUNKS>;

// One chunk's operands.
struct Operands {
    Chunk chunk;
    SharedTile weights, rows;
};

// The MMAs of COUNT steps of one slice.
template <int COUNT> struct Steps {
    u32 fragments[COUNT][4];
    int slice, first;

    DEV void decode(const Chunk &chunk, int its_slice, int its_first)
    {
        slice = its_slice;
        first = its_first;
        UNROLLED_FOR (int i = 0; !DIRECT && i < COUNT; i++)
            chunk.decode(fragments[i], slice, first + i);
        UNROLLED_FOR (int i = 0; !DIRECT && i < 4 * COUNT; i++)
            pin(fragments[i / 4][i % 4]);
    }

    template <int WIDTH, bool ADD, class Sum>
    DEV void issue(Sum *sums, const Operands &of, int i) const
    {
        const int bytes = 32 * (first + i);
        if constexpr (DIRECT)
            wgmma<WIDTH, ADD>(sums, of.weights.every_other_octet() + (1024 * slice + bytes),
                              of.rows + bytes);
        else
            wgmma<WIDTH, ADD>(sums, fragments[i], of.rows + bytes);
    }

    template <int WIDTH, bool ADD, class Sum> DEV void start(Sum *sums, const Operands &of) const
    {
        wgmma_fence();
        issue<WIDTH, ADD>(sums, of, 0);
        UNROLLED_FOR (int i = 1; i < COUNT; i++)
            issue<WIDTH, true>(sums, of, i);
        wgmma_commit();
    }
};

// A slice, with its scales applied to the fragments.
using Decoded = Steps<STEPS>;

DEV Decoded decode_first_slice(const Operands &of)
{
    Decoded steps = {};
    if constexpr (!SCALE_SUMS)
        steps.decode(of.chunk, 0, 0);
    return steps;
}

// One slice is decoded while the other's MMAs run. The width is an argument so that a flipped
// kernel, which has no such function, may name it.
template <int WIDTH>
DEV void multiply_scaled(Constant<WIDTH>, Sums<ROWS> &sums, const Operands &of,
                         const Decoded &first)
{
    Decoded steps[2] = {first};
    UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
        if (slice > 0)
            steps[slice].decode(of.chunk, slice, 0);
        steps[slice].template start<WIDTH, true>(sums.of(slice, 0), of);
        if constexpr (!DIRECT)
            wgmma_wait<1>(); // frees the other slice's fragments
    }
}

// Each span of each slice is a run, which is summed apart and then scaled. Spare registers first
// hold rows' scales, which are then ready when the MMAs end, and next more runs in flight.
template <int WIDTH> struct Runs {
    static constexpr int COUNT = 2 * SPANS, OCTETS = WIDTH / 8,
                         SPARE = MJ_SPARE_REGISTERS - WIDTH / 2;
    static constexpr int HELD = Scaling::ANY ? smaller(OCTETS, SPARE / 4 * 2) : 0;
    static constexpr int EACH = WIDTH / 2 + (DIRECT ? 0 : 4 * SPAN_STEPS);
    static constexpr int IN_FLIGHT = smaller(1 + (SPARE - 2 * HELD) / EACH, COUNT);

    const Operands &of;
    const char *row_scales;
    MmaSum unscaled[IN_FLIGHT][WIDTH / 2];
    Steps<SPAN_STEPS> steps[COUNT];
    RowTerms held[larger(HELD, 1)];

    DEV Runs(const Operands &operands, const char *scales) : of(operands), row_scales(scales) {}

    DEV void decode(int run)
    {
        if (run < COUNT)
            steps[run].decode(of.chunk, run % 2, run / 2 * SPAN_STEPS);
    }

    DEV void start(int run)
    {
        if (run < COUNT)
            steps[run].template start<WIDTH, false>(unscaled[run % IN_FLIGHT], of);
    }

    // Shared memory is what limits these loops, so a span's terms are read once for both slices.
    // A scale of the weights that both share joins them at once.
    DEV RowTerms read_terms(int span, int octet) const
    {
        const RowTerms terms = Scaling::read(row_scales, span, octet);
        return SHARING_FEATURES == 4 ? with_slice_scale(terms, of.chunk, 0, span) : terms;
    }

    DEV RowTerms terms(int slice, int span, int octet) const
    {
        const RowTerms terms = octet < HELD ? held[octet] : read_terms(span, octet);
        return SHARING_FEATURES == 4 ? terms : with_slice_scale(terms, of.chunk, slice, span);
    }

    DEV void hold_terms(int run)
    {
        if (run % 2 != 0)
            return;
        UNROLLED_FOR (int octet = 0; octet < HELD; octet++)
            held[octet] = read_terms(run / 2, octet);
        UNROLLED_FOR (int i = 0; i < 2 * HELD; i++)
            pin(held[i / 2].scales[i % 2]);
    }

    DEV void scale(Sums<ROWS> &sums, int run)
    {
        const int slice = run % 2, span = run / 2;
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            accumulate(sums.of(slice, octet), unscaled[run % IN_FLIGHT] + 4 * octet, of.chunk,
                       slice, span, terms(slice, span, octet));
        UNROLLED_FOR (int i = 0; i < WIDTH / 2; i++)
            pin(sums.slices[slice][i]); // these are done before later MMAs reuse the registers
    }
};
