// The terms that apply once to a finished accumulator: the scales that hold along all of K, the
// bias, and the router's weight.
#pragma once

#include "gemm/epilogue/output.cuh"
#include "gemm/operands/weights.cuh"

template <class P> constexpr bool HAS_ROW_SCALES = P::InputScales::OUTER == Outer::row;

// The input's scale, unless each row has its own.
template <class P> DEV float input_factor_of(const Params<P> &p, const Tile<P> &tile)
{
    if constexpr (P::ROUNDS_INPUT)
        return 2; // This undoes P::HALVING.
    return HAS_ROW_SCALES<P> ? 1 : P::InputScales::outer(p.input_scales, tile.expert, 0);
}

// With split-K, only the first partial output gets the bias.
template <class P> DEV float bias_of(const Params<P> &p, const Tile<P> &tile, int feature)
{
    if (P::BIAS == Type::none || partial_output_of(tile) > 0)
        return 0;
    const int at = P::BIAS_IN_HALVES ? feature % 2 * (P::N / 2) + feature / 2 : feature;
    return load_number<P::BIAS>(p.bias + tile.expert * p.bias_stride +
                                BYTES<P::BIAS> * smaller(at, P::N - 1));
}

// What multiplies a row before its bias and after it. Where it can, the router's weight joins the
// row's scale before, so that one shuffle and one multiplication serve both.
template <class P> struct RowFactors {
    static constexpr bool HAS_AFTER =
        P::ROUTER_WEIGHTS && !P::WEIGHT_FIRST && P::BIAS != Type::none;
    static constexpr bool HAS_BEFORE = HAS_ROW_SCALES<P> || (P::ROUTER_WEIGHTS && !HAS_AFTER);

    float before, after;

    // Features often share their factor, and then also the product in the parentheses.
    DEV float apply(float sum, float factor, float bias) const
    {
        const float value = sum * (factor * before);
        return P::BIAS == Type::none ? value : (value + bias) * after;
    }
};

// One lane loads a row's destination and factors, and shuffles them to the lanes that hold the
// row's accumulators.
template <class P> struct OutputRow {
    int destination; // negative if there is none
    float scale, router_weight;

    // Lanes past the tile's last row load that row again, because branches would keep the loads
    // from overlapping.
    static DEV OutputRow load(const Params<P> &p, const Tile<P> &tile, int strip, int row)
    {
        const int position = tile.first + smaller(row, tile.rows - 1),
                  route = route_at(p, position);
        OutputRow out = {row < tile.rows ? output_row<P>(position, route) : -1};
        out.router_weight = !P::ROUTER_WEIGHTS   ? 1
                            : P::SORTED_BY_LAYER ? p.router_weights[position]
                                                 : router_weight_of(p, larger(route, 0));
        out.scale = HAS_ROW_SCALES<P> ? P::InputScales::outer(p.input_scales, tile.expert,
                                                              source_row(p, tile, position))
                                      : 1;
        if (P::MARK_ROWS && strip == 0 && out.destination >= 0)
            p.written[out.destination] = 1;
        return out;
    }

    DEV int destination_in(int lane) const { return __shfl_sync(ALL_LANES, destination, lane); }

    DEV RowFactors<P> factors_in(int lane) const
    {
        using Factors = RowFactors<P>;
        const float before = Factors::HAS_AFTER ? scale : scale * router_weight;
        return {Factors::HAS_BEFORE ? __shfl_sync(ALL_LANES, before, lane) : 1,
                Factors::HAS_AFTER ? __shfl_sync(ALL_LANES, router_weight, lane) : 1};
    }
};
