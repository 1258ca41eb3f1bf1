// Reads the #defines that describe a GEMM, as src/gemm/steps.c writes them, into a type.
//
// No other file reads them. A kernel includes this one last, beside its entry point, so that the
// code above can know the problem only as a template parameter.
#pragma once

#include "gemm/epilogue/activation.cuh"
#include "gemm/problem.cuh"

struct Spec {
    static constexpr int EXPERTS = MJ_EXPERTS, TOP_K = MJ_TOP_K, N = MJ_N, K = MJ_K;

    static constexpr Grouping GROUPING = Grouping::MJ_GROUPING;
    static constexpr Type INDEX = Type::MJ_INDEX;    // of offsets and counts
    static constexpr int BLOCK_ROWS = MJ_BLOCK_ROWS; // in a block of a block-padded list
    static constexpr int K_GRAIN = MJ_K_GRAIN;       // offsets cut K only at its multiples
    static constexpr bool CAPPED = MJ_CAPPED;        // the grid may have fewer CTAs than tiles

    static constexpr bool IN_LAYER = MJ_IN_LAYER;

    static constexpr bool MIXED = MJ_MIXED; // it has only some of the experts: see mj_places

    static constexpr bool FOLDS_SHARED = MJ_FOLDS_SHARED; // see slots.cuh

    // Each tile's K is split into K_PARTS. Clusters add some of the parts up, and the rest go to
    // PARTIAL_OUTPUTS matrices in the workspace, which a later pass adds up.
    static constexpr int K_PARTS = MJ_K_PARTS, PARTIAL_OUTPUTS = MJ_SLICES;

    using InputMatrix = Strided<MJ_INPUT_MATRIX>;
    using InputScales = Scales<MJ_INPUT_SCALES>;
    static constexpr RowOrder INPUT_ORDER = RowOrder::MJ_INPUT_ROWS;
    static constexpr bool PREPARED = MJ_PREPARED;         // the input is the prepare pass's copy
    static constexpr bool ROUNDS_INPUT = MJ_ROUNDS_INPUT; // f32 may be rounded to bf16

    using OutputMatrix = Strided<MJ_OUTPUT_MATRIX>;
    static constexpr RowOrder OUTPUT_ORDER = RowOrder::MJ_OUTPUT_ROWS;
    static constexpr Type BIAS = Type::MJ_BIAS;
    static constexpr Gating GATING = Gating::MJ_GATING;

    static constexpr Type MMA_TYPE = Type::MJ_MMA_TYPE; // what the weights are dequantized to
    static constexpr int SPAN = MJ_SPAN;

    // With PROMOTE, each span's MMAs go to a partial accumulator, which is then scaled and added to
    // the total. That is exact, and cheaper for tiles of few rows. Otherwise the scales multiply
    // the weights' fragments, which rounds each weight but needs no second accumulator. FP8 MMAs
    // drop low bits as they accumulate, so they promote even with no scales, unless the caller asks
    // for fast accumulation.
    static constexpr bool PROMOTE = MJ_PROMOTE;

#ifdef MJ_ELEMENT // The passes have neither weights nor an epilogue.
    static constexpr Type ELEMENT = Type::MJ_ELEMENT;
    static constexpr bool PACKED = MJ_PACKED, LAYOUT_8BIT = MJ_LAYOUT_8BIT;
    static constexpr mj_code_bits CODE_BITS = mj_code_bits(MJ_CODE_BITS);

#if MJ_PACKED // These are the format's types, and the fields of mj_layout.
    static constexpr Type SCALE = Type::MJ_SCALE, ZERO_TYPE = Type::MJ_ZERO_TYPE;
    static constexpr Zero ZERO = Zero::MJ_ZERO;
    static constexpr int STORED_SPAN = MJ_STORED_SPAN;
    static constexpr int UNIT_K = MJ_UNIT_K, UNIT_BYTES = MJ_UNIT_BYTES;
    static constexpr int SCALES_AT = MJ_SCALES_AT, SUPER_SCALES_AT = MJ_SUPER_SCALES_AT;
    static constexpr int ZEROS_AT = MJ_ZEROS_AT, SUPER_ZEROS_AT = MJ_SUPER_ZEROS_AT;
    static constexpr i64 FACTORS_AT = MJ_FACTORS_AT;
#else
    using WeightMatrix = Strided<MJ_WEIGHT_MATRIX>;
    using WeightScales = Scales<MJ_WEIGHT_SCALES>;
#endif

    static constexpr bool ROUTER_WEIGHTS = MJ_ROUTER_WEIGHTS;
    static constexpr bool WEIGHT_FIRST = MJ_WEIGHT_FIRST;     // they apply before the bias
    static constexpr bool BIAS_IN_HALVES = MJ_BIAS_IN_HALVES; // though the weights are in pairs
    static constexpr bool MARK_ROWS = MJ_MARK_ROWS;           // in `written`, for scatter-add
    static constexpr bool CLEARS = MJ_CLEARS;                 // rows with no expert get zeros
    static constexpr bool FUSES_COMBINE = MJ_FUSES_COMBINE;
    static constexpr Type LAYER_TYPE = Type::MJ_LAYER_TYPE; // of the rows between its launches
    static constexpr Type SUM_TYPE = Type::MJ_SUM_TYPE, LOGITS = Type::MJ_LOGITS;

    // If not 0, the GEMM quantizes its own input from `links.unquantized`, in which so many
    // successive routes share a row.
    static constexpr u32 ROUTES_PER_UNQUANTIZED_ROW = MJ_ROUTES_PER_UNQUANTIZED_ROW;

    // A quantized output has a scale for every OUTPUT_BLOCK outputs, or a given one if that is 0.
    static constexpr int OUTPUT_BLOCK = MJ_OUTPUT_BLOCK;
    static constexpr Type OUTPUT_SCALE = Type::MJ_OUTPUT_SCALE;

    static DEV float sigmoid(float x) { return sigmoid_for<LAYER_TYPE>(x); }

    // The layer's activation is an expression in these names. With no gate, `up` is 1.
    static DEV float activate([[maybe_unused]] float gate, [[maybe_unused]] float up)
    {
        [[maybe_unused]] const float x = gate, alpha = MJ_ALPHA, beta = MJ_BETA, limit = MJ_LIMIT;
        return (MJ_ACTIVATION);
    }
#endif
};
