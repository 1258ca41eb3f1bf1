// One chunk of a strip times a tile's rows, on mma.sync.
#pragma once

#include "gemm/activations.cuh"
#include "gemm/operand.cuh"
#include "ptx/mma.cuh"

// A run of steps stays decoded while every octet of rows meets it. It is as short as may be, to
// spare registers: a span if its sums are scaled, and at least the two steps that rows load in.
constexpr int RUN_STEPS = SCALE_SUMS ? larger(SPAN_STEPS, 2) : 2;

using DecodedRun = u32[RUN_STEPS][2][4];

DEV void multiply_step(float *sums, const u32 (&weights)[4], const RowFragments &rows, int step)
{
    UNROLLED_FOR (int term = TERMS - 1; term >= 0; term--)
        mma<Pair>(sums, weights, rows.terms[term][step % 2 * 2],
                  rows.terms[term][step % 2 * 2 + 1]);
}

// The first octet decodes the run as it goes.
template <class Rows, int WIDTH>
DEV void multiply_run(Sums<WIDTH> &sums, DecodedRun &weights, const Chunk &chunk,
                      const char *staged, int first, int octet)
{
    constexpr u32 ONE = power_of_two<Pair>(0);
    const u32 ones[4] = {ONE, ONE, ONE, ONE};
    struct {
        float slices[2][4], rows[4];
    } span = {};
    RowFragments rows;
    UNROLLED_FOR (int step = first; step < first + RUN_STEPS; step++) {
        if (step % 2 == 0)
            rows = Rows::fragments(staged, octet, step / 2);
        UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
            if (octet == 0)
                chunk.decode(weights[step - first][slice], slice, step);
            multiply_step(SCALE_SUMS ? span.slices[slice] : sums.of(slice, octet),
                          weights[step - first][slice], rows, step);
        }
        if (SCALE_SUMS && HAS_OFFSET)
            multiply_step(span.rows, ones, rows, step);
        if (SCALE_SUMS && (step + 1) % SPAN_STEPS == 0) {
            UNROLLED_FOR (int slice = 0; slice < 2; slice++)
                chunk.accumulate(sums.of(slice, octet), span.slices[slice], span.rows, slice,
                                 step / SPAN_STEPS);
            span = {};
        }
    }
}

// Updates the first OCTETS octets of the sums. `staged` is the chunk as Rows copied it.
template <int OCTETS, class Rows, int WIDTH>
DEV void multiply_chunk(Sums<WIDTH> &sums, const Chunk &chunk, const char *staged)
{
    UNROLLED_FOR (int first = 0; first < STEPS; first += RUN_STEPS) {
        DecodedRun weights;
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            multiply_run<Rows>(sums, weights, chunk, staged, first, octet);
    }
}
