// The epilogue of every family whose warps own strips. It applies the outer terms and the
// activation, converts to the output's type, and stores each row at its destination.
#pragma once

#include "gemm/epilogue/activation.cuh"
#include "gemm/epilogue/fused_combine.cuh"
#include "gemm/epilogue/outer_terms.cuh"
#include "gemm/epilogue/quantized_output.cuh"

// With weights in place, lane 4g + t holds the features g, g + 8, g + 16 and g + 24. This shuffles
// them so that it holds four adjacent ones, which it can store at once, and returns the first.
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

// The same for two features. Among LANES lanes that are DISTANCE apart, lane i starts with the
// features i and LANES + i.
template <int LANES, int DISTANCE, int COUNT> DEV int make_pair_adjacent(float (&values)[COUNT])
{
    const int i = lane_id() / DISTANCE % LANES;
    const float got = __shfl_xor_sync(ALL_LANES, i % 2 ? values[0] : values[1], DISTANCE);
    values[0] = i % 2 ? got : values[0];
    values[1] = i % 2 ? values[1] : got;
    return i % 2 * LANES + i / 2 * 2;
}

// One warp's epilogue, for one strip of a tile. Construct it before the main loop, which then hides
// the latency of its loads.
template <class P, int WIDTH> class Epilogue
{
    static constexpr int HELD = ceil_div(WIDTH, 32); // Lane l loads the rows l, l + 32, ...

    // A main loop that dequantizes has no registers to hold the factors and biases meanwhile.
    static constexpr bool EARLY = !P::PACKED;

    const Params<P> &p;
    OutputRow<P> rows[HELD];
    float factors[4], biases[4], input_factor = 1;

    DEV void load_features()
    {
        input_factor = input_factor_of(p, tile);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int feature =
                Weights<P>::row(SCALE_WARPS<P> > 0 ? smaller(strip, P::STRIPS - 1) : strip, i);
            factors[i] = Weights<P>::factor(p, tile.stored(), feature);
            biases[i] = bias_of(p, tile, feature);
        }
    }

    static DEV int lane_of(int octet, int row) { return octet % 4 * 8 + row; }

    // Computes a lane's outputs for one row. They are activated and adjacent, and with block scales
    // zero past the row's end. Returns the column of the first.
    DEV int outputs(float (&out)[P::LANE_OUTPUTS], Accumulator<WIDTH> &accum, int octet, int second,
                    Destination row) const
    {
        float values[4];
        apply_outer_terms(values, accum, octet, second);
        int first = strip * P::STRIP_OUTPUTS;
        if constexpr (P::GATING != Gating::halves)
            first += (P::PACKED ? lane_id() / 4 * 4 : make_adjacent(values)) * P::LANE_OUTPUTS / 4;
        UNROLLED_FOR (int i = 0; i < P::LANE_OUTPUTS; i++)
            out[i] = output_of(p, values, i, row.or_negative(), first);
        if constexpr (P::GATING == Gating::halves)
            first += make_pair_adjacent<8, 4>(out);
        UNROLLED_FOR (int i = 0; SCALE_WARPS<P> > 0 && i < P::LANE_OUTPUTS; i++)
            out[i] = first + i < P::OUTPUTS ? out[i] : 0;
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

    // The first pass keeps the outputs in the accumulator's registers, while the warps of a scale
    // block agree on their scale. The second pass quantizes and stores them.
    template <class Maxima>
    DEV void store_with_block_scales(Accumulator<WIDTH> &accum, const Maxima &maxima) const
    {
        int first = 0;
        for_each_row([&](int octet, int second, Destination row) {
            float out[P::LANE_OUTPUTS];
            u32 largest = 0;
            first = outputs(out, accum, octet, second, row);
            UNROLLED_FOR (int i = 0; i < P::LANE_OUTPUTS; i++)
                largest = larger(largest, magnitude(accum.at(i, octet, second) = out[i]));
            maxima.note(octet, second, largest);
        });
        maxima.sync(); // Every warp has written its maxima.
        float inverses[HELD];
        UNROLLED_FOR (int i = 0; i < HELD; i++)
            inverses[i] = maxima.settle(p, strip, 32 * i + lane_id(), rows[i].destination);
        maxima.sync(); // Every warp has read them, so the next tile may overwrite them.
        for_each_row([&](int octet, int second, Destination row) {
            const float inverse = __shfl_sync(ALL_LANES, inverses[octet / 4],
                                              lane_of(octet, lane_id() % 4 * 2 + second));
            float out[P::LANE_OUTPUTS];
            UNROLLED_FOR (int i = 0; i < P::LANE_OUTPUTS; i++)
                out[i] = accum.at(i, octet, second);
            store_run<P::LANE_OUTPUTS>(p, tile, {row.row, row.exists && strip < P::STRIPS}, first,
                                       OutputRounding<P>::codes(out, inverse));
        });
    }

  public:
    const Tile<P> &tile;
    const int strip;

    DEV Epilogue(const Params<P> &params, const Tile<P> &its, int its_strip)
        : p(params), tile(its), strip(its_strip)
    {
        UNROLLED_FOR (int i = 0; i < HELD; i++)
            rows[i] = OutputRow<P>::load(p, tile, strip, 32 * i + lane_id());
        if constexpr (EARLY)
            load_features();
    }

    // Call this after the main loop, and before apply_outer_terms(). store() calls it itself.
    DEV void begin()
    {
        if constexpr (!EARLY)
            load_features();
        UNROLLED_FOR (float &factor : factors) // Any earlier, this would stall on the loads.
            factor *= input_factor;
    }

    // The output row for row `row` of an octet.
    DEV Destination destination(int octet, int row) const
    {
        // A shuffle would wait in a queue behind the warp's stores. whole_word() keeps the compiler
        // from holding each `8 * octet + row` in a register for all tiles.
        if constexpr (P::OUTPUT_ORDER == RowOrder::position && !P::MAY_LACK_ROUTES)
            return {int(whole_word(tile.first + row)) + 8 * octet,
                    8 * octet < int(whole_word(tile.rows - row))};
        return {rows[octet / 4].destination_in(lane_of(octet, row))};
    }

    // Finishes the lane's four features of its first or second row in an octet.
    DEV void apply_outer_terms(float (&values)[4], Accumulator<WIDTH> &accum, int octet,
                               int second) const
    {
        const RowFactors<P> row =
            rows[octet / 4].factors_in(lane_of(octet, lane_id() % 4 * 2 + second));
        UNROLLED_FOR (int i = 0; i < 4; i++)
            values[i] = row.apply(accum.at(i, octet, second), factors[i], biases[i]);
    }

    // Warps past the last strip must call this too, since the exchange of maxima has barriers.
    template <class Maxima> DEV void store(Accumulator<WIDTH> &accum, const Maxima &maxima)
    {
        if (SCALE_WARPS<P> == 0 && strip >= P::STRIPS)
            return;
        begin();
        if constexpr (SCALE_WARPS<P> > 0)
            return store_with_block_scales(accum, maxima);
        const float inverse = given_inverse(p);
        for_each_row([&](int octet, int second, Destination row) {
            float out[P::LANE_OUTPUTS];
            const int first = outputs(out, accum, octet, second, row);
            store_run<P::LANE_OUTPUTS>(p, tile, row, first, encode<P>(out, inverse));
        });
        fused_combine(p, tile, strip);
    }
};

// Writes zeros for a tile that has no expert or no K. A layer never reads such rows of its own
// buffers, and so turns P::CLEARS off.
template <int TILE_STRIPS, int THREADS, class P>
DEV void clear_tile(const Params<P> &p, const Tile<P> &tile)
{
    // Where a cluster splits K, only one of its CTAs writes the zeros.
    if (tile.part % larger(P::K_PARTS / P::PARTIAL_OUTPUTS, 1) != 0)
        return;
    if constexpr (P::CLEARS)
        for_each_four<TILE_STRIPS, THREADS>(p, tile, [&](int row, int feature) {
            store_run<4>(p, tile, {row}, feature, Words<BYTES<P::OUTPUT>>{});
        });
    for (int i = int(threadIdx.x / 32);
         P::FUSES_COMBINE && i < smaller(TILE_STRIPS, P::STRIPS - tile.strip); i += THREADS / 32)
        fused_combine(p, tile, tile.strip + i);
}
