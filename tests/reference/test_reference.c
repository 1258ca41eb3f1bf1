/* Checks the CPU references against results that were worked out by hand. */
#include "support/testing.h"

/* Two experts of [2, 2] in bf16: {{1, 2}, {3, 4}} and {{-1, 0}, {0, 8}}. */
static const uint16_t weights[] = {0x3f80, 0x4000, 0x4040, 0x4080, 0xbf80, 0, 0, 0x4100};
static _Alignas(16) const float input[] = {1, 1, 2, -1, 5, 7}, bias[] = {10, 20, 30, 40};
static const int64_t ids[] = {1, 0, 2, 1}; /* the third is invalid */

static moejit_gemm_desc usual_desc(void)
{
    return (moejit_gemm_desc){sizeof(moejit_gemm_desc),
                              2,
                              {{MOEJIT_TYPE_BF16}, MOEJIT_LAYOUT_ROW_MAJOR, 2, 2},
                              .input_type = MOEJIT_TYPE_F32};
}

static void sorts_gathers_weights_and_scatters(void **state)
{
    (void)state;
    _Alignas(16) int32_t sorted[64];
    _Alignas(16) float output[8];
    assert_ok(moejit_reference_sort(
        &(moejit_sort_desc){sizeof(moejit_sort_desc), 2, 2, MOEJIT_TYPE_I64},
        &(moejit_sort_args){sizeof(moejit_sort_args), 2, ids, 0, sorted, sizeof sorted}));
    const int32_t starts_and_routes[] = {0, 1, 3, 1, 0, 3, 2};
    assert_memory_equal(sorted, starts_and_routes, sizeof starts_and_routes);

    moejit_gemm_desc desc = usual_desc();
    desc.top_k = 2;
    desc.bias_type = MOEJIT_TYPE_F32;
    desc.router_weights = 1;
    const float router_weights[] = {1, 2, NAN, 0.5f}, expected[] = {29, 48, 26, 54, 0, 0, 14, 16};
    assert_ok(moejit_reference_gemm(
        &desc,
        &(moejit_gemm_args){sizeof(moejit_gemm_args), 2, weights, .input = input, .output = output,
                            .bias = bias, .router_weights = router_weights, .sorted = sorted}));
    assert_memory_equal(output, expected, sizeof expected);
}

static void expect_output(uint32_t grouping, moejit_gemm_args args, const float expected[6])
{
    moejit_gemm_desc desc = usual_desc();
    _Alignas(16) float output[] = {9, 9, 9, 9, 9, 9};
    desc.grouping = grouping;
    desc.block_rows = args.route_slots ? 2 : 0;
    args.struct_size = sizeof args;
    args.weights = weights;
    args.input = input;
    args.output = output;
    assert_ok(moejit_reference_gemm(&desc, &args));
    assert_memory_equal(output, expected, sizeof output);
}

static void each_grouping_gives_rows_to_their_experts(void **state)
{
    (void)state;
    const int32_t ends[] = {1, 2}, starts[] = {2, 0}, counts[] = {1, 2}, routes[] = {2, 0, 1},
                  none_first[] = {0, 7};
    const int32_t padded[] = {2, 0, 1, 3, 1, 1}, block_experts[] = {1, -1, 0}, used = 4;
    expect_output(MOEJIT_GROUPING_OFFSETS, (moejit_gemm_args){.tokens = 3, .offsets = ends},
                  (float[]){3, 7, -2, -8, 9, 9});
    expect_output(MOEJIT_GROUPING_SIZES, (moejit_gemm_args){.tokens = 3, .counts = counts},
                  (float[]){3, 7, -2, -8, -5, 56});
    expect_output(MOEJIT_GROUPING_BATCHED, (moejit_gemm_args){.tokens = 1},
                  (float[]){3, 7, -2, -8, 9, 9});
    expect_output(MOEJIT_GROUPING_CAPACITY, (moejit_gemm_args){.tokens = 1, .counts = none_first},
                  (float[]){9, 9, -2, -8, 9, 9});
    expect_output(
        MOEJIT_GROUPING_LISTS,
        (moejit_gemm_args){
            .tokens = 3, .offsets = starts, .counts = counts, .routes = routes, .min_rows = 2},
        (float[]){-1, 8, 9, 9, -5, 56});
    expect_output(MOEJIT_GROUPING_BLOCKS,
                  (moejit_gemm_args){.tokens = 3,
                                     .counts = &used,
                                     .routes = padded,
                                     .block_experts = block_experts,
                                     .route_slots = 6},
                  (float[]){-1, 8, 0, 0, -5, 56});
}

