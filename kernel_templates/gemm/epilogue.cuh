// The epilogue of every family: outer scales, bias, router weight, conversion and the scatter.
#pragma once

#include "gemm/output.cuh"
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

// One warp's, for one strip of a tile. Make it before the main loop, which then hides its loads.
template <int WIDTH> class Epilogue
{
    static constexpr int HELD = ceil_div(WIDTH, 32); // lane l holds rows l, l + 32, ...
    static constexpr bool ROW_SCALES = InputScales::OUTER == Outer::row;
    static constexpr bool EARLY = !PACKED; // decoding has no registers to spare

    const Params &p;
    int destinations[HELD];
    float router_weights[HELD], row_scales[HELD];
    float factors[4], biases[4];

    DEV void load_features()
    {
        const float shared = ROW_SCALES ? 1 : InputScales::outer(p.input_scales, tile.expert, 0);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int feature = strip * STRIP + Weights::feature(i);
            factors[i] = Weights::factor(p, tile.expert, feature) * shared;
            if constexpr (BIAS != Type::none)
                biases[i] = slice_of(tile) > 0
                                ? 0
                                : load_number<BIAS>(p.bias + tile.expert * p.bias_stride +
                                                    BYTES<BIAS> * smaller(feature, N - 1));
        }
    }

    template <class T> static DEV T of_row(const T (&held)[HELD], int octet, int row)
    {
        return __shfl_sync(ALL_LANES, held[octet / 4], octet % 4 * 8 + row);
    }

  public:
    const Tile &tile;
    const int strip;

    DEV Epilogue(const Params &params, const Tile &its, int its_strip)
        : p(params), tile(its), strip(its_strip)
    {
        UNROLLED_FOR (int i = 0; i < HELD; i++) {
            const int row = 32 * i + lane_id(), position = tile.first + row;
            const int route = row < tile.rows ? route_at(p, position) : -1;
            destinations[i] = output_row(position, route);
            router_weights[i] = MJ_ROUTER_WEIGHTS && route >= 0 ? p.router_weights[route] : 1;
            if (ROW_SCALES && route >= 0)
                row_scales[i] =
                    InputScales::outer(p.input_scales, tile.expert, source_row(p, tile, position));
            if (MJ_MARK_ROWS && strip == 0 && route >= 0)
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
            values[i] = sums.at(i, octet, second) * factors[i] * scale;
            if constexpr (BIAS != Type::none)
                values[i] += biases[i];
            values[i] *= weight;
        }
    }

    DEV void store(Sums<WIDTH> &sums)
    {
        begin();
        UNROLLED_FOR (int octet = 0; octet < WIDTH / 8; octet++) {
            if (octet % 2 == 0 && octet > 0 && 8 * octet >= tile.rows)
                break;
            UNROLLED_FOR (int second = 0; second < 2; second++) {
                const int row = destination(octet, lane_id() % 4 * 2 + second);
                float values[4];
                finish(values, sums, octet, second);
                const int feature = PACKED ? Weights::feature(0) : make_adjacent(values);
                if (row >= 0)
                    store_four(p, tile, row, strip * STRIP + feature, values);
            }
        }
    }
};
