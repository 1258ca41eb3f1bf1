/* Checking a GEMM's descriptor, and filling in its defaults. */
#include "desc/gemm.h"

enum { MAX_BLOCK_ROWS = 256, MAX_SPLIT_K = 64 };

const mj_grouping mj_groupings[MJ_GROUPINGS + 1] = {
    [MOEJIT_GROUPING_SORTED] = {"sorted", .has_routes = true},
    [MOEJIT_GROUPING_OFFSETS] = {"offsets", .reads_offsets = true, .cuts_rows = true},
    [MOEJIT_GROUPING_LISTS] = {"lists", .has_routes = true, .reads_offsets = true,
                               .reads_counts = true},
    [MOEJIT_GROUPING_SIZES] = {"sizes", .reads_counts = true, .cuts_rows = true},
    [MOEJIT_GROUPING_BATCHED] = {"batched", .is_batched = true},
    [MOEJIT_GROUPING_CAPACITY] = {"capacity", .is_batched = true, .reads_counts = true},
    [MOEJIT_GROUPING_BLOCKS] = {"blocks", .has_routes = true, .reads_counts = true},
    [MOEJIT_GROUPING_K_OFFSETS] = {"k_offsets", .reads_offsets = true, .cuts_k = true},
    [MJ_GROUPING_IDS] = {"ids", .has_routes = true},
};

static moejit_status resolve_row_orders(moejit_gemm_desc *d, const mj_grouping *g)
{
    d->input_rows =
        (uint32_t)mj_or(d->input_rows, g->has_routes ? MOEJIT_ROWS_TOKEN : MOEJIT_ROWS_POSITION);
    d->output_rows =
        (uint32_t)mj_or(d->output_rows, g->has_routes ? MOEJIT_ROWS_ROUTE : MOEJIT_ROWS_POSITION);
    if (d->input_rows > MOEJIT_ROWS_POSITION || d->output_rows > MOEJIT_ROWS_POSITION ||
        d->output_rows == MOEJIT_ROWS_TOKEN)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "input_rows is %u and output_rows is %u; each must be a moejit_rows, and "
                       "output can't be by token",
                       d->input_rows, d->output_rows);
    const int by_position =
        (d->input_rows == MOEJIT_ROWS_POSITION) + (d->output_rows == MOEJIT_ROWS_POSITION);
    if (!g->has_routes && by_position < 2)
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "the grouping \"%s\" has no routes, so input_rows and output_rows must be by position",
            g->name);
    if (d->grouping == MOEJIT_GROUPING_BLOCKS && by_position)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the positions of blocks include padding, so "
                                               "input_rows and output_rows can't be by position");
    return MOEJIT_OK;
}

static moejit_status check_k_offsets(const moejit_gemm_desc *d, bool cuts_k)
{
    if (cuts_k != (d->rows != 0) || d->rows > MJ_MAX_DIMENSION ||
        (uint64_t)d->rows * d->experts > MOEJIT_MAX_ROUTES)
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "rows is %u; it must be 0, or for k_offsets 1 to %d and up to %d over all experts",
            d->rows, MJ_MAX_DIMENSION, MOEJIT_MAX_ROUTES);
    const char *refused = d->weights.k ? "weights.k: each run gives it, as `tokens`"
                          : mj_is_packed(d->weights.layout) ? "packed weights"
                          : d->top_k != 1                   ? "top_k"
                          : d->bias_type                    ? "bias"
                          : d->router_weights               ? "router weights"
                          : d->split_k > 1                  ? "split_k"
                          : d->scatter_add                  ? "scatter_add"
                                                            : NULL;
    if (cuts_k && refused)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the grouping \"k_offsets\" takes no %s", refused);
    return MOEJIT_OK;
}

static moejit_status resolve_grouping(moejit_gemm_desc *d)
{
    if (d->grouping >= MJ_GROUPINGS)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "grouping %u is not a moejit_grouping", d->grouping);
    const mj_grouping *g = &mj_groupings[d->grouping];
    const bool blocks = d->grouping == MOEJIT_GROUPING_BLOCKS,
               may_be_wide = (g->reads_offsets || g->reads_counts) && !blocks;
    d->index_type = (uint32_t)mj_or(d->index_type, MOEJIT_TYPE_I32);
    if (d->index_type != MOEJIT_TYPE_I32 && (d->index_type != MOEJIT_TYPE_I64 || !may_be_wide))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "index_type is %s; the grouping \"%s\" takes i32%s",
                       moejit_type_name(d->index_type), g->name, may_be_wide ? " or i64" : "");
    if (blocks != (d->block_rows != 0) || d->block_rows > MAX_BLOCK_ROWS || d->reserved)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "block_rows is %u and reserved is %u; both must be 0, except that blocks "
                       "have 1 to %d rows",
                       d->block_rows, d->reserved, MAX_BLOCK_ROWS);
    if (g->is_batched && d->top_k != 1 && d->top_k != d->experts)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "top_k is %u, but the grouping \"%s\" gives every expert `tokens` rows",
                       d->top_k, g->name);
    /* A batched GEMM has as many rows as if every token chose every expert. With this top_k, the
     * code that counts rows needs no special case. */
    d->top_k = g->is_batched ? d->experts : d->top_k;
    MJ_TRY(check_k_offsets(d, g->cuts_k));
    return resolve_row_orders(d, g);
}

