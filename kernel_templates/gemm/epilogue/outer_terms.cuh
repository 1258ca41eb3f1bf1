// What is applied to a whole sum: outer scales, the bias and the router's weight.
#pragma once

#include "gemm/epilogue/output.cuh"
#include "gemm/operands/weights.cuh"

constexpr bool ROW_SCALES = InputScales::OUTER == Outer::row;

// The input's scale, unless each row has its own.
DEV float input_factor_of(const Params &p, const Tile &tile)
{
    return ROW_SCALES ? 1 : InputScales::outer(p.input_scales, tile.expert, 0);
}

// Only the first slice of K adds it.
DEV float bias_of(const Params &p, const Tile &tile, int feature)
{
    if (BIAS == Type::none || slice_of(tile) > 0)
        return 0;
    const int at = MJ_BIAS_IN_HALVES ? feature % 2 * (N / 2) + feature / 2 : feature;
    return load_number<BIAS>(p.bias + tile.expert * p.bias_stride +
                             BYTES<BIAS> * smaller(at, N - 1));
}

struct RowFactors {
    float scale, router_weight;

    DEV float apply(float sum, float factor, float bias) const
    {
        float value = sum * factor * (scale * (MJ_WEIGHT_FIRST ? router_weight : 1));
        if constexpr (BIAS != Type::none)
            value += bias;
        return value * (MJ_WEIGHT_FIRST ? 1 : router_weight);
    }
};

// One lane loads a row's terms, and hands them to the lanes that have its sums.
struct OutputRow {
    int destination; // negative if there is none
    RowFactors factors;

    // Lanes past the last row load for that one, as branches would keep the loads apart.
    static DEV OutputRow load(const Params &p, const Tile &tile, int strip, int row)
    {
        const int position = tile.first + smaller(row, tile.rows - 1),
                  route = route_at(p, position);
        OutputRow out = {row < tile.rows ? output_row(position, route) : -1};
        out.factors.router_weight = MJ_ROUTER_WEIGHTS ? p.router_weights[larger(route, 0)] : 1;
        if constexpr (ROW_SCALES)
            out.factors.scale =
                InputScales::outer(p.input_scales, tile.expert, source_row(p, tile, position));
        if (MJ_MARK_ROWS && strip == 0 && out.destination >= 0)
            p.written[out.destination] = 1;
        return out;
    }

    DEV int destination_in(int lane) const { return __shfl_sync(ALL_LANES, destination, lane); }

    DEV RowFactors factors_in(int lane) const
    {
        return {ROW_SCALES ? __shfl_sync(ALL_LANES, factors.scale, lane) : 1,
                MJ_ROUTER_WEIGHTS ? __shfl_sync(ALL_LANES, factors.router_weight, lane) : 1};
    }
};
