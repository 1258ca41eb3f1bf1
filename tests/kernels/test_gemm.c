/* Shapes, routings and options, through every family. On a GPU, through every candidate too. */
#include "support/gemm_case.h"

#include "support/shorthand.h"

static double nan_from_row_3(size_t row, size_t column)
{
    return row % 16 < 3 ? sin((double)(row + column * column)) : NAN;
}

// clang-format off
static const gemm_case small_cases[] = {
    /* name, format, experts, top-k, tokens, n, k */
    {"one token", "int4-g128", 8, 2, 1, 64, 256},
    {"one of everything", "int4-row", 1, 1, 1, 1, 1},
    {"groups of 32, down", "int4-g32", 4, 2, 11, 96, 192, .options = {DOWN, .bias_type = MOEJIT_TYPE_BF16}},
    {"groups of 64, f16", "int4-g64-f16", 3, 2, 20, 40, 320, ROUTE_SKEWED, .options = {.input_type = F16, .bias_type = F32}},
    {"f16 under bf16 scales", "int4-g128", 2, 1, 30, 32, 320, .options = {.input_type = F16}},
    {"odd n and k", "int4-row", 3, 2, 9, 37, 203, .options = {DOWN, .bias_type = F16}},
    {"k ends within a chunk", "int4-g32", 2, 1, 5, 36, 72, .padding = 16},
    {"invalid ids", "int4-g128", 8, 3, 14, 72, 128, ROUTE_INVALID, .options = {DOWN, .bias_type = F32}},
    {"many tiles", "int4-g128", 2, 1, 260, 32, 128, ROUTE_SKEWED},
    {"many columns and stages", "int4-g64", 1, 1, 3, 290, 704},
    {"many experts", "int4-g32", 1100, 2, 9, 8, 32},
    {"loose alignment", "int4-g32", 2, 2, 6, 32, 64, .padding = 2, .options = {.input_alignment = 2, .output_alignment = 2}},
    {"rows by position", "int4-g64", 3, 2, 9, 32, 64, ROUTE_INVALID,
     .options = {.input_rows = MOEJIT_ROWS_POSITION, .output_rows = MOEJIT_ROWS_POSITION, .router_weights = 1}},
    {"bf16 in place", "bf16", 4, 1, 40, 72, 200, ROUTE_BY_SIZES, {13, 0, 20, 1}, {OFFSETS}, .row_major = true, .padding = 16},
    {"bf16 in place, odd k", "bf16", 2, 1, 7, 33, 67, .options = {OFFSETS}, .row_major = true},
    {"f16 in place, gathered", "f16", 2, 2, 7, 32, 128, .options = {.input_type = F16}, .row_major = true},
    {"f32 output of bf16", "int4-g128", 2, 1, 9, 34, 128, .options = {.output_type = F32}},
    {"QMoE: f32, lists, bias", "int2-g32-f32-zp", 5, 2, 13, 40, 96, ROUTE_INVALID,
     .options = {LISTS, .index_type = MOEJIT_TYPE_I64, .input_type = F32, .bias_type = F32}},
    {"a minimum of rows, lists", "int8-g32", 4, 1, 24, 32, 64, ROUTE_BY_SIZES, {2, 9, 3, 10}, {LISTS}, .min_rows = 4},
    {"a minimum of rows, sorted", "int4-g32", 4, 1, 26, 32, 64, ROUTE_BY_SIZES, {2, 9, 3, 10}, .min_rows = 4},
    {"sizes of many experts", "int4-g32", 1100, 1, 30, 8, 32, ROUTE_INVALID, .options = {SIZES}},
    {"sizes, bf16 in place", "bf16", 4, 1, 40, 32, 64, ROUTE_BY_SIZES, {13, 0, 20, 1}, {SIZES, .index_type = MOEJIT_TYPE_I64}, .row_major = true},
    {"dense", "int4-g128", 1, 1, 21, 32, 128, .options = {BATCHED}},
    {"batched, bf16 in place", "bf16", 3, 1, 11, 32, 64, .options = {BATCHED, .bias_type = F32}, .row_major = true},
    {"capacity, with NaN in the idle rows", "int4-g32", 8, 1, 16, 32, 64, ROUTE_BY_SIZES, {1, 0, 3, 0, 0, 2, 1, 1}, {CAPACITY}, .input_at = nan_from_row_3},
    {"capacity overrun", "bf16", 3, 1, 5, 32, 64, ROUTE_BY_SIZES, {9, 0, 2}, {CAPACITY}, .row_major = true},
    {"blocks", "int4-g128", 4, 2, 20, 40, 128, ROUTE_INVALID, .options = {BLOCKS(16), DOWN}},
    {"blocks taller than tiles, odd k", "bf16", 3, 2, 40, 32, 72, ROUTE_SKEWED, .padding = 2, .options = {BLOCKS(64), .input_alignment = 2, .output_alignment = 2}},
    {"act-order", "int4-g32-f16-zp-actorder", 3, 2, 10, 32, 160, ROUTE_INVALID},
};

