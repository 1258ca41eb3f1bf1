/* Short names for tables of gemm_case. Most are fields of its `options`. */
#pragma once

#define BF16 MOEJIT_TYPE_BF16
#define F16 MOEJIT_TYPE_F16
#define F32 MOEJIT_TYPE_F32
#define E4M3 MOEJIT_TYPE_E4M3
#define E2M1 MOEJIT_TYPE_E2M1
#define I8 MOEJIT_TYPE_I8
#define I32 MOEJIT_TYPE_I32
#define I64 MOEJIT_TYPE_I64

#define DOWN .input_rows = MOEJIT_ROWS_ROUTE, .router_weights = 1
#define OFFSETS .grouping = MOEJIT_GROUPING_OFFSETS
#define LISTS .grouping = MOEJIT_GROUPING_LISTS
#define SIZES .grouping = MOEJIT_GROUPING_SIZES
#define BATCHED .grouping = MOEJIT_GROUPING_BATCHED
#define CAPACITY .grouping = MOEJIT_GROUPING_CAPACITY
#define BLOCKS(rows) .grouping = MOEJIT_GROUPING_BLOCKS, .block_rows = (rows)
#define K_OFFSETS(count) .grouping = MOEJIT_GROUPING_K_OFFSETS, .rows = (count)

#define INPUT(type, recipe) .input_type = (type), .input_scaling = {MOEJIT_RECIPE_##recipe}
#define SCALED(type, input, weights) INPUT(type, input), .weight_scaling = {MOEJIT_RECIPE_##weights}
#define SWIZZLED(type, recipe)                                                                     \
    .input_type = (type), .input_scaling = {MOEJIT_RECIPE_##recipe, 1},                            \
    .weight_scaling = {MOEJIT_RECIPE_##recipe, 1}
#define INPUT_BY_COLUMN .input_layout = MOEJIT_LAYOUT_COLUMN_MAJOR
#define OUTPUT_BY_COLUMN .output_layout = MOEJIT_LAYOUT_COLUMN_MAJOR
#define IN_PLACE .row_major = true
