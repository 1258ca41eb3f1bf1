/* Operands in place, their scales, 8-bit activations, split K and scatter-add, through every
 * family. On a GPU, through every candidate too. */
#include "support/gemm_case.h"
#include "support/shorthand.h"

#include <float.h>

#define ROUNDED .input_type = F32, .compute_type = BF16

enum { MAX_CASES = 160 };

static double nan_from_row_3(size_t row, size_t column)
{
    return row % 16 < 3 ? sin((double)(row + column * column)) : NAN;
}

static double nan_from_column_72(size_t row, size_t column)
{
    return column < 72 ? sin((double)(row * row + column)) : NAN;
}

static double positive(size_t row, size_t column)
{
    return 1.25 + sin((double)(row * 7 + column * column % 1009)) / 2;
}

/* Under these scales, E4M3's smallest numbers are still exact in bf16, and the largest that the
 * test uses stay finite. */
static double up_to_one(size_t row, size_t column)
{
    return round(8 * sin((double)(row * 7 + column * column % 1009))) / 8;
}

/* Every third number is too large for bf16, which would round it to infinity. */
static double near_the_largest(size_t row, size_t column)
{
    return FLT_MAX * (column % 3 ? sin((double)(row + column * column)) : row % 2 ? 1 : -1);
}

static double tiny(size_t row, size_t column)
{
    return up_to_one(row, column) / 1024;
}

static void opposite_ends(uint8_t *scales, size_t bytes, bool of_input)
{
    memset(scales, of_input ? 254 : 0, bytes);
}

static void other_ends(uint8_t *scales, size_t bytes, bool of_input)
{
    opposite_ends(scales, bytes, !of_input);
}

static void one_nan(uint8_t *scales, size_t bytes, bool of_input)
{
    scales[bytes / 2] = of_input ? scales[bytes / 2] : 255;
}

#define RAGGED                                                                                     \
    ROUTE_BY_SIZES,                                                                                \
    {                                                                                              \
        13, 0, 20, 1                                                                               \
    }
#define TALL                                                                                       \
    ROUTE_BY_SIZES,                                                                                \
    {                                                                                              \
        162, 0, 577, 446, 0, 83                                                                    \
    }

// clang-format off
/* Each runs dense and with offsets. */
static const gemm_case recipes[] = {
    {"tensor", "e4m3", .options = {SCALED(E4M3, TENSOR, TENSOR)}},
    {"expert", "e4m3", .options = {SCALED(E4M3, EXPERT, EXPERT), .output_type = F16}},
    {"row", "e4m3", .options = {SCALED(E4M3, ROW, ROW), .bias_type = F32, .router_weights = 1}},
    {"row, fast", "e4m3", .options = {SCALED(E4M3, ROW, ROW), .fast_accumulation = 1}},
    {"1x128 by 128x128", "e4m3", .options = {SCALED(E4M3, 1X128, 128X128)}},
    {"1x128 by 1x128", "e4m3", .options = {SCALED(E4M3, 1X128, 1X128), .output_type = F32}, .scales_by_column = true},
    {"1x32", "e4m3", .options = {SCALED(E4M3, 1X32, 1X32)}},
    {"1x32 by 32x32", "e4m3", .options = {SCALED(E4M3, 1X32, 32X32)}},
    {"1x32, swizzled", "e4m3", .options = {SWIZZLED(E4M3, 1X32)}},
    {"e2m1 1x32, swizzled", "e2m1", .options = {SWIZZLED(E2M1, 1X32)}},
    {"e2m1 1x16", "e2m1", .options = {SCALED(E2M1, 1X16, 1X16)}},
    {"e2m1 1x16, swizzled", "e2m1", .options = {SWIZZLED(E2M1, 1X16)}},
};

/* Each runs under every grouping of rows. */
static const gemm_case groupable[] = {
    {"bf16", "bf16", IN_PLACE},
    {"fp8", "e4m3", .options = {SCALED(E4M3, ROW, 128X128)}, IN_PLACE},
    {"int4", "int4-g128", .options = {INPUT(E4M3, 1X128)}},
};