static const gemm_case large_cases[] = {
    {"decode", "int4-g128", 32, 4, 2, 512, 2048},
    {"4 rows an expert", "int4-g128", 16, 4, 16, 672, 672, .options = {DOWN}},
    {"8 rows an expert", "int4-g128", 16, 2, 64, 672, 320, ROUTE_INVALID},
    {"16 rows an expert", "int4-g64-f16", 16, 2, 128, 672, 672, .options = {.input_type = F16}},
    {"32 rows an expert", "int4-g32", 8, 2, 128, 1000, 1440, ROUTE_SKEWED, .options = {DOWN, .bias_type = MOEJIT_TYPE_BF16}},
    {"64 rows an expert", "int4-row", 8, 2, 256, 520, 1000},
    {"empty groups", "int4-g128", 6, 1, 3268, 672, 320, ROUTE_BY_SIZES, {162, 0, 2577, 446, 0, 83}},
    {"more tiles than blocks", "int4-g128", 8, 2, 1500, 3000, 128, ROUTE_INVALID, .options = {DOWN}},
    {"bf16 prefill in place", "bf16", 6, 1, 3300, 264, 328, ROUTE_BY_SIZES, {162, 0, 2577, 446, 0, 83}, {OFFSETS}, .row_major = true},
    {"tall tiles of odd numbers of octets", "bf16", 7, 1, 931, 2560, 192, ROUTE_BY_SIZES, {85, 101, 117, 133, 149, 165, 181}, {OFFSETS, .config = "hopper,rows=184,step=8"}, .row_major = true},
    {"f16 prefill under bf16 scales", "int4-g32", 4, 2, 400, 264, 672, .options = {.input_type = F16}},
    {"prefill by sizes", "int4-g128", 6, 1, 3300, 264, 320, ROUTE_BY_SIZES, {162, 0, 2577, 446, 0, 83}, {SIZES}},
    {"prefill by capacity", "int4-g128", 4, 1, 300, 264, 320, ROUTE_BY_SIZES, {162, 0, 300, 9}, {CAPACITY}},
    {"prefill by blocks", "int4-g128", 8, 2, 1200, 1500, 320, ROUTE_INVALID, .options = {BLOCKS(64)}},
    {"f32, long k", "int4-row", 2, 1, 40, 64, 16384, .options = {.input_type = F32}},
};
// clang-format on

static void small_shape_agrees(void **state)
{
    check_case(*state, false);
}

static void every_candidate_agrees(void **state)
{
    check_case(*state, true);
}

int main(void)
{
    open_gpu();
    precompile_cases(small_cases, MJ_COUNT(small_cases), false);
    int failed = run_table(small_shape_agrees, small_cases, NULL, release_device_memory);
    if (on_fake) {
        printf("SKIPPED on the fake driver: %zu large cases\n", MJ_COUNT(large_cases));
    } else {
        precompile_cases(large_cases, MJ_COUNT(large_cases), true);
        failed += run_table(every_candidate_agrees, large_cases, NULL, release_device_memory);
    }
    moejit_context_destroy(gpu);
    return failed != 0;
}
