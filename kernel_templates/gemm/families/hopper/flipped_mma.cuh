// One chunk's MMAs, with the rows as their A operand. A warp has 16 rows of each slice of 64, and
// all of its consumer's features. So a lane needs the scales of two rows a slice, where
// swap_ab_mma.cuh
// needs those of a quarter of the tile.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

constexpr int SLICE_ROWS = 64, OCTETS = FEATURES / 8;

static_assert(WGMMA_SS && PROMOTE && ROW_STEP % SLICE_ROWS == 0);

// Lane 4g + t has features 2t and 2t + 1 of an octet, for row g and then row g + 8 of its warp.
DEV float *accum_of(Accumulator<ROWS> &accum, int slice, int octet)
{
    return accum.of(octet % 2, (slice * OCTETS + octet) / 2);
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
    Place k_block;
    SmemDescriptor weights, rows;
};

// Nothing needs decoding.
struct Dequantized {
};

DEV Dequantized dequantize_first_slice(const Operands &)
{
    return {};
}

// A run is one span of one slice, for all the features or a part of them.
template <int WIDTH> struct WgmmaGroups {
    static constexpr int WGMMA_N = MJ_SPARE_REGISTERS >= 64 ? 128 : 64, PARTS = FEATURES / WGMMA_N;
    static constexpr int IN_SPAN = WIDTH / SLICE_ROWS * PARTS, COUNT = SPANS * IN_SPAN;
    static constexpr int IN_FLIGHT = smaller(MJ_SPARE_REGISTERS / (WGMMA_N / 2), COUNT);

    const Operands &of;
    const char *staged_scales;
    MmaAccum partial_accum[IN_FLIGHT][WGMMA_N / 2];
    float of_features[SPANS][Scaling::SCALE_GROUPS];
    RowTerms of_rows[COUNT / PARTS];

    DEV WgmmaGroups(const Operands &operands, const char *scales)
        : of(operands), staged_scales(scales)
    {
    }

    static DEV void dequantize(int) {}

    DEV void start(int group)
    {
        if (group >= COUNT)
            return;
        const int bytes = group / IN_SPAN * SPAN_STEPS * 32;
        const SmemDescriptor rows = of.rows + (group % IN_SPAN / PARTS * SLICE_ROWS * 128 + bytes),
                             weights = of.weights + (group % PARTS * WGMMA_N * 128 + bytes);
        wgmma_fence();
        wgmma<WGMMA_N, false>(partial_accum[group % IN_FLIGHT], rows, weights);
        UNROLLED_FOR (int i = 1; i < SPAN_STEPS; i++)
            wgmma<WGMMA_N, true>(partial_accum[group % IN_FLIGHT], rows + 32 * i, weights + 32 * i);
        wgmma_commit_group();
    }

    DEV void read_terms(int group)
    {
        const int span = group / IN_SPAN, slice = group % IN_SPAN / PARTS;
        if (group % IN_SPAN == 0)
            Scaling::read_scale_groups(of_features[span], staged_scales, of.k_block.consumer, span);
        if (group % PARTS == 0)
            of_rows[group / PARTS] =
                Scaling::OfRows::read(staged_scales, span, 8 * slice + 2 * of.k_block.warp);
    }

    // With several runs in flight there is no wait to hide the reads in, so they go a run ahead.
    DEV void hold_terms(int group)
    {
        if (group == 0 || IN_FLIGHT == 1)
            read_terms(group);
        if (group + 1 < COUNT && IN_FLIGHT > 1)
            read_terms(group + 1);
    }

    DEV void promote(Accumulator<ROWS> &accum, int group)
    {
        UNROLLED_FOR (int i = 0; i < WGMMA_N / 2; i++) {
            const int octet = group % PARTS * WGMMA_N / 8 + i / 4;
            float &total = accum_of(accum, group % IN_SPAN / PARTS, octet)[i % 4];
            total = __fmaf_rn(of_rows[group / PARTS].scales[i / 2 % 2] *
                                  of_features[group / IN_SPAN][Scaling::scale_group_of(octet)],
                              float(partial_accum[group % IN_FLIGHT][i]), total);
            fence_operand(total); // it is done before later MMAs reuse the registers
        }
    }
};
