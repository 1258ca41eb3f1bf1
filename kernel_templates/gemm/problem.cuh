// A GEMM's problem as a traits type, and the register types that every family shares.
//
// All the code under gemm/ takes the problem as a template parameter, always named P, so that one
// kernel can hold several GEMMs. spec.cuh reads the library's #defines into the Spec that P
// extends.
//
// The weights are the MMA's A operand and the rows are its N dimension, so 3 rows cost an MMA that
// is 8 wide rather than 64 high. A warp owns a strip of 32 features, and walks along K in K blocks
// of 128 bytes of the MMA's type. A K block has four K steps, and each K step has one MMA for
// either half-strip. Only the flipped family has the operands the other way round.
#pragma once

#include "formats/layout.h"
#include "formats/strided.cuh"
#include "gemm/params.h"

// These enums are spelled as the library spells them in #defines.
enum class Grouping { sorted, offsets, lists, sizes, batched, capacity, blocks, k_offsets, ids };
enum class RowOrder { token, route, position };
enum class Zero { none, integer, fraction, offset };

// Where the up GEMM of a layer finds the gate for its activation.
enum class Gating {
    no_activation,
    no_gate,
    pairs,  // in the even rows of the weights
    halves, // in the first half of the weights
    apart   // in the output of an earlier GEMM
};

constexpr int STRIP = MJ_STRIP, K_STEPS = 4;

// Adds to a Spec the constants that follow from it.
template <class Spec> struct Problem : Spec {
    static constexpr bool IS_8BIT_MMA = BYTES<Spec::MMA_TYPE> == 1;
    using Pair = PairOf<Spec::MMA_TYPE>;
    using MmaAccum = Either<Spec::MMA_TYPE == Type::i8, int, float>;

    static constexpr Type INPUT = Spec::InputMatrix::TYPE, OUTPUT = Spec::OutputMatrix::TYPE;

    // The largest f32 numbers would round to an infinite bf16. So whatever reads f32 input that may
    // be rounded halves it, which costs less than a clamp, and the epilogue doubles the result.
    static constexpr float HALVING = Spec::ROUNDS_INPUT && INPUT == Type::f32 ? 0.5f : 1;

    static constexpr int STRIPS = ceil_div(Spec::N, STRIP);
    static constexpr int K_BLOCK = IS_8BIT_MMA ? 128 : 64, K_BLOCKS = ceil_div(Spec::K, K_BLOCK);
    static constexpr int SPANS = K_BLOCK / smaller(Spec::SPAN, K_BLOCK); // in a K block
    static constexpr int SPAN_STEPS = K_STEPS / SPANS;

    // With the gate among the weights, every two features make one output.
    static constexpr int LANE_OUTPUTS =
        Spec::GATING == Gating::pairs || Spec::GATING == Gating::halves ? 2 : 4;
    static constexpr int STRIP_OUTPUTS = 8 * LANE_OUTPUTS, OUTPUTS = Spec::N * LANE_OUTPUTS / 4;

    static constexpr bool PADDED_BLOCKS = Spec::GROUPING == Grouping::blocks;
    static constexpr bool HAS_ROUTES =
        Spec::GROUPING == Grouping::sorted || Spec::GROUPING == Grouping::lists || PADDED_BLOCKS;
    // A list that the caller made may have positions with no route. The sort's has none.
    static constexpr bool MAY_LACK_ROUTES = HAS_ROUTES && Spec::GROUPING != Grouping::sorted;
    // A layer's sort also puts the router's weights in order, so that loading a row's weight need
    // not wait for its route.
    static constexpr bool SORTED_BY_LAYER = Spec::IN_LAYER && Spec::GROUPING == Grouping::sorted;
    // A few routes are not worth sorting. Each is then a tile, and its position is its number.
    static constexpr bool UNSORTED = Spec::GROUPING == Grouping::ids;
    static constexpr bool ALL_ROWS_REAL =
        Spec::GROUPING == Grouping::batched || Spec::GROUPING == Grouping::k_offsets;
    static constexpr bool BATCHED = ALL_ROWS_REAL || Spec::GROUPING == Grouping::capacity;

    // A sorted list ends with one more range of rows, for the routes whose ids are invalid.
    static constexpr int ROW_RANGES = Spec::EXPERTS + (Spec::GROUPING == Grouping::sorted);

    // Whether a tile covers only a part of K. If not, its range of K blocks is a constant.
    static constexpr bool CUT_K = Spec::K_PARTS > 1 || Spec::GROUPING == Grouping::k_offsets;
};

// The arguments of a GEMM. The type carries the problem, so functions deduce P from it, and one
// GEMM's arguments cannot be passed to another's code.
template <class P> struct Params : mj_gemm_params {
};

// A warp's f32 accumulator for one strip by WIDTH rows. Lane 4g + t holds four features of the
// strip, which Weights::row() names, for rows 2t and 2t + 1 of every octet.
template <int WIDTH> struct Accumulator {
    float half_strips[2][WIDTH / 2] = {};

    // The four registers that one MMA updates.
    DEV float *of(int half_strip, int octet) { return &half_strips[half_strip][4 * octet]; }

    DEV float &at(int feature, int octet, int row)
    {
        return of(feature / 2, octet)[feature % 2 * 2 + row];
    }
};

// What a group of weights shares: weight = scale * (value - zero) + offset. The zero point is an
// integer, so the subtraction is exact.
struct Group {
    float scale, offset;
    u32 zero;
};

// Turns a tile's row count into a compile-time MMA width. Calls `body` with the smallest of WIDEST,
// WIDEST - STEP, ... that holds `rows`, leaving out the widths up to ABOVE.
template <int WIDEST, int STEP, int ABOVE = 0, class Body> DEV void with_width(int rows, Body body)
{
    if constexpr (WIDEST - STEP > ABOVE) {
        if (rows <= WIDEST - STEP)
            return with_width<WIDEST - STEP, STEP, ABOVE>(rows, body);
    }
    body(Constant<WIDEST>{});
}
