// One chunk's MMAs, with the rows as their A operand. A warp has 16 rows of each slice of 64, and
// all of its consumer's features. So a lane needs the scales of two rows a slice, where runs.cuh
// needs those of a quarter of the tile.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

constexpr int SLICE_ROWS = 64, OCTETS = FEATURES / 8;

static_assert(DIRECT && SCALE_SUMS && ROW_STEP % SLICE_ROWS == 0);

// Lane 4g + t has features 2t and 2t + 1 of an octet, for row g and then row g + 8 of its warp.
DEV float *sums_of(Sums<ROWS> &sums, int slice, int octet)
{
    return sums.of(octet % 2, (slice * OCTETS + octet) / 2);
}

// wgmma reads both operands itself, so a warp only needs to know which scales are its own.
struct Place {
    u32 consumer, warp;
};

struct Reader {
    const Tile &tile;
    const int slot;

    DEV Reader(const Params &, const Tile &its, int warp) : tile(its), slot(warp) {}
    template <bool> DEV Place read(const char *, int) const
    {
        return {u32(slot) / 4, u32(slot) % 4};
    }
    static DEV void load_ahead(int, int) {}
};

struct Operands {
    Place chunk;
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
    const char *staged_scales;
    MmaSum unscaled[IN_FLIGHT][RUN_FEATURES / 2];
    float of_features[SPANS][Scaling::GROUPS];
    RowTerms of_rows[COUNT / PARTS];

    DEV Runs(const Operands &operands, const char *scales) : of(operands), staged_scales(scales) {}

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
        if (run % IN_SPAN == 0)
            Scaling::read_groups(of_features[span], staged_scales, of.chunk.consumer, span);
        if (run % PARTS == 0)
            of_rows[run / PARTS] =
                Scaling::OfRows::read(staged_scales, span, 8 * slice + 2 * of.chunk.warp);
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
                                  of_features[run / IN_SPAN][Scaling::group_of(octet)],
                              float(unscaled[run % IN_FLIGHT][i]), total);
            pin(total); // it is done before later MMAs reuse the registers
        }
    }
};
