// The hopper family's MMAs over one tile's chunks.
#pragma once

#include "gemm/hopper/ring.cuh"
#include "ptx/wgmma.cuh"

// wgmma reads weights from shared memory itself if they need no decoding.
constexpr bool DIRECT = MJ_DIRECT;

// One chunk's operands.
struct Operands {
    Chunk chunk;
    SharedTile weights, rows;
    const char *scales;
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
            wgmma<WIDTH, ADD>(sums, of.weights + (1024 * slice + bytes), of.rows + bytes);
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

// One slice is decoded while the other's MMAs run.
template <int WIDTH> DEV void multiply_scaled(Sums<ROWS> &sums, const Operands &of)
{
    Steps<STEPS> steps[2];
    UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
        steps[slice].decode(of.chunk, slice, 0);
        steps[slice].template start<WIDTH, true>(sums.of(slice, 0), of);
        if constexpr (!DIRECT)
            wgmma_wait<1>(); // frees the other slice's fragments
    }
}

// Each span of each slice is summed apart, while the next is decoded. With registers for two sets
// of such sums, the next one's MMAs also run while this one is scaled.
template <int WIDTH> DEV void multiply_then_scale(Sums<ROWS> &sums, const Operands &of)
{
    constexpr int SETS = MJ_SPAN_SETS, RUNS = 2 * SPANS;
    MmaSum unscaled[SETS][WIDTH / 2];
    Steps<SPAN_STEPS> steps[2];
    const auto start = [&](int run) {
        if (run < RUNS)
            steps[run % 2].template start<WIDTH, false>(unscaled[run % SETS], of);
    };
    steps[0].decode(of.chunk, 0, 0);
    start(0);
    UNROLLED_FOR (int run = 0; run < RUNS; run++) {
        const int slice = run % 2, span = run / 2, next = run + 1;
        if (next < RUNS)
            steps[next % 2].decode(of.chunk, next % 2, next / 2 * SPAN_STEPS);
        if (SETS == 2 && next < RUNS) {
            start(next);
            wgmma_wait<1>();
        } else {
            wgmma_wait<0>();
        }
        UNROLLED_FOR (MmaSum &sum : unscaled[run % SETS])
            pin(sum);
        UNROLLED_FOR (int octet = 0; octet < WIDTH / 8; octet++)
            accumulate(sums.of(slice, octet), unscaled[run % SETS] + 4 * octet, of.chunk, slice,
                       span, Scaling::read(of.scales, span, octet));
        if (SETS == 1) {
            UNROLLED_FOR (int i = 0; i < WIDTH / 2; i++)
                pin(sums.slices[slice][i]); // these are done before the next MMAs reuse the set
            start(next);
        }
    }
}

template <int WIDTH> DEV void pin_sums(Sums<ROWS> &sums)
{
    UNROLLED_FOR (int i = 0; i < WIDTH; i++)
        pin(sums.slices[i % 2][i / 2]);
}

using Reader = WeightReader<TILE_STRIPS, STAGE_CHUNKS>;

template <int WIDTH>
DEV void multiply_stage(Sums<ROWS> &sums, const Ring &ring, Reader &reader, int first)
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
        const Operands of = {reader.read<!DIRECT>(weights, first, i),
                             direct + Weights::staged_at<TILE_STRIPS, STAGE_CHUNKS>(0, i),
                             rows + i * Rows::CHUNK_BYTES, ring.shared.scales(ring.stage, i)};
        if constexpr (SCALE_SUMS)
            multiply_then_scale<WIDTH>(sums, of);
        else
            multiply_scaled<WIDTH>(sums, of);
    }
}

template <int WIDTH> DEV void multiply_tile(Sums<ROWS> &sums, Ring &ring, Reader &reader)
{
    // Wide tiles leave their last MMAs running while they start the next stage's. With fragments in
    // registers, ptxas would serialize every wgmma for that.
    constexpr bool LAG = DIRECT && !SCALE_SUMS && WIDTH >= 64 && STAGES > 2;
    const Tile &tile = reader.tile;
    int before = 0;
    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += STAGE_CHUNKS, ring.advance()) {
        ring.full().wait(ring.parity);
        if constexpr (!INPUT_BOX)
            fence_async_proxy(); // wgmma reads what copy_async wrote
        multiply_stage<WIDTH>(sums, ring, reader, first);
        wgmma_wait<LAG ? 2 : 0>();
        if (!LAG || first > tile.begin())
            ring.release(LAG ? before : ring.stage);
        before = ring.stage;
    }
    if constexpr (LAG) {
        wgmma_wait<0>();
        ring.release(before);
    }
    pin_sums<WIDTH>(sums);
}
