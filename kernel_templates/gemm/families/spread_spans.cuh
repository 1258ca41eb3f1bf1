// Multiplies one K block of a strip by a tile of very few rows, where the scales change within the
// K block. Such a tile leaves most of an MMA's 8 columns idle, so each span gets columns of its
// own:
//
//                 columns of operand B:   0    1    2    3    4    5    6    7
//     the K step of span 0 has            x0   x1   0    0    0    0    0    0
//     the K step of span 1 has            0    0    x0   x1   0    0    0    0     and so on
//
// All the K steps then go to one partial accumulator, in which a lane holds just one span. So it
// decodes and applies that span's scales alone, where multiply_k_block() has it do so for them all.
#pragma once

#include "gemm/families/mma_sync.cuh"

template <class P, int TILE_ROWS>
constexpr bool MAY_SPREAD_SPANS =
    TILE_ROWS == 8 && P::PACKED && P::PROMOTE && !P::IS_8BIT_MMA && P::SPANS > 1;

template <class P> struct SpreadSpans {
    static constexpr int MOST_ROWS = 8 / P::SPANS, SPAN_LANES = 4 / P::SPANS;

    // Such a tile never has an eighth row, so that row of smem is cleared, and supplies B's zeros.
    static constexpr int ZERO_ROW = 7;

    using Rows = StagedRows<P, 8, 32>;

    static DEV void clear_zero_row(char *rows)
    {
        UNROLLED_FOR (int panel = 0; panel < Rows::PANELS; panel++)
            reinterpret_cast<u32 *>(rows + panel * Rows::PANEL_BYTES + 128 * ZERO_ROW)[lane_id()] =
                0;
    }

    static DEV void multiply(Accumulator<8> &accum, const KBlock<P> &k_block, const char *rows)
    {
        constexpr bool HAS_OFFSET = KBlock<P>::HAS_OFFSET || has_offsets_by_mma<P>();
        constexpr u32 ONE = power_of_two<typename P::Pair>(0);
        const u32 ones[4] = {ONE, ONE, ONE, ONE};
        float partial_accum[2][4] = {}, input_sums[4] = {};
        RowFragments<Rows::TERMS> spread;
        UNROLLED_FOR (int step = 0; step < K_STEPS; step++) {
            if (step % 2 == 0)
                spread = Rows::fragments_of(rows, step / 2, [](int column, int its_step) {
                    return column / MOST_ROWS == its_step / P::SPAN_STEPS ? column % MOST_ROWS
                                                                          : ZERO_ROW;
                });
            UNROLLED_FOR (int half_strip = 0; half_strip < 2; half_strip++) {
                u32 weights[4];
                k_block.dequantize(weights, half_strip, step);
                multiply_step<P>(partial_accum[half_strip], weights, spread, step);
            }
            if constexpr (HAS_OFFSET)
                multiply_step<P>(input_sums, ones, spread, step);
        }
        const KBlock<P> own = k_block.with_first_span(lane_id() % 4 / SPAN_LANES);
        UNROLLED_FOR (int i = 0; i < 8; i++) {
            const Group group = own.group(0, i / 2);
            float &total = accum.at(i / 2, 0, i % 2);
            total = __fmaf_rn(group.scale, partial_accum[i / 4][i % 4], total);
            if constexpr (HAS_OFFSET)
                total = __fmaf_rn(group.offset, input_sums[i % 2], total);
        }
    }

    // Adds the spans' sums across the lanes of each quad. The epilogue then finds each row's total
    // in the lane where multiply_k_block() would have left it.
    static DEV void gather(Accumulator<8> &accum)
    {
        UNROLLED_FOR (int distance = SPAN_LANES; distance < 4; distance *= 2)
            UNROLLED_FOR (int i = 0; i < 8; i++)
                accum.at(i / 2, 0, i % 2) +=
                    __shfl_xor_sync(ALL_LANES, accum.at(i / 2, 0, i % 2), distance);
    }
};
