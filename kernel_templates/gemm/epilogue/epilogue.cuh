// The epilogue of every family whose warps own strips: outer terms, activation, conversion and the
// scatter.
#pragma once

#include "gemm/epilogue/activation.cuh"
#include "gemm/epilogue/fused_combine.cuh"
#include "gemm/epilogue/outer_terms.cuh"
#include "gemm/epilogue/quantized_output.cuh"

// Turns features 8i + g of lane 4g + t into four adjacent ones, and returns the first.
DEV int make_adjacent(float (&values)[4])
{
    float by_octet[4] = {values[0], values[2], values[1], values[3]};
    const int g = lane_id() / 4;
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        const int bit = 1 + i / 2, low = i % 2 * (3 - bit);
        const float got =
            __shfl_xor_sync(ALL_LANES, g & bit ? by_octet[low] : by_octet[low + bit], 4 * bit);
        by_octet[low] = g & bit ? got : by_octet[low];
        by_octet[low + bit] = g & bit ? by_octet[low + bit] : got;
    }
    UNROLLED_FOR (int i = 0; i < 4; i++)
        values[i] = by_octet[i];
    return g % 4 * 8 + g / 4 * 4;
}

// Likewise for features i and LANES + i, in lane i of LANES that are DISTANCE apart.
template <int LANES, int DISTANCE, int COUNT> DEV int make_pair_adjacent(float (&values)[COUNT])
{
    const int i = lane_id() / DISTANCE % LANES;
    const float got = __shfl_xor_sync(ALL_LANES, i % 2 ? values[0] : values[1], DISTANCE);
    values[0] = i % 2 ? got : values[0];
    values[1] = i % 2 ? values[1] : got;
    return i % 2 * LANES + i / 2 * 2;
}

