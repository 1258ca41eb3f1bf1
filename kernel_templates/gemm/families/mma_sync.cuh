// One chunk of a strip times a tile's rows, on mma.sync.
#pragma once

#include "gemm/operands/input.cuh"
#include "gemm/operands/row_scales.cuh"
#include "ptx/mma.cuh"

// A run of steps stays decoded while every octet of rows meets it. It is as short as may be, to
// spare registers: a span if its sums are scaled, and at least the two steps that rows load in.
constexpr int HELD_STEPS = PROMOTE ? larger(SPAN_STEPS, 2) : 2;

using DequantizedSteps = u32[HELD_STEPS][2][4];

// A chunk of the input, as StagedRows and RowScales put it in shared memory.
template <int TILE_ROWS> struct StagedInput {
    const char *rows, *scales;

    DEV RowFragments fragments(int octet, int half) const
    {
        return StagedRows<TILE_ROWS, 32>::fragments(rows, octet, half);
    }

    DEV RowTerms terms(int span, int octet) const
    {
        return RowScales<TILE_ROWS, 32>::read(scales, span, octet);
    }
};

template <class Accum>
DEV void multiply_step(Accum *accum, const u32 (&weights)[4], const RowFragments &rows, int step)
{
    UNROLLED_FOR (int term = TERMS - 1; term >= 0; term--)
        mma_sync<MMA_TYPE>(accum, weights, rows.terms[term][step % 2 * 2],
                           rows.terms[term][step % 2 * 2 + 1]);
}

// The first octet decodes the run as it goes.
template <int WIDTH>
DEV void multiply_held_steps(Accumulator<WIDTH> &accum, DequantizedSteps &weights,
                             const KBlock &k_block, const StagedInput<WIDTH> &input, int first,
                             int octet)
{
    constexpr u32 ONE = power_of_two<Pair>(0);
    const u32 ones[4] = {ONE, ONE, ONE, ONE};
    struct {
        MmaAccum slices[2][4], rows[4];
    } span = {};
    RowFragments rows;
    UNROLLED_FOR (int step = first; step < first + HELD_STEPS; step++) {
        if (step % 2 == 0)
            rows = input.fragments(octet, step / 2);
        UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
            if (octet == 0)
                k_block.dequantize(weights[step - first][slice], slice, step);
            if constexpr (PROMOTE)
                multiply_step(span.slices[slice], weights[step - first][slice], rows, step);
            else
                multiply_step(accum.of(slice, octet), weights[step - first][slice], rows, step);
        }
        if (PROMOTE && HAS_OFFSET)
            multiply_step(span.rows, ones, rows, step);
        if (PROMOTE && (step + 1) % SPAN_STEPS == 0) {
            RowTerms terms = input.terms(step / SPAN_STEPS, octet);
            terms.input_sums[0] = float(span.rows[0]);
            terms.input_sums[1] = float(span.rows[1]);
            UNROLLED_FOR (int slice = 0; slice < 2; slice++)
                promote_partial(accum.of(slice, octet), span.slices[slice], k_block, slice,
                                step / SPAN_STEPS,
                                with_slice_scale(terms, k_block, slice, step / SPAN_STEPS));
            span = {};
        }
    }
}

// Updates the first OCTETS octets of the sums.
template <int OCTETS, int WIDTH>
DEV void multiply_k_block(Accumulator<WIDTH> &accum, const KBlock &k_block,
                          const StagedInput<WIDTH> &input)
{
    UNROLLED_FOR (int first = 0; first < STEPS; first += HELD_STEPS) {
        DequantizedSteps weights;
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            multiply_held_steps(accum, weights, k_block, input, first, octet);
    }
}
