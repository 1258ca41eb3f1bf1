// One chunk of a strip times a tile's rows, on mma.sync.
#pragma once

#include "gemm/operands/input.cuh"
#include "gemm/operands/row_scales.cuh"
#include "ptx/mma.cuh"

// A run of steps stays decoded while every octet of rows meets it. It is as short as may be, to
// spare registers: a span if its sums are scaled, and at least the two steps that rows load in.
constexpr int RUN_STEPS = SCALE_SUMS ? larger(SPAN_STEPS, 2) : 2;

using DecodedRun = u32[RUN_STEPS][2][4];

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

template <class Sum>
DEV void multiply_step(Sum *sums, const u32 (&weights)[4], const RowFragments &rows, int step)
{
    UNROLLED_FOR (int term = TERMS - 1; term >= 0; term--)
        mma<DECODED>(sums, weights, rows.terms[term][step % 2 * 2],
                     rows.terms[term][step % 2 * 2 + 1]);
}

// The first octet decodes the run as it goes.
template <int WIDTH>
DEV void multiply_run(Sums<WIDTH> &sums, DecodedRun &weights, const Chunk &chunk,
                      const StagedInput<WIDTH> &input, int first, int octet)
{
    constexpr u32 ONE = power_of_two<Pair>(0);
    const u32 ones[4] = {ONE, ONE, ONE, ONE};
    struct {
        MmaSum slices[2][4], rows[4];
    } span = {};
    RowFragments rows;
    UNROLLED_FOR (int step = first; step < first + RUN_STEPS; step++) {
        if (step % 2 == 0)
            rows = input.fragments(octet, step / 2);
        UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
            if (octet == 0)
                chunk.decode(weights[step - first][slice], slice, step);
            if constexpr (SCALE_SUMS)
                multiply_step(span.slices[slice], weights[step - first][slice], rows, step);
            else
                multiply_step(sums.of(slice, octet), weights[step - first][slice], rows, step);
        }
        if (SCALE_SUMS && HAS_OFFSET)
            multiply_step(span.rows, ones, rows, step);
        if (SCALE_SUMS && (step + 1) % SPAN_STEPS == 0) {
            RowTerms terms = input.terms(step / SPAN_STEPS, octet);
            terms.sums[0] = float(span.rows[0]);
            terms.sums[1] = float(span.rows[1]);
            UNROLLED_FOR (int slice = 0; slice < 2; slice++)
                accumulate(sums.of(slice, octet), span.slices[slice], chunk, slice,
                           step / SPAN_STEPS,
                           with_slice_scale(terms, chunk, slice, step / SPAN_STEPS));
            span = {};
        }
    }
}

// Updates the first OCTETS octets of the sums.
template <int OCTETS, int WIDTH>
DEV void multiply_chunk(Sums<WIDTH> &sums, const Chunk &chunk, const StagedInput<WIDTH> &input)
{
    UNROLLED_FOR (int first = 0; first < STEPS; first += RUN_STEPS) {
        DecodedRun weights;
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            multiply_run(sums, weights, chunk, input, first, octet);
    }
}