// One warp's, for one strip of a tile. Make it before the main loop, which then hides its loads.
template <int WIDTH> class Epilogue
{
    static constexpr int HELD = ceil_div(WIDTH, 32); // lane l holds rows l, l + 32, ...
    static constexpr bool EARLY = !PACKED;           // decoding has no registers to spare

    const Params &p;
    OutputRow rows[HELD];
    float factors[4], biases[4], input_factor = 1;

    DEV void load_features()
    {
        input_factor = input_factor_of(p, tile);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int feature =
                Weights::row(SCALE_WARPS > 0 ? smaller(strip, STRIPS - 1) : strip, i);
            factors[i] = Weights::factor(p, tile.expert, feature);
            biases[i] = bias_of(p, tile, feature);
        }
    }

    static DEV int lane_of(int octet, int row) { return octet % 4 * 8 + row; }

    // Of the lane's features: activated, adjacent, and zero past the row's end. Returns the first.
    DEV int outputs(float (&out)[LANE_OUTPUTS], Accumulator<WIDTH> &accum, int octet, int second,
                    int row) const
    {
        float values[4];
        apply_outer_terms(values, accum, octet, second);
        int first = strip * STRIP_OUTPUTS;
        if constexpr (GATING != Gating::halves)
            first += (PACKED ? lane_id() / 4 * 4 : make_adjacent(values)) * LANE_OUTPUTS / 4;
        UNROLLED_FOR (int i = 0; i < LANE_OUTPUTS; i++)
            out[i] = output_of(p, values, i, row, first);
        if constexpr (GATING == Gating::halves)
            first += make_pair_adjacent<8, 4>(out);
        UNROLLED_FOR (int i = 0; SCALE_WARPS > 0 && i < LANE_OUTPUTS; i++)
            out[i] = first + i < OUTPUTS ? out[i] : 0;
        return first;
    }

    // Calls visit(octet, second, destination) for each of the lane's rows.
    template <class Visit> DEV void for_each_row(Visit visit) const
    {
        UNROLLED_FOR (int octet = 0; octet < WIDTH / 8; octet++) {
            if (octet % 2 == 0 && octet > 0 && 8 * octet >= tile.rows)
                break;
            UNROLLED_FOR (int second = 0; second < 2; second++)
                visit(octet, second, destination(octet, lane_id() % 4 * 2 + second));
        }
    }

    // The outputs wait in the sums while the warps under one scale find it.
    template <class Maxima>
    DEV void store_blocks(Accumulator<WIDTH> &accum, const Maxima &maxima) const
    {
        int first = 0;
        for_each_row([&](int octet, int second, int row) {
            float out[LANE_OUTPUTS];
            u32 largest = 0;
            first = outputs(out, accum, octet, second, row);
            UNROLLED_FOR (int i = 0; i < LANE_OUTPUTS; i++)
                largest = larger(largest, magnitude(accum.at(i, octet, second) = out[i]));
            maxima.note(octet, second, largest);
        });
        maxima.sync(); // every warp has noted its rows
        float inverses[HELD];
        UNROLLED_FOR (int i = 0; i < HELD; i++)
            inverses[i] = maxima.settle(p, strip, 32 * i + lane_id(), rows[i].destination);
        maxima.sync(); // and has read them
        for_each_row([&](int octet, int second, int row) {
            const float inverse = __shfl_sync(ALL_LANES, inverses[octet / 4],
                                              lane_of(octet, lane_id() % 4 * 2 + second));
            float out[LANE_OUTPUTS];
            UNROLLED_FOR (int i = 0; i < LANE_OUTPUTS; i++)
                out[i] = accum.at(i, octet, second);
            store_run<LANE_OUTPUTS>(p, tile, strip < STRIPS ? row : -1, first,
                                    OutputRounding::codes(out, inverse));
        });
    }

  public:
    const Tile &tile;
    const int strip;

    DEV Epilogue(const Params &params, const Tile &its, int its_strip)
        : p(params), tile(its), strip(its_strip)
    {
        UNROLLED_FOR (int i = 0; i < HELD; i++)
            rows[i] = OutputRow::load(p, tile, strip, 32 * i + lane_id());
        if constexpr (EARLY)
            load_features();
    }

    // Comes after the main loop, and before the rest.
    DEV void begin()
    {
        if constexpr (!EARLY)
            load_features();
        UNROLLED_FOR (float &factor : factors) // only now, as it waits for their loads
            factor *= input_factor;
    }

    // The output row for row `row` of an octet; negative if there is none.
    DEV int destination(int octet, int row) const
    {
        return rows[octet / 4].destination_in(lane_of(octet, row));
    }

    // The lane's four features of its first or second row in an octet.
    DEV void apply_outer_terms(float (&values)[4], Accumulator<WIDTH> &accum, int octet,
                               int second) const
    {
        const RowFactors row =
            rows[octet / 4].factors_in(lane_of(octet, lane_id() % 4 * 2 + second));
        UNROLLED_FOR (int i = 0; i < 4; i++)
            values[i] = row.apply(accum.at(i, octet, second), factors[i], biases[i]);
    }

    // Warps past the last strip call it too.
    template <class Maxima> DEV void store(Accumulator<WIDTH> &accum, const Maxima &maxima)
    {
        if (SCALE_WARPS == 0 && strip >= STRIPS)
            return;
        begin();
        if constexpr (SCALE_WARPS > 0)
            return store_blocks(accum, maxima);
        const float inverse = given_inverse(p);
        for_each_row([&](int octet, int second, int row) {
            float out[LANE_OUTPUTS];
            const int first = outputs(out, accum, octet, second, row);
            store_run<LANE_OUTPUTS>(p, tile, row, first, encode(out, inverse));
        });
        fused_combine(p, tile, strip);
    }
};

// For tiles that have no weights. A layer's own rows for them are never read.
template <int TILE_STRIPS, int THREADS> DEV void clear_tile(const Params &p, const Tile &tile)
{
    if (tile.part % larger(K_PARTS / SLICES, 1) != 0) // one block of a cluster does it
        return;
    if constexpr (MJ_CLEARS)
        for_each_four<TILE_STRIPS, THREADS>(p, tile, [&](int row, int feature) {
            store_run<4>(p, tile, row, feature, Words<BYTES<OUTPUT>>{});
        });
    for (int i = int(threadIdx.x / 32);
         FUSES_COMBINE && i < smaller(TILE_STRIPS, STRIPS - tile.strip); i += THREADS / 32)
        fused_combine(p, tile, tile.strip + i);
}