/* Multiplies one row of 256 ones in E4M3 by two features of ones, so each output is a sum of
 * scales. */
static void expect_scaled(uint32_t recipe, const void *scales, float first, float second)
{
    static _Alignas(16) uint8_t ones[512];
    static const float half = 0.5f;
    _Alignas(16) float output[2];
    memset(ones, 0x38, sizeof ones);
    const moejit_gemm_desc desc = {sizeof desc,
                                   1,
                                   {{MOEJIT_TYPE_E4M3}, MOEJIT_LAYOUT_ROW_MAJOR, 2, 256},
                                   .input_type = MOEJIT_TYPE_E4M3,
                                   .output_type = MOEJIT_TYPE_F32,
                                   .grouping = MOEJIT_GROUPING_BATCHED,
                                   .weight_scaling = {recipe}};
    const moejit_gemm_args args = {
        sizeof args,
        1,
        ones,
        .input = ones,
        .output = output,
        .weight_scales = {scales, recipe == MOEJIT_RECIPE_1X16 ? &half : NULL}};
    assert_ok(moejit_reference_gemm(&desc, &args));
    assert_true(output[0] == first && output[1] == second);
}

static void each_recipe_finds_its_scales(void **state)
{
    (void)state;
    const float floats[] = {1, 2, 4, 8};
    const uint8_t powers[16] = {127, 127, 127, 127, 127, 127, 127, 130,
                                128, 128, 128, 128, 128, 128, 128, 126};
    const uint8_t small_floats[32] = {[3] = 0x38, [16] = 0x44}; /* 1 and 3 */
    expect_scaled(MOEJIT_RECIPE_TENSOR, floats + 1, 512, 512);
    expect_scaled(MOEJIT_RECIPE_ROW, floats, 256, 512);
    expect_scaled(MOEJIT_RECIPE_1X128, floats, 128 * 3, 128 * 12);
    expect_scaled(MOEJIT_RECIPE_128X128, floats, 128 * 3, 128 * 3);
    expect_scaled(MOEJIT_RECIPE_1X32, powers, 32 * 15, 32 * 14.5f);
    expect_scaled(MOEJIT_RECIPE_32X32, powers, 32 * 15, 32 * 15);
    expect_scaled(MOEJIT_RECIPE_1X16, small_floats, 8, 24);
}

static void scatter_add_keeps_what_is_there(void **state)
{
    (void)state;
    const int32_t ends[] = {1, 3}, destinations[] = {1, 7, 1};
    _Alignas(16) float output[] = {9, 9, 100, 200};
    moejit_gemm_desc desc = usual_desc();
    desc.grouping = MOEJIT_GROUPING_OFFSETS;
    desc.scatter_add = MOEJIT_TYPE_I32;
    assert_ok(moejit_reference_gemm(
        &desc,
        &(moejit_gemm_args){sizeof(moejit_gemm_args), 3, weights, .input = input, .output = output,
                            .offsets = ends, .destinations = destinations, .destination_rows = 2}));
    const float expected[] = {9, 9, 100 + 3 - 5, 200 + 7 + 56};
    assert_memory_equal(output, expected, sizeof expected);
}

static void quantizing_rounds_to_even(void **state)
{
    (void)state;
    _Alignas(16) const float numbers[] = {896, -34, 38, 0x1p-8f};
    _Alignas(4) uint8_t codes[4], power;
    float scale;
    moejit_quantize_desc desc = {sizeof desc, 4, MOEJIT_TYPE_F32, .recipe = MOEJIT_RECIPE_ROW};
    moejit_quantize_args args = {sizeof args, 1, numbers, .output = codes, .scales = &scale};
    assert_ok(moejit_reference_quantize(&desc, &args));
    assert_true(scale == 2);
    assert_memory_equal(codes, ((uint8_t[]){0x7e, 0xd8, 0x5a, 0x01}), 4); /* 448, -16, 20, 2^-9 */

    desc.output_type = MOEJIT_TYPE_I8;
    desc.recipe = MOEJIT_RECIPE_1X32;
    args.scales = &power;
    assert_ok(moejit_reference_quantize(&desc, &args));
    assert_int_equal(power, 127 + 3); /* 896 / 127 is just over 7 */
    assert_memory_equal(codes, ((int8_t[]){112, -4, 5, 0}), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(sorts_gathers_weights_and_scatters),
                                       cmocka_unit_test(each_grouping_gives_rows_to_their_experts),
                                       cmocka_unit_test(each_recipe_finds_its_scales),
                                       cmocka_unit_test(scatter_add_keeps_what_is_there),
                                       cmocka_unit_test(quantizing_rounds_to_even)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
