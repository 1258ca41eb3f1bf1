// The descriptor, as constants.
//
// Weights are the MMA's A operand and rows its N dimension, so 3 rows cost a tile 8 wide rather
// than 64 high. A warp owns a strip of 32 features, and walks along K in chunks of 128 bytes of the
// MMA's type: four steps, each an MMA for either slice of 16 features. Only
// families/hopper/flipped_mma.cuh has the operands the other way round.
#pragma once

#include "formats/layout.h"
#include "formats/strided.cuh"
#include "gemm/params.h"

using Params = mj_gemm_params;

enum class Grouping { sorted, offsets, lists, sizes, batched, capacity, blocks, k_offsets, ids };

// What a layer's first GEMM applies its activation to. A gate is in the even rows of the weights,
// or in their first half, or comes from a GEMM of its own.
enum class Gating { no_activation, no_gate, pairs, halves, apart };
enum class RowOrder { token, route, position };

// The type that weights are decoded to. A narrow MMA is one of 8-bit numbers.
constexpr Type MMA_TYPE = Type::MJ_MMA_TYPE;
constexpr bool IS_8BIT_MMA = BYTES<MMA_TYPE> == 1;
using Pair = PairOf<MMA_TYPE>;
using MmaAccum = Either<MMA_TYPE == Type::i8, int, float>;

constexpr int EXPERTS = MJ_EXPERTS, TOP_K = MJ_TOP_K, N = MJ_N, K = MJ_K;
constexpr int STRIP = MJ_STRIP, STRIPS = ceil_div(N, STRIP);
constexpr int K_BLOCK = IS_8BIT_MMA ? 128 : 64, K_BLOCKS = ceil_div(K, K_BLOCK), STEPS = 4;

// A chunk has SPANS runs of K, in each of which neither operand's scale changes.
constexpr int SPANS = K_BLOCK / smaller(MJ_SPAN, K_BLOCK), SPAN_STEPS = STEPS / SPANS;

// Scaling a span's sums is exact, and cheaper for narrow tiles. Scaling the fragments rounds each
// weight to Pair, but needs no second set of sums. FP8 MMAs drop low bits of their sums, so they
// take the first way even with no scales, unless the caller asks for fast accumulation.
constexpr bool PROMOTE = MJ_PROMOTE;

constexpr Grouping GROUPING = Grouping::MJ_GROUPING;
constexpr Gating GATING = Gating::MJ_GATING;
constexpr RowOrder INPUT_ORDER = RowOrder::MJ_INPUT_ROWS, OUTPUT_ORDER = RowOrder::MJ_OUTPUT_ROWS;

using InputMatrix = Strided<MJ_INPUT_MATRIX>;
using InputScales = Scales<MJ_INPUT_SCALES>;
using OutputMatrix = Strided<MJ_OUTPUT_MATRIX>;
constexpr Type INPUT = InputMatrix::TYPE, OUTPUT = OutputMatrix::TYPE, BIAS = Type::MJ_BIAS;

// A gate among the weights makes one output of every two features.
constexpr int LANE_OUTPUTS = GATING == Gating::pairs || GATING == Gating::halves ? 2 : 4;
constexpr int STRIP_OUTPUTS = 8 * LANE_OUTPUTS, OUTPUTS = N * LANE_OUTPUTS / 4;

// Lane 4g + t sums four features of its strip, which the weights' source names, for rows 2t and
// 2t + 1 of every 8.
template <int WIDTH> struct Accumulator {
    float slices[2][WIDTH / 2] = {};

    // The four sums that one MMA updates.
    DEV float *of(int slice, int octet) { return &slices[slice][4 * octet]; }

    DEV float &at(int feature, int octet, int row)
    {
        return of(feature / 2, octet)[feature % 2 * 2 + row];
    }
};

// weight = scale * (value - zero) + offset. The zero is whole, so the difference is exact.
struct Group {
    float scale, offset;
    u32 zero;
};

// Calls `body` with the narrowest of the widths WIDEST, WIDEST - STEP, ... that holds `rows`, of
// those above ABOVE.
template <int WIDEST, int STEP, int ABOVE = 0, class Body> DEV void with_width(int rows, Body body)
{
    if constexpr (WIDEST - STEP > ABOVE) {
        if (rows <= WIDEST - STEP)
            return with_width<WIDEST - STEP, STEP, ABOVE>(rows, body);
    }
    body(Constant<WIDEST>{});
}
