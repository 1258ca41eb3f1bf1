/* Each option of a layer, against the reference. */
#include "support/layer_case.h"
#include "support/shorthand.h"

#define GATING(how) .gating = MOEJIT_GATING_##how
#define ROWS .weights.layout = MOEJIT_LAYOUT_ROW_MAJOR
#define COLUMNS .weights.layout = MOEJIT_LAYOUT_COLUMN_MAJOR
#define QUANTIZED(type, recipe) .input_type = (type), .input_recipe = MOEJIT_RECIPE_##recipe
#define FP8(input, weights)                                                                        \
    ROWS, QUANTIZED(E4M3, input), .weight_scaling = {MOEJIT_RECIPE_##weights}
#define BOTH(...) .up = {__VA_ARGS__}, .down = {__VA_ARGS__}
#define CLAMPED .activation = {MOEJIT_CLAMPED_SWIGLU, 1.702f, 1, 0.7f}
#define SOFTMAX .router = {MOEJIT_SCORING_SOFTMAX, BF16, 1}

/* With 16 experts, 2 tokens of 2 routes go unsorted. */
static const layer_case cases[] = {
    {"swiglu", "int4-g64", 4, 2, 9, 128, 64},
    {"geglu, with tails",
     "int4-g32",
     4,
     2,
     9,
     100,
     37,
     {.type = F16, .activation = {MOEJIT_GELU}},
     .padding = 8},
    {"gelu with tanh, in f32",
     "q4_0",
     4,
     2,
     9,
     64,
     32,
     {.type = F32, .activation = {MOEJIT_GELU_TANH}}},
    {"clamped, interleaved, with biases",
     "mxfp4",
     4,
     2,
     70,
     96,
     96,
     {.routed = {GATING(INTERLEAVED), BOTH(.bias_type = BF16)}, CLAMPED, SOFTMAX}},
    {"concatenated biases of packed weights",
     "int4-g64",
     4,
     2,
     9,
     64,
     64,
     {.routed = {BOTH(.bias_type = F32)}, .weights_input = 1}},
    {"relu", "int8-g32", 4, 2, 9, 64, 32, {.routed = {GATING(NONE)}, .activation = {MOEJIT_RELU}}},
    {"squared relu",
     "int4-g64",
     2,
     2,
     70,
     64,
     64,
     {.routed = {GATING(NONE), BOTH(.bias_type = F16)}, .activation = {MOEJIT_RELU_SQUARED}}},
    {"a separate gate, in another format",
     "int4-g64",
     4,
     2,
     9,
     128,
     64,
     {.routed = {GATING(SEPARATE), .gate.bias_type = BF16}},
     "mxfp4"},
    {"a separate gate, in prefill",
     "int4-g64",
     2,
     2,
     70,
     64,
     64,
     {.routed = {GATING(SEPARATE)}, .weights_input = 1}},
    {"an expression",
     "int4-g64",
     4,
     2,
     9,
     128,
     64,
     {CLAMPED},
     .expression = "fminf(gate, limit) * sigmoid(alpha * fminf(gate, limit)) * (fmaxf(fminf(up, "
                   "limit), -limit) + beta)"},
    {"an expression with no gate",
     "int4-g64",
     4,
     2,
     9,
     128,
     64,
     {.routed = {GATING(NONE)}},
     .expression = "x / (1 + expf(-x))"},

    {"in place", "bf16", 4, 2, 9, 64, 40, {.routed = {BOTH(ROWS, .bias_type = BF16)}}},
    {"in place, in prefill",
     "bf16",
     2,
     2,
     70,
     128,
     72,
     {.routed = {BOTH(ROWS, .bias_type = BF16)}}},
    {"in place by columns", "bf16", 2, 2, 70, 64, 64, {.routed = {BOTH(COLUMNS)}, SOFTMAX}},
    {"in place and interleaved",
     "f16",
     2,
     2,
     70,
     64,
     64,
     {.type = F16, .routed = {GATING(INTERLEAVED), BOTH(COLUMNS)}, CLAMPED}},
    {"on the ampere family", "int4-g64", 2, 2, 70, 128, 64, .config = "ampere"},
    {"unsorted, in clusters",
     "int4-g64",
     16,
     2,
     2,
     256,
     256,
     {.global_experts = 24},
     .config = "skinny,split=2,cluster=2"},
    {"on the generic family", "int4-g64", 16, 2, 2, 64, 64, .config = "generic"},

    {"unsorted", "int4-g64", 16, 2, 2, 192, 64, {SOFTMAX}},
    {"unsorted, with invalid ids and a gated shared expert",
     "int4-g64",
     16,
     2,
     2,
     100,
     64,
     {.id_type = I64, .shared_gate = 1},
     .shared_width = 128,
     .invalid_ids = true},
    {"unsorted and unreduced", "int4-g64", 16, 2, 2, 64, 64, {.unreduced = 1}, .invalid_ids = true},
    {"unsorted, in FP8", "e4m3", 16, 2, 2, 128, 128, {.routed = {BOTH(FP8(1X128, 128X128))}}},
    {"unsorted, with an expert map", "int4-g64", 15, 4, 2, 64, 64, {.global_experts = 32}},
    {"one expert a token", "int4-g64", 4, 1, 9, 64, 64, .invalid_ids = true},
    {"invalid ids", "int4-g64", 4, 3, 9, 64, 64, {.id_type = I64}, .invalid_ids = true},
    {"unreduced",
     "int4-g64",
     4,
     2,
     70,
     64,
     64,
     {.unreduced = 1, .routed.down.bias_type = BF16},
     .invalid_ids = true},
    {"a shared expert and groups",
     "int4-g64",
     8,
     2,
     70,
     64,
     64,
     {.router = {MOEJIT_SCORING_SIGMOID, 0, 1, 2.5f, 1, 4, 2}, .shared_gate = 1},
     .shared_width = 128},
    {"an expert map", "int4-g64", 3, 2, 9, 64, 64, {SOFTMAX, .global_experts = 8}},
    {"capacity", "int4-g64", 4, 1, 9, 64, 64, {.capacity = 1, .routed = {BOTH(.bias_type = BF16)}}},
    {"capacity, in FP8",
     "e4m3",
     3,
     1,
     70,
     128,
     128,
     {.capacity = 1, .routed = {BOTH(FP8(1X128, 128X128))}}},
    {"chunks",
     "int4-g64",
     4,
     2,
     70,
     64,
     64,
     {SOFTMAX, .shared_gate = 1, .max_workspace_bytes = 24 << 10},
     .shared_width = 64},
    {"unreduced chunks",
     "int4-g64",
     4,
     2,
     70,
     64,
     64,
     {.unreduced = 1, .max_workspace_bytes = 10 << 10}},
    {"two multiprocessors", "int4-g64", 4, 2, 70, 192, 64, {SOFTMAX, .max_multiprocessors = 2}},

    {"FP8 by blocks", "e4m3", 4, 2, 9, 128, 128, {.routed = {BOTH(FP8(1X128, 128X128))}}},
    {"FP8 by blocks, fused", "e4m3", 2, 2, 70, 128, 256, {.routed = {BOTH(FP8(1X128, 128X128))}}},
    {"FP8 by blocks, halves that split one",
     "e4m3",
     2,
     2,
     70,
     128,
     80,
     {.routed = {BOTH(FP8(1X128, 128X128))}}},
    {"FP8 by blocks, ragged halves",
     "e4m3",
     2,
     2,
     9,
     128,
     72,
     {.routed = {BOTH(FP8(1X128, 128X128))}}},
    {"MXFP8, fused", "e4m3", 2, 2, 70, 128, 96, {.routed = {BOTH(FP8(1X32, 1X32))}}},
    {"flipped, with halves that split a block", "e4m3", 2, 2, 70, 128, 160, {.routed = {BOTH(FP8(1X128, 128X128), .bias_type = BF16)}}, .config = "flipped"},
    {"flipped MXFP8, interleaved", "e4m3", 2, 2, 70, 128, 96, {.routed = {GATING(INTERLEAVED), BOTH(FP8(1X32, 32X32))}, CLAMPED, .weights_input = 1}, .config = "flipped"},
    {"FP8 by rows", "e4m3", 2, 2, 70, 128, 64, {.routed = {BOTH(FP8(ROW, ROW))}}},
    {"FP8 by given scales, on int4",
     "int4-g64",
     2,
     2,
     70,
     128,
     64,
     {.routed = {BOTH(QUANTIZED(E4M3, TENSOR))}}},
    {"int8 on int4", "int4-g64", 4, 2, 9, 128, 64, {.routed = {BOTH(QUANTIZED(I8, ROW))}}},
};

/* Many tiles for each block, which the fake driver is too slow for. */
static const layer_case large[] = {
    {"int4, in decode", "int4-g128", 64, 8, 2, 2048, 768, {SOFTMAX}, .shared_width = 768},
    {"int4", "int4-g128", 8, 2, 1100, 512, 384},
    {"mxfp4",
     "mxfp4",
     8,
     2,
     1100,
     480,
     480,
     {.routed = {GATING(INTERLEAVED), BOTH(.bias_type = BF16)}, CLAMPED, SOFTMAX}},
    {"bf16", "bf16", 8, 2, 1100, 512, 360, {.routed = {BOTH(ROWS)}}},
    {"FP8", "e4m3", 8, 2, 1100, 512, 384, {.routed = {BOTH(FP8(1X128, 128X128))}}},
    {"flipped, a separate gate", "e4m3", 8, 2, 1100, 512, 416, {.routed = {GATING(SEPARATE), .gate = {FP8(1X128, 128X128)}, BOTH(FP8(1X128, 128X128))}}, .config = "flipped"},
    {"flipped, with no gate", "e4m3", 8, 2, 1100, 512, 416, {.routed = {GATING(NONE), BOTH(FP8(1X32, 32X32))}}, .config = "flipped"},
    {"flipped, to f16 hidden rows", "e4m3", 8, 2, 100, 512, 400, {.type = F16, .routed = {BOTH(FP8(1X128, 128X128))}}, .config = "flipped"},
    {"flipped, to a given scale", "e4m3", 8, 2, 1100, 512, 384, {.routed = {.up = {FP8(1X32, 32X32)}, .down = {FP8(TENSOR, TENSOR)}}}, .config = "flipped"},
    {"FP8 on int4, on three multiprocessors",
     "int4-g128",
     8,
     2,
     1100,
     512,
     384,
     {.routed = {BOTH(QUANTIZED(E4M3, 1X128))}, .max_multiprocessors = 3}},
};

static void agrees_with_the_reference(void **state)
{
    const layer_case *c = *state;
    layer_data data;
    const bool needs_wgmma = c->config && !strcmp(c->config, "flipped");
    if (c->config && (needs_wgmma ? !gpu->jit.target.has_wgmma : gpu->jit.target.sm < 80))
        skip();
    make_layer(c, &data);
    assert_true(data.device.workspace_bytes <= mj_or(c->options.max_workspace_bytes, UINT64_MAX));
    assert_ok(moejit_layer(data.plan, &data.device));
    check_layer(&data, data.device.output);
    char *first = memcpy(must_alloc(data.output_bytes), data.output, data.output_bytes);
    for (int run = 0; run < (on_fake ? 0 : 20); run++) { /* on the fake, nothing races */
        poison_layer(&data, &data.device);
        assert_ok(moejit_layer(data.plan, &data.device));
        from_device(data.output, data.device.output, data.output_bytes);
        assert_memory_equal(data.output, first, data.output_bytes);
    }
    free(first);
    free_layer(&data);
}

int main(void)
{
    open_gpu();
    precompile_layers(cases, MJ_COUNT(cases));
    int failed = run_table(agrees_with_the_reference, cases, NULL, release_device_memory);
    if (!on_fake) {
        precompile_layers(large, MJ_COUNT(large));
        failed += run_table(agrees_with_the_reference, large, NULL, release_device_memory);
    }
    moejit_context_destroy(gpu);
    return failed != 0;
}