static const gemm_case small_cases[] = {
    /* name, format, experts, top-k, tokens, n, k */
    {"f32 by f32", "f32", 4, 1, 40, 40, 72, RAGGED, {OFFSETS, .input_type = F32}, IN_PLACE},
    {"bf16 by columns", "bf16", 4, 1, 40, 72, 136, RAGGED, {OFFSETS}, .column_major = true, .padding = 16},
    {"f16, all by columns, odd", "f16", 2, 1, 9, 35, 67, .options = {BATCHED, .input_type = F16, INPUT_BY_COLUMN, OUTPUT_BY_COLUMN}, .column_major = true},
    {"f32 by columns", "f32", 2, 1, 9, 20, 30, .options = {OFFSETS, .input_type = F32, INPUT_BY_COLUMN}, .column_major = true},
    {"e4m3 by columns", "e4m3", 4, 1, 40, 40, 144, RAGGED, {OFFSETS, SCALED(E4M3, ROW, ROW), INPUT_BY_COLUMN}, .column_major = true},
    {"e2m1 by columns", "e2m1", 2, 1, 9, 34, 96, .options = {OFFSETS, SCALED(E2M1, 1X32, 1X32), INPUT_BY_COLUMN}, .column_major = true},
    {"e4m3, odd k", "e4m3", 2, 1, 9, 33, 131, .options = {OFFSETS, SCALED(E4M3, 1X128, 128X128)}, IN_PLACE},
    {"e4m3, odd k in aligned rows", "e4m3", 2, 1, 9, 33, 131, .options = {OFFSETS, SCALED(E4M3, 1X32, 1X32), .weight_alignment = 16}, IN_PLACE, .padding = 1},
    {"bf16 by e4m3 in place", "e4m3", 2, 2, 9, 40, 160, .options = {SCALED(BF16, NONE, 128X128)}, IN_PLACE},
    {"f16 by e2m1 in place", "e2m1", 2, 1, 9, 40, 96, .options = {SCALED(F16, NONE, ROW)}, IN_PLACE},
    {"e4m3 by e2m1 in place", "e2m1", 2, 1, 9, 40, 160, .options = {OFFSETS, SCALED(E4M3, 1X128, 1X32)}, IN_PLACE},

    {"f32 rounded, by token", "q4_k", 4, 3, 11, 40, 256, ROUTE_INVALID, .options = {ROUNDED}},
    {"f32 rounded, odd, in blocks", "int4-g32", 4, 2, 9, 37, 99, .options = {ROUNDED, .grouping = MOEJIT_GROUPING_BLOCKS, .block_rows = 16}, .padding = 4},
    {"f32 rounded, act-order", "int4-g32-f16-zp-actorder", 2, 2, 9, 32, 160, .options = {ROUNDED}},
    {"f32 rounded, by f16", "f16", 4, 1, 40, 40, 72, RAGGED, {OFFSETS, ROUNDED}, IN_PLACE},
    {"f32 rounded, at its largest", "bf16", 2, 2, 9, 40, 64, .options = {ROUNDED}, IN_PLACE, .input_at = near_the_largest, .weight_at = tiny},

    {"3d-2d, row", "e4m3", 4, 1, 40, 24, 64, RAGGED, {OFFSETS, SCALED(E4M3, ROW, ROW), OUTPUT_BY_COLUMN}, IN_PLACE},
    {"3d-3d, row", "e4m3", 3, 1, 19, 40, 64, .options = {BATCHED, SCALED(E4M3, ROW, ROW)}, IN_PLACE, .padding = 16},
    {"3d-3d, swizzled", "e4m3", 2, 1, 9, 40, 96, .options = {BATCHED, SWIZZLED(E4M3, 1X32)}, IN_PLACE},
    {"2d-2d, NaN past the end", "bf16", 4, 1, 90, 40, 0, ROUTE_BY_SIZES, {3, 0, 68, 1}, {K_OFFSETS(19)}, IN_PLACE, .input_at = nan_from_column_72, .weight_at = nan_from_column_72},
    {"2d-2d by columns", "bf16", 3, 1, 200, 40, 0, ROUTE_BY_SIZES, {141, 0, 59}, {K_OFFSETS(40), INPUT_BY_COLUMN, .output_type = F32}, .column_major = true},
    {"2d-2d, row", "e4m3", 3, 1, 208, 32, 0, ROUTE_BY_SIZES, {144, 0, 48}, {K_OFFSETS(16), SCALED(E4M3, ROW, ROW)}, IN_PLACE},
    {"2d-2d, 1x128", "e4m3", 3, 1, 400, 32, 0, ROUTE_BY_SIZES, {128, 0, 272}, {K_OFFSETS(16), SCALED(E4M3, 1X128, 1X128)}, IN_PLACE},
    {"2d-2d, 1x32 swizzled", "e4m3", 4, 1, 288, 32, 0, ROUTE_BY_SIZES, {160, 0, 32, 96}, {K_OFFSETS(9), SWIZZLED(E4M3, 1X32)}, IN_PLACE},
    {"2d-2d, e2m1, cuts inside blocks", "e2m1", 3, 1, 150, 32, 0, ROUTE_BY_SIZES, {40, 9, 101}, {K_OFFSETS(9), SCALED(E2M1, 1X32, 1X32)}, IN_PLACE},
    {"2d-2d, 1x16 swizzled", "e2m1", 2, 1, 112, 32, 0, ROUTE_BY_SIZES, {80, 32}, {K_OFFSETS(9), SWIZZLED(E2M1, 1X16)}, IN_PLACE},
    {"swizzled by sizes", "e4m3", 4, 1, 40, 32, 64, RAGGED, {SIZES, SWIZZLED(E4M3, 1X32)}, IN_PLACE},

    {"E8M0's ends", "e4m3", 1, 1, 9, 32, 128, .options = {BATCHED, SCALED(E4M3, 1X32, 32X32)}, IN_PLACE, .edit_scales = opposite_ends, .input_at = up_to_one, .weight_at = up_to_one},
    {"E8M0's ends, swapped", "e4m3", 1, 1, 9, 32, 128, .options = {BATCHED, SCALED(E4M3, 1X32, 32X32)}, IN_PLACE, .edit_scales = other_ends, .input_at = up_to_one, .weight_at = up_to_one},
    {"E8M0's NaN", "e4m3", 1, 1, 9, 32, 128, .options = {BATCHED, SCALED(E4M3, 1X32, 1X32)}, IN_PLACE, .edit_scales = one_nan},
    {"NaN in idle rows", "e4m3", 4, 1, 16, 32, 64, ROUTE_BY_SIZES, {1, 0, 3, 2}, {CAPACITY, SCALED(E4M3, ROW, ROW)}, IN_PLACE, .input_at = nan_from_row_3},

    {"e4m3 by int4, zero points", "int4-g64-f16-zp", 2, 2, 9, 40, 320, .options = {INPUT(E4M3, ROW), DOWN}},
    {"e4m3 by int4, groups of 32", "int4-g32", 2, 1, 9, 40, 160, .options = {INPUT(E4M3, TENSOR)}},
    {"e4m3 by int4, fast", "int4-row", 2, 1, 9, 40, 200, .options = {INPUT(E4M3, ROW), .fast_accumulation = 1}},
    {"e4m3 by int4, act-order", "int4-g32-f16-zp-actorder", 2, 1, 9, 32, 160, .options = {INPUT(E4M3, ROW)}},
    {"MXFP8 by int4", "int4-g128", 2, 1, 9, 32, 256, .options = {INPUT(E4M3, 1X32)}},
    {"MXFP8 by MXFP4", "mxfp4", 2, 2, 9, 40, 160, .options = {INPUT(E4M3, 1X32)}},
    {"e4m3 by MXFP4", "mxfp4", 2, 1, 9, 40, 160, .options = {INPUT(E4M3, 1X128)}},
    {"e4m3 by packed e4m3", "e4m3-g128-f32", 2, 1, 9, 40, 256, .options = {INPUT(E4M3, 1X128)}},
    {"i8 by int4", "int4-g128", 2, 2, 9, 40, 320, .options = {INPUT(I8, ROW)}},
    {"i8 by int4, zero points", "int4-g32-f16-zp", 2, 1, 9, 40, 160, .options = {INPUT(I8, 1X128)}},
    {"i8 by int8", "int8-row", 2, 1, 9, 40, 200, .options = {INPUT(I8, ROW), .bias_type = BF16}},
    {"i8 by int8, groups", "int8-g64", 2, 1, 9, 40, 192, .options = {INPUT(I8, TENSOR)}},

    {"split in two launches", "int4-g128", 4, 2, 9, 37, 704, ROUTE_INVALID, .options = {.split_k = 3, DOWN, .bias_type = F32}, .runs = 20},
    {"split, fp8, batched", "e4m3", 2, 1, 9, 40, 400, .options = {BATCHED, SCALED(E4M3, 1X128, 128X128), .split_k = 2, OUTPUT_BY_COLUMN}, IN_PLACE, .runs = 20},
    {"split in a cluster", "bf16", 4, 1, 40, 136, 576, RAGGED, {OFFSETS, .bias_type = F32, .config = "hopper,rows=16,split=3"}, IN_PLACE, .runs = 20},
    {"skinny, in a cluster", "e4m3", 4, 1, 40, 72, 912, RAGGED, {OFFSETS, SCALED(E4M3, 1X32, 32X32), .bias_type = F32, .config = "skinny,warps=6,split=3,cluster=3"}, IN_PLACE, .runs = 20},
    {"skinny, packed, split three ways", "int4-g64", 2, 2, 9, 40, 1088, ROUTE_INVALID, .options = {.split_k = 2, .bias_type = F32, .config = "skinny,split=2,cluster=2"}, .runs = 20},
    {"split both ways", "int4-g64", 2, 2, 9, 40, 576, ROUTE_INVALID, .options = {.split_k = 2, .bias_type = F32, .config = "hopper,rows=16,split=2"}, .runs = 20},
    {"gathered through two stages", "int4-g64", 2, 2, 20, 40, 576, .options = {.config = "hopper,rows=16,depth=1,stages=2"}},
    {"shared weights", "e4m3", 3, 1, 60, 136, 256, ROUTE_BY_SIZES, {41, 5, 14}, {OFFSETS, SCALED(E4M3, 1X128, 128X128), .config = "hopper,rows=16,share=2,stages=2"}, IN_PLACE},
    {"shared weights, gathered", "bf16", 2, 2, 20, 40, 192, ROUTE_INVALID, .options = {.config = "hopper,rows=16,share=2,consumers=2"}, .column_major = true},
    {"three consumers", "e4m3", 1, 1, 43, 392, 160, .options = {BATCHED, SCALED(E4M3, 1X32, 32X32), .config = "hopper,rows=40,consumers=3"}, IN_PLACE},
    {"flipped, two slices", "e4m3", 3, 1, 230, 320, 160, ROUTE_BY_SIZES, {150, 0, 71}, {OFFSETS, SCALED(E4M3, 1X32, 32X32), .bias_type = F32, .config = "flipped,rows=128,share=2"}, IN_PLACE},
    {"flipped, gathered and split", "e4m3", 2, 2, 20, 132, 400, ROUTE_INVALID, .options = {DOWN, SCALED(E4M3, 1X128, ROW), .output_type = F32, .config = "flipped,consumers=1,split=3"}, IN_PLACE, .runs = 20},
    {"a halved last round", "bf16", 3, 1, 240, 72, 64, ROUTE_BY_SIZES, {170, 20, 50}, {OFFSETS, .config = "hopper,rows=64,step=32,consumers=1"}, IN_PLACE},
    {"a wide tile", "bf16", 1, 1, 100, 40, 256, .options = {BATCHED, .config = "hopper,rows=128,consumers=1,stages=3"}, IN_PLACE},
    {"scatter-add by token", "int4-g64", 4, 3, 11, 37, 128, ROUTE_INVALID, .options = {DOWN, .scatter_add = I32}, .runs = 20},
    {"scatter-add by index", "bf16", 4, 1, 40, 40, 256, RAGGED, {SIZES, .scatter_add = I64, .split_k = 2, .bias_type = F32}, IN_PLACE, .destinations = 9, .padding = 16, .runs = 20},
    {"scatter-add to many", "e4m3", 2, 1, 20, 32, 64, .options = {BATCHED, SCALED(E4M3, ROW, ROW), .scatter_add = I32, .output_type = F32}, IN_PLACE, .destinations = 300},
};

