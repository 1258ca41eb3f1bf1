// The hopper family's MMAs over one tile's chunks.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

// Either defines Reader, Operands, WgmmaGroups and Dequantized.
#if !MJ_SWAP_AB
#include "gemm/families/hopper/flipped_mma.cuh"
#else
#include "gemm/families/hopper/swap_ab_mma.cuh"
#endif

template <int PENDING, class WgmmaGroups> DEV void wait_for_group(WgmmaGroups &groups, int group)
{
    if constexpr (PENDING > 0) {
        if (group + PENDING >= groups.COUNT)
            return wait_for_group<PENDING - 1>(groups, group);
    }
    wgmma_wait_group<PENDING>();
    UNROLLED_FOR (MmaAccum &sum : groups.partial_accum[group % groups.IN_FLIGHT])
        fence_operand(sum);
}

// Calls `during(run, last)` while each run's MMAs are under way.
template <int WIDTH, class Work>
DEV void multiply_and_promote(Accumulator<ROWS> &accum, const Operands &of, const char *scales,
                              Work during)
{
    WgmmaGroups<WIDTH> groups(of, scales);
    UNROLLED_FOR (int group = 0; group < groups.IN_FLIGHT; group++) {
        groups.dequantize(group);
        groups.start(group);
    }
    UNROLLED_FOR (int group = 0; group < groups.COUNT; group++) {
        if constexpr (SPAN_STEPS > 1) // or ptxas puts what follows between a run's MMAs
            __syncwarp();
        groups.dequantize(group + groups.IN_FLIGHT);
        groups.hold_terms(group);
        during(group, group == groups.COUNT - 1);
        wait_for_group<WgmmaGroups<WIDTH>::IN_FLIGHT - 1>(groups, group);
        groups.promote(accum, group);
        groups.start(group + groups.IN_FLIGHT);
    }
}

template <int WIDTH> DEV void fence_accum(Accumulator<ROWS> &accum)
{
    UNROLLED_FOR (int i = 0; i < WIDTH; i++)
        fence_operand(accum.slices[i % 2][i / 2]);
}

// A stage's first chunk.
struct Opening {
    Operands of;
    Dequantized first_slice;
};

DEV Opening open_stage(const Pipeline &pipeline, const Reader &reader)
{
    const char *weights = pipeline.smem.weights[pipeline.stage];
    const SmemDescriptor rows = SmemDescriptor::at(pipeline.smem.rows[pipeline.stage]);
    const SmemDescriptor smem_weights =
        WGMMA_SS ? SmemDescriptor::at(weights + Weights::staged_at<TILE_STRIPS, STAGE_K_BLOCKS>(
                                                    reader.slot / 4 * 4, 0))
                 : rows;
    pipeline.full().wait(pipeline.phase);
    const Operands of = {reader.read<!WGMMA_SS>(weights, 0), smem_weights, rows};
    return {of, dequantize_first_slice(of)};
}

// With PROMOTE, calls `at_last` while the stage's last MMAs are under way.
template <int WIDTH, class Work>
DEV void multiply_stage(Accumulator<ROWS> &accum, SharedStorage &smem, int stage, Reader &reader,
                        int first, const Opening opening, Work at_last)
{
    UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++) {
        if (!reader.tile.has_k_block<STAGE_K_BLOCKS>(first, i))
            break;
        const Operands of = {
            i == 0 ? opening.of.k_block : reader.read<!WGMMA_SS>(smem.weights[stage], i),
            opening.of.weights + Weights::staged_at<TILE_STRIPS, STAGE_K_BLOCKS>(0, i),
            opening.of.rows + i * Rows::K_BLOCK_BYTES};
        if constexpr (PROMOTE) {
            multiply_and_promote<WIDTH>(accum, of, smem.scales(stage, i),
                                        [&](int group, bool last) {
                                            if (group == 1)
                                                reader.load_ahead(first, i);
                                            if (last && i == STAGE_K_BLOCKS - 1)
                                                at_last();
                                        });
        } else {
            reader.load_ahead(first, i);
            multiply_scaled(Constant<WIDTH>{}, accum, of,
                            i == 0 ? opening.first_slice : dequantize_first_slice(of));
        }
    }
}

// Wide tiles leave their last MMAs running while they start the next stage's. With fragments in
// registers, ptxas would serialize every wgmma for that, and sums that are to be scaled must be
// awaited. Those only open the next stage early; and not if the codes are the fragments, which the
// MMAs are still reading. Either way they hold two stages, so the relay needs a third.
constexpr bool WIDE_LAGS = STAGES > 2 && !PROMOTE && WGMMA_SS;
constexpr bool EARLY = STAGES > 2 && (PROMOTE ? !SWAP_AB : BITS < BITS_OF<MMA_TYPE>);

template <int WIDTH>
DEV void multiply_stages(Accumulator<ROWS> &accum, Pipeline &pipeline, Reader &reader,
                         Opening opening)
{
    constexpr bool LAG = WIDE_LAGS && WIDTH >= 64;
    const Tile &tile = reader.tile;
    int before = 0;
    ROLLED_FOR (int first = tile.begin(); first < tile.end(); first += STAGE_K_BLOCKS) {
        const int now = pipeline.stage;
        if constexpr (!EARLY)
            opening = open_stage(pipeline, reader);
        pipeline.advance();
        const auto open_next = [&] {
            if constexpr (EARLY)
                opening =
                    first + STAGE_K_BLOCKS < tile.end() ? open_stage(pipeline, reader) : Opening{};
        };
        multiply_stage<WIDTH>(accum, pipeline.smem, now, reader, first, opening, open_next);
        if constexpr (!PROMOTE)
            open_next();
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

DEV void multiply_tile(Accumulator<ROWS> &accum, Pipeline &pipeline, Reader &reader)
{
    fence_accum<ROWS>(accum);
    const Opening opening = EARLY ? open_stage(pipeline, reader) : Opening{};
    // A tall tile's narrowest widths would save too little for their compile time.
    with_width<ROWS, ROW_STEP, (ROWS > 96 ? 32 : 0)>(reader.tile.rows, [&](auto width) {
        multiply_stages<width.value>(accum, pipeline, reader, opening);
    });
}
