// The hopper family's MMAs over one tile's chunks.
#pragma once

#include "gemm/hopper/ring.cuh"
#include "ptx/wgmma.cuh"

// Either defines Reader, Operands and Runs.
#if MJ_FLIPPED
#include "gemm/hopper/flipped_runs.cuh"
#else
#include "gemm/hopper/runs.cuh"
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

template <int WIDTH, class Work>
DEV void multiply_then_scale(Sums<ROWS> &sums, const Operands &of, Work meanwhile)
{
    Runs<WIDTH> runs(of);
    UNROLLED_FOR (int run = 0; run < runs.IN_FLIGHT; run++) {
        runs.decode(run);
        runs.start(run);
    }
    UNROLLED_FOR (int run = 0; run < runs.COUNT; run++) {
        if constexpr (SPAN_STEPS > 1) // or ptxas puts what follows between a run's MMAs
            __syncwarp();
        runs.decode(run + runs.IN_FLIGHT);
        runs.hold_terms(run);
        if (run == smaller(1, runs.COUNT - 1))
            meanwhile();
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

using Opening = decltype(Operands::chunk);

// Waits for a stage, and reads its first chunk.
DEV Opening open_stage(const Ring &ring, const Reader &reader)
{
    ring.full().wait(ring.parity);
    return reader.read<!DIRECT>(ring.shared.weights[ring.stage], 0);
}

template <int WIDTH>
DEV void multiply_stage(Sums<ROWS> &sums, const Ring &ring, Reader &reader, int first,
                        const Opening &opening)
{
    const char *weights = ring.shared.weights[ring.stage];
    const SharedTile rows = SharedTile::at(ring.shared.rows[ring.stage]);
    const SharedTile direct =
        DIRECT
            ? SharedTile::at(weights +
                             Weights::staged_at<TILE_STRIPS, STAGE_CHUNKS>(reader.slot / 4 * 4, 0))
            : rows;
    UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++) {
        if (!reader.tile.has_chunk<STAGE_CHUNKS>(first, i))
            break;
        const Operands of = {i == 0 ? opening : reader.read<!DIRECT>(weights, i),
                             direct + Weights::staged_at<TILE_STRIPS, STAGE_CHUNKS>(0, i),
                             rows + i * Rows::CHUNK_BYTES, ring.shared.scales(ring.stage, i)};
        const auto load_ahead = [&] { reader.load_ahead(first, i); };
        if constexpr (SCALE_SUMS) {
            multiply_then_scale<WIDTH>(sums, of, load_ahead);
        } else {
            load_ahead();
            multiply_scaled(Constant<WIDTH>{}, sums, of);
        }
    }
}

template <int WIDTH> DEV void multiply_tile(Sums<ROWS> &sums, Ring &ring, Reader &reader)
{
    // Wide tiles leave their last MMAs running while they start the next stage's. With fragments in
    // registers, ptxas would serialize every wgmma for that, so they only open the next stage
    // early; and not if the codes are the fragments, which the MMAs are still reading. Either way
    // they hold two stages, so the relay needs a third.
    constexpr bool MAY_HOLD_TWO = !SCALE_SUMS && STAGES > 2;
    constexpr bool LAG = MAY_HOLD_TWO && DIRECT && WIDTH >= 64;
    constexpr bool EARLY = MAY_HOLD_TWO && BITS < BITS_OF<DECODED>;
    const Tile &tile = reader.tile;
    Opening opening = EARLY ? open_stage(ring, reader) : Opening{};
    int before = 0;
    ROLLED_FOR (int first = tile.begin(); first < tile.end(); first += STAGE_CHUNKS) {
        multiply_stage<WIDTH>(sums, ring, reader, first,
                              EARLY ? opening : open_stage(ring, reader));
        const int done = ring.stage;
        ring.advance();
        if (EARLY && first + STAGE_CHUNKS < tile.end())
            opening = open_stage(ring, reader);
        wgmma_wait<LAG ? 2 : 0>();
        if (!LAG || first > tile.begin())
            ring.release(LAG ? before : done);
        before = done;
    }
    if constexpr (LAG) {
        wgmma_wait<0>();
        ring.release(before);
    }
    pin_sums<WIDTH>(sums);
}
