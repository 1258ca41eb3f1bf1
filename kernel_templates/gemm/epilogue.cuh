// The epilogue of every family: row factor, bias, router weight, conversion and the scatter.
#pragma once

#include "gemm/scheduler.cuh"

DEV int output_row(const Params &p, int position, int route)
{
    return OUTPUT_ORDER == RowOrder::position && route >= 0 ? position : route;
}

// Stores features [feature, feature + 4) of a row, short of N.
DEV void store_four(const Params &p, int row, int feature, const float (&values)[4])
{
    constexpr int SIZE = BYTES<OUTPUT>;
    using Narrow = Either<OUTPUT == Type::bf16, Bf16, F16>;
    Words<SIZE> words;
    UNROLLED_FOR (int i = 0; i < SIZE; i++)
        words.at[i] = SIZE == 4 ? __float_as_uint(values[i])
                                : Narrow::pack(values[2 * i % 4], values[(2 * i + 1) % 4]);

    char *to = p.output + u32(feature) * SIZE + u32(row) * p.output_stride;
    if constexpr (N % 4 == 0 && MJ_OUTPUT_ALIGNMENT >= 4 * SIZE) {
        if (N % STRIP == 0 || feature < N)
            *reinterpret_cast<Words<SIZE> *>(to) = words;
    } else {
        using Bits = Either<SIZE == 4, u32, u16>;
        UNROLLED_FOR (int i = 0; i < 4; i++)
            if (feature + i < N)
                reinterpret_cast<Bits *>(to)[i] = Bits(words.at[i * SIZE / 4] >> i * SIZE % 4 * 8);
    }
}

// One warp's, for one tile. Make it before the main loop, which then hides its loads.
template <int WIDTH> class Epilogue
{
    static constexpr int HELD = ceil_div(WIDTH, 32); // lane l holds rows l, l + 32, ...

    const Params &p;
    int destinations[HELD];
    float router_weights[HELD];

  public:
    DEV Epilogue(const Params &params, const Tile &tile) : p(params)
    {
        UNROLLED_FOR (int i = 0; i < HELD; i++) {
            const int row = 32 * i + lane_id();
            const int route = row < tile.rows ? route_at(p, tile.first + row) : -1;
            destinations[i] = output_row(p, tile.first + row, route);
            router_weights[i] = MJ_ROUTER_WEIGHTS && route >= 0 ? p.router_weights[route] : 1;
        }
    }

    DEV void store(Sums<WIDTH> &sums, const Tile &tile, int strip) const
    {
        const int feature = strip * STRIP + lane_id() / 4 * 4;
        float factors[4], biases[4];
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            if constexpr (MJ_FACTORS_AT != 0)
                factors[i] = load_number<Type::f32>(p.weights + tile.expert * p.expert_stride +
                                                    MJ_FACTORS_AT + 4 * (feature + i));
            if constexpr (BIAS != Type::none)
                biases[i] = load_number<BIAS>(p.bias + tile.expert * p.bias_stride +
                                              BYTES<BIAS> * smaller(feature + i, N - 1));
        }

        UNROLLED_FOR (int octet = 0; octet < WIDTH / 8; octet++) {
            if (octet % 2 == 0 && octet > 0 && 8 * octet >= tile.rows)
                break;
            UNROLLED_FOR (int row = 0; row < 2; row++) {
                const int holder = octet % 4 * 8 + lane_id() % 4 * 2 + row;
                const int destination = __shfl_sync(ALL_LANES, destinations[octet / 4], holder);
                const float weight = MJ_ROUTER_WEIGHTS
                                         ? __shfl_sync(ALL_LANES, router_weights[octet / 4], holder)
                                         : 1;
                float values[4];
                UNROLLED_FOR (int i = 0; i < 4; i++) {
                    values[i] = sums.at(i, octet, row);
                    if constexpr (MJ_FACTORS_AT != 0)
                        values[i] *= factors[i];
                    if constexpr (BIAS != Type::none)
                        values[i] += biases[i];
                    values[i] *= weight;
                }
                if (destination >= 0)
                    store_four(p, destination, feature, values);
            }
        }
    }
};

// THREADS threads write zeros for a tile of routes that have no expert.
template <int TILE_STRIPS, int THREADS> DEV void clear_tile(const Params &p, const Tile &tile)
{
    constexpr int QUADS = TILE_STRIPS * STRIP / 4;
    const float zeros[4] = {};
    ROLLED_FOR (int i = int(threadIdx.x % THREADS); i < tile.rows * QUADS; i += THREADS) {
        const int position = tile.first + i / QUADS, feature = tile.strip * STRIP + i % QUADS * 4;
        const int row = output_row(p, position, route_at(p, position));
        if (row >= 0 && feature < N)
            store_four(p, row, feature, zeros);
    }
}