static const gemm_case large_cases[] = {
    {"FP8 sums of positive numbers", "e4m3", 1, 1, 130, 128, 16384, .options = {BATCHED, SCALED(E4M3, TENSOR, TENSOR)}, IN_PLACE, .input_at = positive, .weight_at = positive},
    {"bf16, tall", "bf16", 6, 1, 1300, 520, 328, TALL, {OFFSETS}, IN_PLACE},
    {"bf16 by columns, tall", "bf16", 6, 1, 1300, 520, 328, TALL, {OFFSETS}, .column_major = true},
    {"bf16, gathered", "bf16", 8, 2, 900, 520, 320, ROUTE_INVALID, .options = {DOWN}, IN_PLACE},
    {"fp8-row, more tiles than blocks", "e4m3", 6, 1, 1300, 6000, 144, TALL, {OFFSETS, SCALED(E4M3, ROW, ROW), .fast_accumulation = 1}, IN_PLACE},
    {"fp8-block, tall", "e4m3", 6, 1, 1300, 520, 912, TALL, {OFFSETS, SCALED(E4M3, 1X128, 128X128)}, IN_PLACE},
    {"fp8, dense, long", "e4m3", 1, 1, 100, 400, 5120, .options = {BATCHED, SCALED(E4M3, TENSOR, TENSOR)}, IN_PLACE, .runs = 20},
    {"MXFP8, swizzled, tall", "e4m3", 6, 1, 1300, 264, 352, TALL, {OFFSETS, SWIZZLED(E4M3, 1X32)}, IN_PLACE},
    {"MXFP8, dense", "e4m3", 1, 1, 630, 1100, 416, .options = {BATCHED, SCALED(E4M3, 1X32, 32X32)}, IN_PLACE},
    {"flipped, short tiles of two chunks", "e4m3", 6, 1, 1300, 840, 672, TALL, {OFFSETS, SCALED(E4M3, 1X32, 32X32), .config = "flipped,rows=64,consumers=2"}, IN_PLACE, .runs = 20},
    {"flipped, three consumers, gathered", "e4m3", 8, 2, 900, 840, 672, ROUTE_INVALID, .options = {DOWN, SCALED(E4M3, 1X32, 32X32), .config = "flipped,rows=64,consumers=3"}, IN_PLACE, .runs = 20},
    {"flipped, gathered through two stages", "e4m3", 8, 2, 900, 840, 672, .options = {SCALED(E4M3, 1X32, 32X32), .config = "flipped,rows=64,consumers=2"}, IN_PLACE, .runs = 20},
    {"fp8-block, more tiles than blocks", "e4m3", 8, 2, 900, 4104, 256, ROUTE_INVALID, .options = {DOWN, SCALED(E4M3, 1X128, 128X128), .bias_type = BF16}, IN_PLACE, .runs = 20},
    {"fp8-block, scatter-add", "e4m3", 6, 1, 1300, 264, 512, TALL, {SIZES, SCALED(E4M3, 1X128, 128X128), .scatter_add = I32, .split_k = 2, .bias_type = F32}, IN_PLACE, .destinations = 90},
    {"NVFP4, swizzled, tall", "e2m1", 6, 1, 1300, 264, 352, TALL, {OFFSETS, SWIZZLED(E2M1, 1X16)}, IN_PLACE},
    {"2d-2d, long", "bf16", 6, 1, 1300, 264, 0, TALL, {K_OFFSETS(300), INPUT_BY_COLUMN}, .column_major = true},
    {"f32 rounded, prefill", "q4_k", 8, 2, 900, 520, 768, ROUTE_SKEWED, .options = {ROUNDED}},
    {"e4m3 by int4, prefill", "int4-g128-f16-zp", 8, 2, 900, 520, 640, ROUTE_SKEWED, .options = {INPUT(E4M3, ROW)}},
    {"int4, 24 rows an expert", "int4-g128", 16, 2, 192, 1080, 832, ROUTE_SKEWED},
    {"MXFP4, 48 rows an expert", "mxfp4", 16, 2, 384, 520, 832, .options = {DOWN}},
    {"e4m3 by int4, fast prefill", "int4-g128-f16-zp", 8, 2, 900, 520, 640, ROUTE_SKEWED, .options = {INPUT(E4M3, ROW), .fast_accumulation = 1}},
    {"e4m3 by MXFP4, fast prefill", "mxfp4", 8, 2, 900, 520, 672, ROUTE_SKEWED, .options = {INPUT(E4M3, ROW), .fast_accumulation = 1}},
    {"i8 by int8, prefill", "int8-row", 8, 2, 256, 520, 1000, .options = {INPUT(I8, ROW)}},
    {"scatter-add, prefill", "int4-g128", 8, 4, 3000, 200, 256, .options = {DOWN, .scatter_add = I32, .split_k = 2}, .destinations = 9000, .runs = 20},
};
// clang-format on

