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

// Each span of each slice is a run, which is summed apart and then scaled. Spare registers first
// hold rows' scales, which are then ready when the MMAs end, and next more runs in flight.
template <int WIDTH> struct Runs {
    static constexpr int COUNT = 2 * SPANS, OCTETS = WIDTH / 8,
                         SPARE = MJ_SPARE_REGISTERS - WIDTH / 2;
    static constexpr int HELD = Scaling::ANY ? smaller(OCTETS, SPARE / 4 * 2) : 0;
    static constexpr int EACH = WIDTH / 2 + (DIRECT ? 0 : 4 * SPAN_STEPS);
    static constexpr int IN_FLIGHT = smaller(1 + (SPARE - 2 * HELD) / EACH, COUNT);

    const Operands &of;
    MmaSum unscaled[IN_FLIGHT][WIDTH / 2];
    Steps<SPAN_STEPS> steps[COUNT];
    RowTerms held[larger(HELD, 1)];

    DEV explicit Runs(const Operands &operands) : of(operands) {}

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
        const RowTerms terms = Scaling::read(of.scales, span, octet);
        return SHARING_FEATURES == 4 ? with_slice_scale(terms, of.chunk, 0, span) : terms;
    }

    DEV RowTerms terms(int slice, int span, int octet) const
    {
        const RowTerms terms = octet < HELD ? held[octet] : read_terms(span, octet);
        return SHARING_FEATURES == 4 ? terms : with_slice_scale(terms, of.chunk, slice, span);
    }

    DEV void hold_terms(int span)
    {
        UNROLLED_FOR (int octet = 0; octet < HELD; octet++)
            held[octet] = read_terms(span, octet);
        UNROLLED_FOR (int i = 0; i < 2 * HELD; i++)
            pin(held[i / 2].scales[i % 2]);
    }

    template <int PENDING = IN_FLIGHT - 1> DEV void await(int run)
    {
        if constexpr (PENDING > 0) {
            if (run + PENDING >= COUNT)
                return await<PENDING - 1>(run);
        }
        wgmma_wait<PENDING>();
        UNROLLED_FOR (MmaSum &sum : unscaled[run % IN_FLIGHT])
            pin(sum);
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
        if (run % 2 == 0)
            runs.hold_terms(run / 2);
        if (run == 1)
            meanwhile();
        runs.await(run);
        runs.scale(sums, run);
        runs.start(run + runs.IN_FLIGHT);
    }
}

template <int WIDTH> DEV void pin_sums(Sums<ROWS> &sums)
{
    UNROLLED_FOR (int i = 0; i < WIDTH; i++)
        pin(sums.slices[i % 2][i / 2]);
}

using Reader = WeightReader<TILE_STRIPS, STAGE_CHUNKS>;

// Waits for a stage, and reads its first chunk.
DEV Chunk open_stage(const Ring &ring, const Reader &reader)
{
    ring.full().wait(ring.parity);
    return reader.read<!DIRECT>(ring.shared.weights[ring.stage], 0);
}

template <int WIDTH>
DEV void multiply_stage(Sums<ROWS> &sums, const Ring &ring, Reader &reader, int first,
                        const Chunk &opening)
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
            multiply_scaled<WIDTH>(sums, of);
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
    Chunk opening = EARLY ? open_stage(ring, reader) : Chunk{};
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
