// The descriptor, as constants.
//
// Weights are the MMA's A operand and rows its N dimension, so 3 rows cost a tile 8 wide rather
// than 64 high. A warp owns a strip of 32 features, and walks along K in chunks of 64: four steps
// of 16, each an MMA for either slice of 16 features.
#pragma once

#include "formats/layout.h"
#include "formats/numbers.cuh"
#include "gemm/params.h"

using Params = mj_gemm_params;

enum class Grouping { sorted, offsets, lists, sizes, batched, capacity, blocks };
enum class RowOrder { token, route, position };

constexpr int EXPERTS = MJ_EXPERTS, TOP_K = MJ_TOP_K, N = MJ_N, K = MJ_K;
constexpr int STRIP = MJ_STRIP, STRIPS = ceil_div(N, STRIP);
constexpr int CHUNK = MJ_CHUNK, CHUNKS = ceil_div(K, CHUNK), STEPS = CHUNK / 16;

constexpr Grouping GROUPING = Grouping::MJ_GROUPING;
constexpr RowOrder INPUT_ORDER = RowOrder::MJ_INPUT_ROWS, OUTPUT_ORDER = RowOrder::MJ_OUTPUT_ROWS;
constexpr Type INPUT = Type::MJ_INPUT, OUTPUT = Type::MJ_OUTPUT, BIAS = Type::MJ_BIAS;

// The type that weights are decoded to.
using Pair = Either<Type::MJ_DECODED == Type::bf16, Bf16, F16>;

// Lane 4g + t sums features 4g to 4g + 3 of its strip, for rows 2t and 2t + 1 of every 8.
template <int WIDTH> struct Sums {
    float slices[2][WIDTH / 2] = {};

    // The four sums that one MMA updates.
    DEV float *of(int slice, int octet) { return &slices[slice][4 * octet]; }

    DEV float &at(int feature, int octet, int row)
    {
        return of(feature / 2, octet)[feature % 2 * 2 + row];
    }
};

// Calls `body` with the narrowest of the widths WIDEST, WIDEST - STEP, ... that holds `rows`.
template <int WIDEST, int STEP, class Body> DEV void with_width(int rows, Body body)
{
    if constexpr (WIDEST > STEP) {
        if (rows <= WIDEST - STEP)
            return with_width<WIDEST - STEP, STEP>(rows, body);
    }
    body(Constant<WIDEST>{});
}