typedef struct table {
    size_t count;
    gemm_case cases[MAX_CASES];
    char names[MAX_CASES][64];
} table;

static void add_grouped(table *t, gemm_case c, uint32_t grouping, uint32_t k)
{
    static const uint32_t sizes[] = {13, 0, 20, 1};
    const mj_grouping *g = &mj_groupings[grouping];
    snprintf(t->names[t->count], sizeof *t->names, "%s: %s", c.name, g->name);
    c.name = t->names[t->count];
    c.options.grouping = grouping;
    c.options.block_rows = grouping == MOEJIT_GROUPING_BLOCKS ? 16 : 0;
    c.experts = grouping == MOEJIT_GROUPING_BATCHED ? 1 : 4;
    c.top_k = g->has_routes ? 2 : 1;
    c.tokens = g->cuts_rows ? 36 : 18;
    c.routing = ROUTE_BY_SIZES;
    memcpy(c.sizes, sizes, sizeof sizes);
    c.n = on_fake ? 40 : 136;
    c.k = k;
    t->cases[t->count++] = c;
}

static void fill_table(table *t)
{
    memcpy(t->cases, small_cases, sizeof small_cases);
    t->count = MJ_COUNT(small_cases);
    for (size_t i = 0; i < MJ_COUNT(recipes); i++) {
        gemm_case c = recipes[i];
        c.row_major = true;
        add_grouped(t, c, MOEJIT_GROUPING_OFFSETS, 160);
        if (!on_fake)
            add_grouped(t, c, MOEJIT_GROUPING_BATCHED, 288);
    }
    for (uint32_t i = 0; i < MJ_COUNT(groupable) * MOEJIT_GROUPING_K_OFFSETS; i++)
        if (!on_fake || i % 2 == 0) /* the host's compiler is slow */
            add_grouped(t, groupable[i % MJ_COUNT(groupable)], i / MJ_COUNT(groupable), 144);
}

static void every_family_agrees(void **state)
{
    check_case(*state, false);
}

static void every_candidate_agrees(void **state)
{
    check_case(*state, true);
}

int main(void)
{
    static table t;
    open_gpu();
    fill_table(&t);
    precompile_cases(t.cases, t.count, false);
    int failed = run_rows("operands", every_family_agrees, t.cases, t.count, sizeof *t.cases, NULL,
                          release_device_memory);
    if (on_fake) {
        printf(
            "SKIPPED on the fake driver: %zu large cases, dense recipes, and half the groupings\n",
            MJ_COUNT(large_cases));
    } else {
        precompile_cases(large_cases, MJ_COUNT(large_cases), true);
        failed += run_table(every_candidate_agrees, large_cases, NULL, release_device_memory);
    }
    moejit_context_destroy(gpu);
    return failed != 0;
}