uint64_t mj_most_positions(const moejit_gemm_desc *d, uint64_t rows)
{
    /* The routes with invalid ids are padded as if they belonged to one more expert. */
    return d->block_rows ? mj_most_tiles(rows, d->experts + 1ul, d->block_rows) * d->block_rows
                         : rows;
}

static moejit_status resolve_types(moejit_gemm_desc *d)
{
    const uint32_t input = d->input_type = (uint32_t)mj_or(d->input_type, MOEJIT_TYPE_BF16);
    if (!mj_is_wide_float(input) && input != MOEJIT_TYPE_E4M3 && input != MOEJIT_TYPE_E2M1 &&
        input != MOEJIT_TYPE_I8)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "input_type is %s (%u); it must be bf16, f16, f32, e4m3, e2m1 or i8",
                       moejit_type_name(input), input);
    MJ_TRY(mj_resolve_float(&d->output_type, mj_is_wide_float(input) ? input : MOEJIT_TYPE_BF16,
                            "output_type"));
    MJ_TRY(mj_resolve_compute_type(&d->compute_type, input, d->reserved2));
    return mj_resolve_float(&d->bias_type, MOEJIT_TYPE_NONE, "bias_type");
}

/* Returns why these weights can't multiply this input, or NULL if they can. An unsupported pair is
 * refused, never converted to a supported one. */
static const char *mismatch(const moejit_gemm_desc *d)
{
    const uint32_t input = d->input_type, element = d->weights.format.element;
    if (d->weights.layout == MOEJIT_LAYOUT_PACKED_V1)
        return mj_is_wide_float(input)
                   ? NULL
                   : "8-bit input needs weights in MOEJIT_LAYOUT_PACKED_8BIT_V1 or V2, and e2m1 "
                     "input weights in place";
    if (mj_is_packed_8bit(d->weights.layout)) {
        if (d->input_scaling.recipe == MOEJIT_RECIPE_1X16)
            return "an 8-bit MMA spans 32 of K, so the input can't have a scale for each 16";
        const bool fits = input == MOEJIT_TYPE_E4M3
                              ? element != MOEJIT_TYPE_INT8
                              : input == MOEJIT_TYPE_I8 && mj_is_integer_code(element);
        return fits ? NULL
                    : "MOEJIT_LAYOUT_PACKED_8BIT_V1 or V2 takes e4m3 input by int4, e2m1 or e4m3, "
                      "and i8 input by int4 or int8";
    }
    if (input == MOEJIT_TYPE_I8)
        return "i8 input needs integer weights, in MOEJIT_LAYOUT_PACKED_8BIT_V1";
    if (mj_is_wide_float(element) && !mj_is_wide_float(input))
        return "quantized input needs quantized weights";
    if (d->rows && mj_is_wide_float(element) != mj_is_wide_float(input))
        return "under k_offsets both operands are quantized, or neither";
    return NULL;
}

/* `rows` or `columns` is 0 if each run gives it. */
static moejit_status resolve_operand(mj_operand *o, uint32_t type, uint32_t *layout,
                                     uint32_t *alignment, uint64_t rows, uint64_t columns,
                                     const char *name)
{
    char field[32] = "";
    *layout = (uint32_t)mj_or(*layout, MOEJIT_LAYOUT_ROW_MAJOR);
    if (*layout != MOEJIT_LAYOUT_ROW_MAJOR && *layout != MOEJIT_LAYOUT_COLUMN_MAJOR)
        return mj_fail(MOEJIT_ERR_INVALID, "%s_layout is %u; it must be row-major or column-major",
                       name, *layout);
    const bool by_column = *layout == MOEJIT_LAYOUT_COLUMN_MAJOR;
    const uint64_t length = by_column ? rows : columns;
    if (type == MOEJIT_TYPE_E2M1 && length % 2)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the %s's lines have %zu of e2m1, which is no whole number of bytes", name,
                       (size_t)length);
    mj_append(field, sizeof field, "%s_alignment", name);
    MJ_TRY(mj_resolve_alignment(alignment, type, mj_or(length, 1), field));
    *o = (mj_operand){.type = type, .alignment = *alignment, .by_column = by_column};
    return MOEJIT_OK;
}

