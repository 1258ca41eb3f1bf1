// One chunk's MMAs, with the rows as their A operand. A warp has 16 rows of each slice of 64, and
// all of its consumer's features. So a lane needs the scales of two rows a slice, where runs.cuh
// needs those of a quarter of the tile.
#pragma once

#include "gemm/hopper/ring.cuh"
#include "ptx/wgmma.cuh"

constexpr int SLICE_ROWS = 64, FEATURES = 4 * STRIP, OCTETS = FEATURES / 8;

static_assert(DIRECT && SCALE_SUMS && ROW_STEP % SLICE_ROWS == 0);

// Lane 4g + t has features 2t and 2t + 1 of an octet, for row g and then row g + 8 of its warp.
DEV float *sums_of(Sums<ROWS> &sums, int slice, int octet)
{
    return sums.of(octet % 2, (slice * OCTETS + octet) / 2);
}

// The weights' scales for one chunk. Each is in a lane of its own.
struct LaneScales {
    static constexpr int HALVES = Weights::HALVES;

    // So many of the weights' rows, from any multiple of that in either half, have one scale.
    static constexpr int CUTS = FEATURES / HALVES | (HALVES > 1 ? Weights::HALF_ROWS : 0) |
                                (WeightScales::HAS_BLOCKS ? WeightScales::BLOCK_ROWS : 0);
    static constexpr int SHARING = CUTS & -CUTS, IN_SPAN = FEATURES / SHARING;

    static_assert(SHARING >= 8 && SPANS * IN_SPAN <= 32);

    float own;

    static DEV constexpr int group_of(int octet)
    {
        return octet / HALVES * 8 / SHARING * HALVES + octet % HALVES;
    }

    static DEV int first_octet(int group)
    {
        return group / HALVES * SHARING / 8 * HALVES + group % HALVES;
    }

    DEV float of(int span, int group) const
    {
        return WeightScales::HAS_BLOCKS && SPANS * IN_SPAN > 1
                   ? __shfl_sync(ALL_LANES, own, group * SPANS + span)
                   : own;
    }
};

// Loads those a stage ahead.
struct Reader {
    const WeightScales scales;
    const Tile &tile;
    const int slot, row;
    u32 ahead[STAGE_CHUNKS];

    static DEV int row_of_lane(int strip)
    {
        const int octet = LaneScales::first_octet(lane_id() / SPANS % LaneScales::IN_SPAN);
        return Weights::row_of(strip + octet / 4, octet % 4 * 8);
    }

    DEV Reader(const Params &p, const Tile &its, int warp)
        : scales(scales_of<WeightScales, false>(p, its.expert)), tile(its), slot(warp),
          row(row_of_lane(its.strip + warp / 4 * 4))
    {
        UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++)
            load_ahead(tile.begin() - STAGE_CHUNKS, i);
    }

    template <bool> DEV LaneScales read(const char *, int index) const
    {
        return {WeightScales::value(ahead[index])};
    }

    DEV void load_ahead(int first, int index)
    {
        ahead[index] = scales.bits(row, tile.column(first + STAGE_CHUNKS + index) +
                                            lane_id() % SPANS * (CHUNK / SPANS));
    }
};

struct Operands {
    LaneScales chunk;
    SharedTile weights, rows;
};

// Nothing needs decoding.
struct Decoded {
};

DEV Decoded decode_first_slice(const Operands &)
{
    return {};
}

// A run is one span of one slice, for all the features or a part of them.
template <int WIDTH> struct Runs {
    static constexpr int RUN_FEATURES = MJ_SPARE_REGISTERS >= 64 ? 128 : 64,
                         PARTS = FEATURES / RUN_FEATURES;
    static constexpr int IN_SPAN = WIDTH / SLICE_ROWS * PARTS, COUNT = SPANS * IN_SPAN;
    static constexpr int IN_FLIGHT = smaller(MJ_SPARE_REGISTERS / (RUN_FEATURES / 2), COUNT);

    const Operands &of;
    const char *row_scales;
    MmaSum unscaled[IN_FLIGHT][RUN_FEATURES / 2];
    float of_features[SPANS][LaneScales::IN_SPAN];
    RowTerms of_rows[COUNT / PARTS];

    DEV Runs(const Operands &operands, const char *scales) : of(operands), row_scales(scales) {}

    static DEV void decode(int) {}

    DEV void start(int run)
    {
        if (run >= COUNT)
            return;
        const int bytes = run / IN_SPAN * SPAN_STEPS * 32;
        const SharedTile rows = of.rows + (run % IN_SPAN / PARTS * SLICE_ROWS * 128 + bytes),
                         weights = of.weights + (run % PARTS * RUN_FEATURES * 128 + bytes);
        wgmma_fence();
        wgmma<RUN_FEATURES, false>(unscaled[run % IN_FLIGHT], rows, weights);
        UNROLLED_FOR (int i = 1; i < SPAN_STEPS; i++)
            wgmma<RUN_FEATURES, true>(unscaled[run % IN_FLIGHT], rows + 32 * i, weights + 32 * i);
        wgmma_commit();
    }

    DEV void read_terms(int run)
    {
        const int span = run / IN_SPAN, slice = run % IN_SPAN / PARTS;
        UNROLLED_FOR (int i = 0; run % IN_SPAN == 0 && i < LaneScales::IN_SPAN; i++)
            of_features[span][i] = of.chunk.of(span, i);
        if (run % PARTS == 0)
            of_rows[run / PARTS] =
                Scaling::read(row_scales, span, 8 * slice + int(threadIdx.x / 32 % 4 * 2));
    }

    // With several runs in flight there is no wait to hide the reads in, so they go a run ahead.
    DEV void hold_terms(int run)
    {
        if (run == 0 || IN_FLIGHT == 1)
            read_terms(run);
        if (run + 1 < COUNT && IN_FLIGHT > 1)
            read_terms(run + 1);
    }

    DEV void scale(Sums<ROWS> &sums, int run)
    {
        UNROLLED_FOR (int i = 0; i < RUN_FEATURES / 2; i++) {
            const int octet = run % PARTS * RUN_FEATURES / 8 + i / 4;
            float &total = sums_of(sums, run % IN_SPAN / PARTS, octet)[i % 4];
            total = __fmaf_rn(of_rows[run / PARTS].scales[i / 2 % 2] *
                                  of_features[run / IN_SPAN][LaneScales::group_of(octet)],
                              float(unscaled[run % IN_FLIGHT][i]), total);
            pin(total); // it is done before later MMAs reuse the registers
        }
    }
};
