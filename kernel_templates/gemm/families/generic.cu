// The generic family: f32 FMAs on exactly decoded operands. It takes every descriptor on every
// card, and the tuner checks the others against it. A warp owns a strip, for 8 rows.
#include "gemm/epilogue/epilogue.cuh"
#include "ptx/pdl.cuh"

constexpr int WARPS = MJ_THREADS / 32;

static_assert(PROMOTE && !IS_8BIT_MMA, "a chunk must yield unscaled pairs");

// A lane has four of each step's 16 columns: two runs of two where the layout says so, else one
// run.
constexpr int RUN = PACKED && !MJ_LAYOUT_8BIT ? 2 : 4;

using Four = float[4];

// `k` is the step's first column, and `scale` that of its block.
template <class Matrix>
DEV void load_four(Four &values, const Matrix &matrix, u32 row, int k, float scale)
{
    UNROLLED_FOR (int run = 0; run < 4 / RUN; run++) {
        const auto codes =
            matrix.template run<RUN, K % RUN == 0>(row, k + 8 * run + RUN * (lane_id() % 4), K);
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            values[RUN * run + i] = widen<Matrix::TYPE>(codes.at, i) * scale;
    }
}

// The lane's four features, at its four columns of each step in a chunk.
template <class Source>
DEV void load_weights(Four (&values)[STEPS][4], const Source &weights, const Tile &tile, int index)
{
    if constexpr (PACKED) {
        const auto k_block = weights.template load<1>(index, 0);
        UNROLLED_FOR (int j = 0; j < 2 * STEPS; j++) {
            const int step = j / 2, slice = j % 2;
            u32 fragment[4];
            k_block.dequantize(fragment, slice, step);
            UNROLLED_FOR (int i = 0; i < 8; i++) {
                const int pair = i / 2, half = i % 2, feature = 2 * slice + pair % 2;
                const Group group = k_block.group(step / SPAN_STEPS, feature);
                values[step][feature][RUN == 2 ? pair / 2 * 2 + half : pair / 2 + 2 * half] =
                    __fmaf_rn(group.scale, Pair::widen(fragment[pair], half), group.offset);
            }
        }
    } else {
        UNROLLED_FOR (int i = 0; i < 4 * STEPS; i++) {
            const int step = i / 4, row = Source::row(weights.strip, i % 4);
            const u32 scale = weights.scales.bits(row, tile.column(index) + 16 * step);
            load_four(values[step][i % 4], weights.matrix, row, index * K_BLOCK + 16 * step,
                      weights.scales.value(scale));
        }
    }
}

// A lane sums its own quarter of K: [feature][row].
using Quarter = float[4][8];

DEV void multiply_tile(Quarter &accum, const Params &p, const Tile &tile, int strip)
{
    const Weights weights(p, tile, strip);
    const InputMatrix input = input_of(p, tile);
    const InputScales scales = scales_of<InputScales, true>(p, tile.expert);
    u32 rows[8], scale_rows[8];
    UNROLLED_FOR (int row = 0; row < 8; row++) {
        rows[row] = input_row(p, tile, tile.first + smaller(row, tile.rows - 1));
        scale_rows[row] = source_row(p, tile, tile.first + smaller(row, tile.rows - 1));
    }
    ROLLED_FOR (int index = tile.begin(); index < tile.end(); index++) {
        Four features[STEPS][4], x;
        load_weights(features, weights, tile, index);
        UNROLLED_FOR (int j = 0; j < 8 * STEPS; j++) {
            const int step = j / 8, row = j % 8;
            load_four(x, input, rows[row], index * K_BLOCK + 16 * step,
                      scales.value(scales.bits(scale_rows[row], tile.column(index) + 16 * step)));
            UNROLLED_FOR (int i = 0; i < 16; i++)
                accum[i / 4][row] =
                    __fmaf_rn(features[step][i / 4][i % 4], x[i % 4], accum[i / 4][row]);
        }
    }
}

// Adds up each quad's quarters, and keeps the rows that the epilogue expects of this lane.
DEV void reduce_quarters(Accumulator<8> &accum, const Quarter &quarter)
{
    UNROLLED_FOR (int i = 0; i < 32; i++) {
        const int feature = i / 8, row = i % 8;
        float total = quarter[feature][row];
        total += __shfl_xor_sync(ALL_LANES, total, 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
        if (row / 2 == lane_id() % 4)
            accum.at(feature, 0, row % 2) = total;
    }
}

DEV void run_cta(const Params &p, u32 cta)
{
    const Tile tile = only_tile<8, 8, WARPS>(p, cta * p.tile_step);
    if (tile.rows == 0)
        return;
    if (tile.is_zero())
        return clear_tile<WARPS, MJ_THREADS>(p, tile);

    const int warp = warp_id(), strip = tile.strip + warp;
    Quarter quarter = {};
    if (strip < STRIPS)
        multiply_tile(quarter, p, tile, strip);
    Accumulator<8> accum;
    reduce_quarters(accum, quarter);
    Epilogue<8>(p, tile, strip)
        .store(accum, RowMaxima<8, WARPS>{dynamic_smem<char[MJ_SHARED_BYTES]>(), warp});
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const __grid_constant__ Params p)
{
    pdl_wait_and_launch();
    zero_counters(p);
    for_each_tile(p, [&](u32 cta) { run_cta(p, cta); });
}
