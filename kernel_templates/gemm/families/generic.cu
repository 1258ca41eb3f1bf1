// The generic family: f32 FMAs on operands that are dequantized exactly. It takes every descriptor
// on every card, and the tuner checks the other families against it. A warp owns one strip by 8
// rows.
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/operands/quantize_on_load.cuh"
#include "ptx/pdl.cuh"

template <class P, int THREADS> struct Generic {
    static constexpr int WARPS = THREADS / 32;
    using Maxima = RowMaxima<P, 8, WARPS>;

    static_assert(P::PROMOTE && !P::IS_8BIT_MMA, "a K block must dequantize to unscaled pairs");

    // A lane takes four of each K step's 16 columns. They are two runs of two in the packed layout
    // for 16-bit MMAs, and otherwise one run of four.
    static constexpr int RUN = P::PACKED && !P::LAYOUT_8BIT ? 2 : 4;

    using Four = float[4];

    // `k` is the K step's first column, and `scale` is that of its scale block.
    template <class Matrix>
    static DEV void load_four(Four &values, const Matrix &matrix, u32 row, int k, float scale)
    {
        UNROLLED_FOR (int run = 0; run < 4 / RUN; run++) {
            const auto codes = matrix.template run<RUN, P::K % RUN == 0>(
                row, k + 8 * run + RUN * (lane_id() % 4), P::K);
            UNROLLED_FOR (int i = 0; i < RUN; i++)
                values[RUN * run + i] = widen<Matrix::TYPE>(codes.at, i) * scale;
        }
    }

    // Loads the lane's four features, at its four columns of each K step in a K block.
    static DEV void load_weights(Four (&values)[K_STEPS][4], const Weights<P> &weights,
                                 const Tile<P> &tile, int index)
    {
        if constexpr (P::PACKED) {
            const auto k_block = weights.template load<1>(index, 0);
            UNROLLED_FOR (int j = 0; j < 2 * K_STEPS; j++) {
                const int step = j / 2, half_strip = j % 2;
                u32 fragment[4];
                k_block.dequantize(fragment, half_strip, step);
                UNROLLED_FOR (int i = 0; i < 8; i++) {
                    const int pair = i / 2, half = i % 2, feature = 2 * half_strip + pair % 2;
                    const Group group = k_block.group(step / P::SPAN_STEPS, feature);
                    float value = P::Pair::widen(fragment[pair], half);
                    if constexpr (P::ELEMENT == Type::f32) // No pair holds these exactly.
                        value = widen<Type::f32>(k_block.codes[half_strip], 8 * step + i);
                    values[step][feature][RUN == 2 ? pair / 2 * 2 + half : pair / 2 + 2 * half] =
                        __fmaf_rn(group.scale, value, group.offset);
                }
            }
        } else {
            UNROLLED_FOR (int i = 0; i < 4 * K_STEPS; i++) {
                const int step = i / 4, row = Weights<P>::row(weights.strip, i % 4);
                const u32 scale = weights.scales.bits(row, tile.column(index) + 16 * step);
                load_four(values[step][i % 4], weights.matrix, row, index * P::K_BLOCK + 16 * step,
                          weights.scales.value(scale));
            }
        }
    }

    // Where the GEMM quantizes its own input: the tile's one row, at the lane's four columns of
    // each K step in a K block.
    static DEV void load_quantizing(Four (&values)[K_STEPS], const Params<P> &p,
                                    const Tile<P> &tile, int index)
    {
        const UnquantizedRow<P> row(p, tile);
        const int k = index * P::K_BLOCK, offset = k % QUANTIZED_COLUMNS;
        const auto own = row.quantize(row.load(k - offset));
        UNROLLED_FOR (int step = 0; step < K_STEPS; step++) {
            const int lane = offset / 4 + 4 * step + lane_id() % 4;
            const u32 codes = __shfl_sync(ALL_LANES, own.codes, lane);
            const float scale = __shfl_sync(ALL_LANES, own.scale, lane);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                values[step][i] = widen<P::INPUT>(&codes, i) * scale;
        }
    }

    // Each lane of a quad accumulates its own quarter of K, as [feature][row].
    using Quarter = float[4][8];

    static DEV void multiply_tile(Quarter &accum, const Params<P> &p, const Tile<P> &tile,
                                  int strip)
    {
        const Weights<P> weights(p, tile, strip);
        const typename P::InputMatrix input = input_of(p, tile);
        const typename P::InputScales scales =
            scales_of<typename P::InputScales, true>(p, tile.expert);
        u32 rows[8], scale_rows[8];
        UNROLLED_FOR (int row = 0; row < 8; row++) {
            rows[row] = input_row(p, tile, tile.first + smaller(row, tile.rows - 1));
            scale_rows[row] = source_row(p, tile, tile.first + smaller(row, tile.rows - 1));
        }
        ROLLED_FOR (int index = tile.begin(); index < tile.end(); index++) {
            Four features[K_STEPS][4], x;
            load_weights(features, weights, tile, index);
            if constexpr (P::ROUTES_PER_UNQUANTIZED_ROW != 0) {
                Four row[K_STEPS];
                load_quantizing(row, p, tile, index);
                UNROLLED_FOR (int j = 0; j < 16 * K_STEPS; j++)
                    accum[j / 4 % 4][0] = __fmaf_rn(features[j / 16][j / 4 % 4][j % 4],
                                                    row[j / 16][j % 4], accum[j / 4 % 4][0]);
                continue;
            }
            UNROLLED_FOR (int j = 0; j < 8 * K_STEPS; j++) {
                const int step = j / 8, row = j % 8;
                load_four(x, input, rows[row], index * P::K_BLOCK + 16 * step,
                          P::HALVING * scales.value(scales.bits(scale_rows[row],
                                                                tile.column(index) + 16 * step)));
                UNROLLED_FOR (int i = 0; i < 16; i++)
                    accum[i / 4][row] =
                        __fmaf_rn(features[step][i / 4][i % 4], x[i % 4], accum[i / 4][row]);
            }
        }
    }

    // Adds up each quad's quarters, and keeps the rows that the epilogue expects of this lane.
    static DEV void reduce_quarters(Accumulator<8> &accum, const Quarter &quarter)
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

    static DEV void run_cta(const Params<P> &given, u32 cta)
    {
        const Tile<P> tile = only_tile<8, 8, WARPS>(given, cta * given.tile_step);
        const Params<P> &p = params_for(given, tile.first);
        if (tile.rows == 0)
            return;
        if (tile.is_zero())
            return clear_tile<WARPS, THREADS>(p, tile);

        const int warp = warp_id(), strip = tile.strip + warp;
        Quarter quarter = {};
        if (strip < P::STRIPS)
            multiply_tile(quarter, p, tile, strip);
        Accumulator<8> accum;
        reduce_quarters(accum, quarter);
        Epilogue<P, 8>(p, tile, strip)
            .store(accum, Maxima{dynamic_smem<char[larger(Maxima::SIZE, 1)]>(), warp});
    }

    static DEV void run(const Params<P> &p)
    {
        stage_codebook<P, THREADS>();
        pdl_wait_and_launch();
        zero_counters<THREADS>(p);
        for_each_tile(p, [&](u32 cta) { run_cta(p, cta); });
    }
};

// The kernel. Only the code from here on reads the library's #defines.
#include "gemm/spec.cuh"

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ Params<Problem<Spec>> p)
{
    Generic<Problem<Spec>, MJ_THREADS>::run(p);
}
