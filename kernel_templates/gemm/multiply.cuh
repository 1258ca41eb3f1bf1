// One chunk of a strip times a tile's rows, on mma.sync.
#pragma once

#include "gemm/activations.cuh"
#include "gemm/operand.cuh"
#include "ptx/mma.cuh"

DEV void multiply_step(float *sums, const u32 (&weights)[4], const RowFragments &rows, int step)
{
    UNROLLED_FOR (int term = TERMS - 1; term >= 0; term--)
        mma<Pair>(sums, weights, rows.terms[term][2 * step], rows.terms[term][2 * step + 1]);
}

template <int WIDTH>
DEV void multiply_span(Sums<WIDTH> &sums, const Chunk &chunk, const u32 (&weights)[2][STEPS][4],
                       const RowFragments &rows, int octet, int span)
{
    constexpr u32 ONE = power_of_two<Pair>(0);
    const u32 ones[4] = {ONE, ONE, ONE, ONE};
    float unscaled[2][4] = {}, row_sums[4] = {};
    UNROLLED_FOR (int step = span * SPAN_STEPS; step < (span + 1) * SPAN_STEPS; step++) {
        UNROLLED_FOR (int slice = 0; slice < 2; slice++)
            multiply_step(SCALE_SUMS ? unscaled[slice] : sums.of(slice, octet),
                          weights[slice][step], rows, step);
        if constexpr (SCALE_SUMS && HAS_OFFSET)
            multiply_step(row_sums, ones, rows, step);
    }
    if constexpr (SCALE_SUMS) {
        UNROLLED_FOR (int slice = 0; slice < 2; slice++)
            chunk.accumulate(sums.of(slice, octet), unscaled[slice], row_sums, slice, span);
    }
}

// Updates the first OCTETS octets of the sums. `fragments_of(octet)` yields their rows.
template <int OCTETS, int WIDTH, class Rows>
DEV void multiply_chunk(Sums<WIDTH> &sums, const Chunk &chunk, Rows fragments_of)
{
    RowFragments rows = fragments_of(0); // first, so that decoding hides the loads
    u32 weights[2][STEPS][4];
    UNROLLED_FOR (int step = 0; step < STEPS; step++)
        UNROLLED_FOR (int slice = 0; slice < 2; slice++)
            chunk.decode(weights[slice][step], slice, step);
    UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++) {
        const RowFragments next = octet + 1 < OCTETS ? fragments_of(octet + 1) : rows;
        UNROLLED_FOR (int span = 0; span < SPANS; span++)
            multiply_span(sums, chunk, weights, rows, octet, span);
        rows = next;
    }
}
