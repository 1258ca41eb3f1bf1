// The hopper family's MMAs over one tile's chunks.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

// Either defines Reader, Operands, Runs and Decoded.
#if MJ_FLIPPED
#include "gemm/families/hopper/flipped_mma.cuh"
#else
#include "gemm/families/hopper/swap_ab_mma.cuh"
#endif

template <int PENDING, class Runs> DEV void await_run(Runs &runs, int run)
{
    if constexpr (PENDING > 0) {
        if (run + PENDING >= runs.COUNT)
            return await_run<PENDING - 1>(runs, run);
    }
    wgmma_wait<PENDING>();
    UNROLLED_FOR (MmaSum &sum : runs.unscaled[run % runs.IN_FLIGHT])
        pin(sum);
}

// Calls `during(run, last)` while each run's MMAs are under way.
template <int WIDTH, class Work>
DEV void multiply_then_scale(Sums<ROWS> &sums, const Operands &of, const char *scales, Work during)
{
    Runs<WIDTH> runs(of, scales);
    UNROLLED_FOR (int run = 0; run < runs.IN_FLIGHT; run++) {
        runs.decode(run);
        runs.start(run);
    }
    UNROLLED_FOR (int run = 0; run < runs.COUNT; run++) {
        if constexpr (SPAN_STEPS > 1) // or ptxas puts what follows between a run's MMAs
            __syncwarp();
        runs.decode(run + runs.IN_FLIGHT);
        runs.hold_terms(run);
        during(run, run == runs.COUNT - 1);
        await_run<Runs<WIDTH>::IN_FLIGHT - 1>(runs, run);
        runs.scale(sums, run);
        runs.start(run + runs.IN_FLIGHT);
    }
}

template <int WIDTH> DEV void pin_sums(Sums<ROWS> &sums)
{
    UNROLLED_FOR (int i = 0; i < WIDTH; i++)
        pin(sums.slices[i % 2][i / 2]);
}

// A stage's first chunk.
struct Opening {
    Operands of;
    Decoded first_slice;
};

DEV Opening open_stage(const Ring &ring, const Reader &reader)
{
    const char *weights = ring.shared.weights[ring.stage];
    const SharedTile rows = SharedTile::at(ring.shared.rows[ring.stage]);
    const SharedTile direct =
        DIRECT
            ? SharedTile::at(weights +
                             Weights::staged_at<TILE_STRIPS, STAGE_CHUNKS>(reader.slot / 4 * 4, 0))
            : rows;
    ring.full().wait(ring.parity);
    const Operands of = {reader.read<!DIRECT>(weights, 0), direct, rows};
    return {of, decode_first_slice(of)};
}

// With SCALE_SUMS, calls `at_last` while the stage's last MMAs are under way.
template <int WIDTH, class Work>
DEV void multiply_stage(Sums<ROWS> &sums, Shared &shared, int stage, Reader &reader, int first,
                        const Opening opening, Work at_last)
{
    UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++) {
        if (!reader.tile.has_chunk<STAGE_CHUNKS>(first, i))
            break;
        const Operands of = {
            i == 0 ? opening.of.chunk : reader.read<!DIRECT>(shared.weights[stage], i),
            opening.of.weights + Weights::staged_at<TILE_STRIPS, STAGE_CHUNKS>(0, i),
            opening.of.rows + i * Rows::CHUNK_BYTES};
        if constexpr (SCALE_SUMS) {
            multiply_then_scale<WIDTH>(sums, of, shared.scales(stage, i), [&](int run, bool last) {
                if (run == 1)
                    reader.load_ahead(first, i);
                if (last && i == STAGE_CHUNKS - 1)
                    at_last();
            });
        } else {
            reader.load_ahead(first, i);
            multiply_scaled(Constant<WIDTH>{}, sums, of,
                            i == 0 ? opening.first_slice : decode_first_slice(of));
        }
    }
}

// Wide tiles leave their last MMAs running while they start the next stage's. With fragments in
// registers, ptxas would serialize every wgmma for that, and sums that are to be scaled must be
// awaited. Those only open the next stage early; and not if the codes are the fragments, which the
// MMAs are still reading. Either way they hold two stages, so the relay needs a third.
constexpr bool WIDE_LAGS = STAGES > 2 && !SCALE_SUMS && DIRECT;
constexpr bool EARLY = STAGES > 2 && (SCALE_SUMS ? FLIPPED : BITS < BITS_OF<DECODED>);

template <int WIDTH>
DEV void multiply_stages(Sums<ROWS> &sums, Ring &ring, Reader &reader, Opening opening)
{
    constexpr bool LAG = WIDE_LAGS && WIDTH >= 64;
    const Tile &tile = reader.tile;
    int before = 0;
    ROLLED_FOR (int first = tile.begin(); first < tile.end(); first += STAGE_CHUNKS) {
        const int now = ring.stage;
        if constexpr (!EARLY)
            opening = open_stage(ring, reader);
        ring.advance();
        const auto open_next = [&] {
            if constexpr (EARLY)
                opening = first + STAGE_CHUNKS < tile.end() ? open_stage(ring, reader) : Opening{};
        };
        multiply_stage<WIDTH>(sums, ring.shared, now, reader, first, opening, open_next);
        if constexpr (!SCALE_SUMS)
            open_next();
        wgmma_wait<LAG ? 2 : 0>();
        if (!LAG || first > tile.begin())
            ring.release(LAG ? before : now);
        before = now;
    }
    if constexpr (LAG) {
        wgmma_wait<0>();
        ring.release(before);
    }
    pin_sums<WIDTH>(sums);
}

DEV void multiply_tile(Sums<ROWS> &sums, Ring &ring, Reader &reader)
{
    pin_sums<ROWS>(sums);
    const Opening opening = EARLY ? open_stage(ring, reader) : Opening{};
    // A tall tile's narrowest widths would save too little for their compile time.
    with_width<ROWS, ROW_STEP, (ROWS > 96 ? 32 : 0)>(reader.tile.rows, [&](auto width) {
        multiply_stages<width.value>(sums, ring, reader, opening);
    });
}