static moejit_status resolve_operands(mj_gemm_shape *shape)
{
    moejit_gemm_desc *d = &shape->desc;
    moejit_matrix *w = &d->weights;
    if (mismatch(d))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s input can't multiply these %s weights: %s",
                       moejit_type_name(d->input_type), mj_format_name(&w->format).text,
                       mismatch(d));
    MJ_TRY(resolve_operand(&shape->input, d->input_type, &d->input_layout, &d->input_alignment,
                           d->rows, w->k, "input"));
    MJ_TRY(resolve_operand(&shape->output, d->output_type, &d->output_layout, &d->output_alignment,
                           d->rows, w->n, "output"));
    MJ_TRY(mj_operand_scale(&shape->input, d->input_scaling, "input_scaling"));
    if (!shape->packed) {
        MJ_TRY(resolve_operand(&shape->weights, w->format.element, &w->layout, &d->weight_alignment,
                               w->n, w->k, "weight"));
        return mj_operand_scale(&shape->weights, d->weight_scaling, "weight_scaling");
    }
    if (d->weight_scaling.recipe || d->weight_scaling.swizzled)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "weight_scaling is set, but packed weights carry their own scales");
    if (mj_or(d->weight_alignment, 16) != 16)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "weight_alignment is %u, but packed weights need 16",
                       d->weight_alignment);
    shape->weights = (mj_operand){.type = w->format.element, .alignment = d->weight_alignment = 16};
    return MOEJIT_OK;
}

static moejit_status resolve_sums(mj_gemm_shape *shape)
{
    moejit_gemm_desc *d = &shape->desc;
    MJ_TRY(mj_check_flag(d->router_weights, "router_weights"));
    MJ_TRY(mj_check_flag(d->fast_accumulation, "fast_accumulation"));
    if (d->fast_accumulation && d->input_type != MOEJIT_TYPE_E4M3)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "fast_accumulation is for e4m3 input, not %s",
                       moejit_type_name(d->input_type));

    const uint32_t most = (uint32_t)mj_min(mj_ceil_div(shape->layout.k, MJ_K_UNIT), MAX_SPLIT_K);
    d->split_k = (uint32_t)mj_or(d->split_k, 1);
    if (d->split_k > most)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "split_k is %u; it can be up to %d, with %d of K to a part, so here %u",
                       d->split_k, MAX_SPLIT_K, MJ_K_UNIT, most);
    if (d->scatter_add && d->scatter_add != MOEJIT_TYPE_I32 && d->scatter_add != MOEJIT_TYPE_I64)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "scatter_add is %u; it must be the type i32 or i64",
                       d->scatter_add);
    if (d->scatter_add && shape->output.by_column)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "scatter_add needs a row-major output");
    if (shape->input.has_blocks && shape->layout.columns_at)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "act-order permutes K, so the input can't have scales for blocks of it");
    return MOEJIT_OK;
}

moejit_status mj_gemm_shape_init(mj_gemm_shape *shape, const moejit_gemm_desc *desc)
{
    moejit_gemm_desc *d = &shape->desc;
    MJ_TRY(mj_read_struct(d, sizeof *d, desc, "moejit_gemm_desc"));
    MJ_TRY(mj_resolve_routing(d->experts, &d->top_k));
    MJ_TRY(resolve_grouping(d));
    moejit_matrix matrix = d->weights;
    matrix.k = d->rows ? MJ_MAX_DIMENSION : matrix.k;
    MJ_TRY(mj_matrix_layout(&matrix, &shape->layout));
    shape->fusion = (mj_fusion){0};
    shape->packed = mj_is_packed(matrix.layout);
    MJ_TRY(resolve_types(d));
    MJ_TRY(resolve_operands(shape));
    if ((uint64_t)d->max_tokens * d->top_k > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "max_tokens (%u) times top_k (%u) is over %d",
                       d->max_tokens, d->top_k, MOEJIT_MAX_ROUTES);
    return resolve_sums(shape);
}

void mj_gemm_shape_fuse(mj_gemm_shape *shape, const mj_fusion *fusion)
{
    shape->fusion = *fusion;
    if (fusion->unsorted)
        shape->desc.grouping = MJ_GROUPING_IDS;
    if (fusion->output_recipe)
        shape->output = (mj_operand){MOEJIT_TYPE_E4M3, 16, .recipe = fusion->output_recipe,
                                     .has_blocks = mj_recipes[fusion->output_recipe].type};
}

double mj_gemm_error_bound(const mj_gemm_shape *shape)
{
    const moejit_gemm_desc *d = &shape->desc;
    /* The output is E4M3, where a small error can move a number to the next code. */
    if (shape->fusion.output_recipe)
        return 3e-2;
    const double bound =
        d->fast_accumulation ? 2e-2 : mj_error_bound(d->compute_type, d->output_type);
    return shape->fusion.gating ? 2 * bound : bound;
}
