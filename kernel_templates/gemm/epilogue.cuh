// The epilogue of every family: outer scales, bias, router weight, activation, conversion and the
// scatter.
#pragma once

#include "gemm/activation.cuh"
#include "gemm/fold.cuh"
#include "gemm/quantized_output.cuh"
#include "gemm/weights.cuh"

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

// Likewise for features g and 8 + g.
template <int COUNT> DEV int make_pair_adjacent(float (&values)[COUNT])
{
    const int g = lane_id() / 4;
    const float got = __shfl_xor_sync(ALL_LANES, g % 2 ? values[0] : values[1], 4);
    values[0] = g % 2 ? got : values[0];
    values[1] = g % 2 ? values[1] : got;
    return g % 2 * 8 + g / 2 * 2;
}

// One warp's, for one strip of a tile. Make it before the main loop, which then hides its loads.
template <int WIDTH> class Epilogue
{
    static constexpr int HELD = ceil_div(WIDTH, 32); // lane l holds rows l, l + 32, ...
    static constexpr bool ROW_SCALES = InputScales::OUTER == Outer::row;
    static constexpr bool EARLY = !PACKED; // decoding has no registers to spare

    const Params &p;
    int destinations[HELD];
    float router_weights[HELD], row_scales[HELD];
    float factors[4], biases[4], input_factor = 1;

    DEV void load_features()
    {
        input_factor = ROW_SCALES ? 1 : InputScales::outer(p.input_scales, tile.expert, 0);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int feature =
                Weights::row(SCALE_WARPS > 0 ? smaller(strip, STRIPS - 1) : strip, i);
            const int bias_at = MJ_BIAS_IN_HALVES ? feature % 2 * (N / 2) + feature / 2 : feature;
            factors[i] = Weights::factor(p, tile.expert, feature);
            if constexpr (BIAS != Type::none)
                biases[i] = slice_of(tile) > 0
                                ? 0
                                : load_number<BIAS>(p.bias + tile.expert * p.bias_stride +
                                                    BYTES<BIAS> * smaller(bias_at, N - 1));
        }
    }

    template <class T> static DEV T of_row(const T (&held)[HELD], int octet, int row)
    {
        return __shfl_sync(ALL_LANES, held[octet / 4], octet % 4 * 8 + row);
    }

    // Of the lane's features: activated, adjacent, and zero past the row's end. Returns the first.
    DEV int outputs(float (&out)[LANE_OUTPUTS], Sums<WIDTH> &sums, int octet, int second,
                    int row) const
    {
        float values[4];
        finish(values, sums, octet, second);
        int first = strip * STRIP_OUTPUTS;
        if constexpr (GATING != Gating::halves)
            first += (PACKED ? lane_id() / 4 * 4 : make_adjacent(values)) * LANE_OUTPUTS / 4;
        UNROLLED_FOR (int i = 0; i < LANE_OUTPUTS; i++) {
            if constexpr (GATING == Gating::halves)
                out[i] = activate(values[i], values[2 + i]);
            else if constexpr (GATING == Gating::pairs)
                out[i] = activate(values[2 * i], values[2 * i + 1]);
            else if constexpr (GATING == Gating::apart)
                out[i] = activate(gate_at(p, row, first + i), values[i]);
            else
                out[i] = GATING == Gating::no_gate ? activate(values[i], 1) : values[i];
        }
        if constexpr (GATING == Gating::halves)
            first += make_pair_adjacent(out);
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
    template <class Maxima> DEV void store_blocks(Sums<WIDTH> &sums, const Maxima &maxima) const
    {
        int first = 0;
        for_each_row([&](int octet, int second, int row) {
            float out[LANE_OUTPUTS];
            u32 largest = 0;
            first = outputs(out, sums, octet, second, row);
            UNROLLED_FOR (int i = 0; i < LANE_OUTPUTS; i++)
                largest = larger(largest, magnitude(sums.at(i, octet, second) = out[i]));
            maxima.note(octet, second, largest);
        });
        maxima.sync(); // every warp has noted its rows
        float inverses[HELD];
        UNROLLED_FOR (int i = 0; i < HELD; i++) {
            const OutputRounding rounding = maxima.rounding(32 * i + lane_id());
            inverses[i] = rounding.inverse();
            if (destinations[i] >= 0 && strip < STRIPS && strip % larger(SCALE_WARPS, 1) == 0)
                rounding.store_scale(p.links.scales.data +
                                     u32(destinations[i]) * p.links.scales.stride +
                                     strip / larger(SCALE_WARPS, 1) * BYTES<Type::MJ_OUTPUT_SCALE>);
        }
        maxima.sync(); // and has read them
        for_each_row([&](int octet, int second, int row) {
            const float inverse = of_row(inverses, octet, lane_id() % 4 * 2 + second);
            float out[LANE_OUTPUTS];
            UNROLLED_FOR (int i = 0; i < LANE_OUTPUTS; i++)
                out[i] = sums.at(i, octet, second);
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
        UNROLLED_FOR (int i = 0; i < HELD; i++) {
            // Lanes past the last row load for that one, as branches would keep the loads apart.
            const int row = 32 * i + lane_id(), position = tile.first + smaller(row, tile.rows - 1);
            const int route = route_at(p, position);
            destinations[i] = row < tile.rows ? output_row(position, route) : -1;
            router_weights[i] = MJ_ROUTER_WEIGHTS ? p.router_weights[larger(route, 0)] : 1;
            if constexpr (ROW_SCALES)
                row_scales[i] =
                    InputScales::outer(p.input_scales, tile.expert, source_row(p, tile, position));
            if (MJ_MARK_ROWS && strip == 0 && destinations[i] >= 0)
                p.written[destinations[i]] = 1;
        }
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
    DEV int destination(int octet, int row) const { return of_row(destinations, octet, row); }

    // The lane's four features of its first or second row in an octet.
    DEV void finish(float (&values)[4], Sums<WIDTH> &sums, int octet, int second) const
    {
        const int row = lane_id() % 4 * 2 + second;
        const float scale = ROW_SCALES ? of_row(row_scales, octet, row) : 1;
        const float weight = MJ_ROUTER_WEIGHTS ? of_row(router_weights, octet, row) : 1;
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            values[i] =
                sums.at(i, octet, second) * factors[i] * (scale * (MJ_WEIGHT_FIRST ? weight : 1));
            if constexpr (BIAS != Type::none)
                values[i] += biases[i];
            values[i] *= MJ_WEIGHT_FIRST ? 1 : weight;
        }
    }

    // Warps past the last strip call it too.
    template <class Maxima> DEV void store(Sums<WIDTH> &sums, const Maxima &maxima)
    {
        if (SCALE_WARPS == 0 && strip >= STRIPS)
            return;
        begin();
        if constexpr (SCALE_WARPS > 0)
            return store_blocks(sums, maxima);
        const float inverse = QUANTIZES ? 1 / load_number<Type::f32>(p.links.scales.data) : 1;
        for_each_row([&](int octet, int second, int row) {
            float out[LANE_OUTPUTS];
            const int first = outputs(out, sums, octet, second, row);
            store_run<LANE_OUTPUTS>(p, tile, row, first, encode(out, inverse));
        });
        fold(p, tile, strip);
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
    for (int i = int(threadIdx.x / 32); FOLDS && i < smaller(TILE_STRIPS, STRIPS - tile.strip);
         i += THREADS / 32)
        fold(p, tile, tile.strip + i);
}
