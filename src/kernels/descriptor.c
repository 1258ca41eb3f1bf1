#include "kernels/descriptor.h"

#include "kernels/sorted.h"

enum { MAX_BLOCK_ROWS = 256 };

static moejit_status resolve_routing(uint32_t experts, uint32_t *top_k)
{
    *top_k = (uint32_t)mj_or(*top_k, 1);
    if (!experts || experts > MOEJIT_MAX_EXPERTS)
        return mj_fail(experts ? MOEJIT_ERR_UNSUPPORTED : MOEJIT_ERR_INVALID,
                       "experts is %u; it must be 1 to %d", experts, MOEJIT_MAX_EXPERTS);
    if (*top_k > MOEJIT_MAX_EXPERTS)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "top_k is %u; it must be 1 to %d", *top_k,
                       MOEJIT_MAX_EXPERTS);
    return MOEJIT_OK;
}

static moejit_status resolve_float(uint32_t *type, uint32_t fallback, const char *name)
{
    *type = (uint32_t)mj_or(*type, fallback);
    if (*type && !mj_is_wide_float(*type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s is %s (%u); it must be bf16, f16 or f32", name,
                       moejit_type_name(*type), *type);
    return MOEJIT_OK;
}

static moejit_status resolve_alignment(uint32_t *alignment, uint32_t type, uint64_t columns,
                                       const char *name)
{
    const uint32_t size = mj_type_bytes(type);
    *alignment = (uint32_t)mj_or(*alignment, mj_alignment_of(columns * size, 16));
    if (*alignment < size || *alignment != mj_alignment_of(*alignment, 16))
        return mj_fail(MOEJIT_ERR_INVALID, "%s is %u; it must be a power of two from %u to 16",
                       name, *alignment, size);
    return MOEJIT_OK;
}

const mj_grouping mj_groupings[MJ_GROUPINGS] = {
    [MOEJIT_GROUPING_SORTED] = {"sorted", .has_routes = true},
    [MOEJIT_GROUPING_OFFSETS] = {"offsets", .reads_offsets = true},
    [MOEJIT_GROUPING_LISTS] = {"lists", .has_routes = true, .reads_offsets = true,
                               .reads_counts = true},
    [MOEJIT_GROUPING_SIZES] = {"sizes", .reads_counts = true},
    [MOEJIT_GROUPING_BATCHED] = {"batched", .is_batched = true},
    [MOEJIT_GROUPING_CAPACITY] = {"capacity", .is_batched = true, .reads_counts = true},
    [MOEJIT_GROUPING_BLOCKS] = {"blocks", .has_routes = true, .reads_counts = true},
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
    /* That is as many rows as if every token chose every expert, so nothing else needs to know. */
    d->top_k = g->is_batched ? d->experts : d->top_k;
    return resolve_row_orders(d, g);
}

uint64_t mj_most_positions(const moejit_gemm_desc *d, uint64_t rows)
{
    /* One more group than experts, for routes that belong to none. */
    return d->block_rows ? mj_most_tiles(rows, d->experts + 1ul, d->block_rows) * d->block_rows
                         : rows;
}

moejit_status mj_gemm_shape_init(mj_gemm_shape *shape, const moejit_gemm_desc *desc)
{
    moejit_gemm_desc *d = &shape->desc;
    MJ_TRY(mj_read_struct(d, sizeof *d, desc, "moejit_gemm_desc"));
    MJ_TRY(resolve_routing(d->experts, &d->top_k));
    MJ_TRY(mj_matrix_layout(&d->weights, &shape->layout));
    MJ_TRY(resolve_float(&d->input_type, MOEJIT_TYPE_BF16, "input_type"));
    MJ_TRY(resolve_float(&d->output_type, d->input_type, "output_type"));
    MJ_TRY(resolve_float(&d->bias_type, MOEJIT_TYPE_NONE, "bias_type"));
    MJ_TRY(resolve_grouping(d));
    if (d->router_weights > 1)
        return mj_fail(MOEJIT_ERR_INVALID, "router_weights is %u; it must be 0 or 1",
                       d->router_weights);
    if ((uint64_t)d->max_tokens * d->top_k > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "max_tokens (%u) times top_k (%u) is over %d",
                       d->max_tokens, d->top_k, MOEJIT_MAX_ROUTES);

    MJ_TRY(resolve_alignment(&d->input_alignment, d->input_type, d->weights.k, "input_alignment"));
    MJ_TRY(
        resolve_alignment(&d->output_alignment, d->output_type, d->weights.n, "output_alignment"));
    if (d->weights.layout == MOEJIT_LAYOUT_ROW_MAJOR)
        return resolve_alignment(&d->weight_alignment, d->weights.format.element, d->weights.k,
                                 "weight_alignment");
    if (mj_or(d->weight_alignment, 16) != 16)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "weight_alignment is %u, but packed weights need 16",
                       d->weight_alignment);
    d->weight_alignment = 16;
    return MOEJIT_OK;
}

moejit_status mj_check_pointer(const void *pointer, const char *name, uint32_t alignment)
{
    if (!pointer)
        return mj_fail(MOEJIT_ERR_INVALID, "`%s` is NULL", name);
    if ((uintptr_t)pointer & (alignment - 1))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "`%s` (%p) is misaligned: it must be aligned to %u bytes", name, pointer,
                       alignment);
    return MOEJIT_OK;
}

/* A pointer that the descriptor doesn't ask for is refused, not ignored. */
static moejit_status check_optional(const void *pointer, bool wanted, const char *name,
                                    uint32_t alignment)
{
    if (pointer && !wanted)
        return mj_fail(MOEJIT_ERR_INVALID, "`%s` is set, but the descriptor has no use for it",
                       name);
    return wanted ? mj_check_pointer(pointer, name, alignment) : MOEJIT_OK;
}

static moejit_status resolve_stride(uint64_t given, uint64_t dense, uint32_t alignment,
                                    const char *name, uint64_t *stride)
{
    *stride = mj_or(given, dense);
    if (*stride < dense || *stride & (alignment - 1) || *stride >> 48)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "%s is %zu bytes; it must be a multiple of %u, at least %zu and under 2^48",
                       name, (size_t)*stride, alignment, (size_t)dense);
    return MOEJIT_OK;
}

static moejit_status count_rows(uint32_t tokens, uint32_t top_k, int32_t *rows)
{
    if ((uint64_t)tokens * top_k > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tokens (%u) times top_k (%u) is over %d", tokens,
                       top_k, MOEJIT_MAX_ROUTES);
    *rows = (int32_t)(tokens * top_k);
    return MOEJIT_OK;
}

static moejit_status bind_weights(const mj_gemm_shape *shape, const moejit_gemm_args *a,
                                  mj_gemm_params *p)
{
    const moejit_gemm_desc *d = &shape->desc;
    MJ_TRY(mj_check_pointer(a->weights, "weights", d->weight_alignment));
    if (d->weights.layout != MOEJIT_LAYOUT_ROW_MAJOR) {
        if (a->weight_row_stride)
            return mj_fail(MOEJIT_ERR_INVALID,
                           "weight_row_stride is set, but packed weights have no rows");
        return resolve_stride(a->expert_stride, shape->layout.expert_bytes, 16, "expert_stride",
                              &p->expert_stride);
    }
    const uint64_t row_bytes = 2ul * d->weights.k;
    MJ_TRY(resolve_stride(a->weight_row_stride, row_bytes, d->weight_alignment, "weight_row_stride",
                          &p->weight_row_stride));
    /* Experts may interleave with rows, as in a transposed [n, experts, k]. */
    return resolve_stride(mj_or(a->expert_stride, d->weights.n * p->weight_row_stride), row_bytes,
                          d->weight_alignment, "expert_stride", &p->expert_stride);
}

static moejit_status bind_grouping(const moejit_gemm_desc *d, const moejit_gemm_args *a,
                                   mj_gemm_params *p)
{
    const mj_grouping *g = &mj_groupings[d->grouping];
    const bool sorted = d->grouping == MOEJIT_GROUPING_SORTED,
               blocks = d->grouping == MOEJIT_GROUPING_BLOCKS;
    MJ_TRY(check_optional(a->sorted, sorted, "sorted", 16));
    MJ_TRY(check_optional(a->offsets, g->reads_offsets, "offsets", mj_type_bytes(d->index_type)));
    MJ_TRY(check_optional(a->counts, g->reads_counts, "counts", mj_type_bytes(d->index_type)));
    MJ_TRY(check_optional(a->routes, g->has_routes && !sorted, "routes", 4));
    MJ_TRY(check_optional(a->block_experts, blocks, "block_experts", 4));
    if (blocks != (a->route_slots != 0))
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "route_slots is %zu; it is the length of a block-padded `routes`, and else 0",
            (size_t)a->route_slots);
    if (blocks && a->min_rows)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "min_rows is set, but blocks don't say how many rows an expert has");
    p->block_experts = a->block_experts;
    p->slots = (int32_t)mj_min(a->route_slots, mj_most_positions(d, (uint64_t)p->rows));
    if (sorted) {
        const mj_sorted_layout layout = mj_sorted_layout_of(d->experts, (uint64_t)p->rows);
        p->offsets = a->sorted;
        p->routes = (const void *)((const char *)a->sorted + layout.routes_at);
        p->octets = (const void *)((const char *)a->sorted + layout.octets_at);
    }
    return MOEJIT_OK;
}

moejit_status mj_gemm_params_init(const mj_gemm_shape *shape, const moejit_gemm_args *a,
                                  mj_gemm_params *p)
{
    const moejit_gemm_desc *d = &shape->desc;
    *p = (mj_gemm_params){.weights = a->weights,
                          .input = a->input,
                          .bias = a->bias,
                          .output = a->output,
                          .router_weights = a->router_weights,
                          .offsets = a->offsets,
                          .counts = a->counts,
                          .routes = a->routes,
                          .min_rows = (int32_t)mj_min(a->min_rows, INT32_MAX),
                          .tile_step = 1};
    if (d->max_tokens && a->tokens > d->max_tokens)
        return mj_fail(MOEJIT_ERR_INVALID, "tokens is %u, over the plan's max_tokens of %u",
                       a->tokens, d->max_tokens);
    MJ_TRY(count_rows(a->tokens, d->top_k, &p->rows));
    if (!p->rows)
        return MOEJIT_OK;

    const uint64_t n = d->weights.n, k = d->weights.k;
    const uint32_t bias_bytes = mj_type_bytes(d->bias_type);
    MJ_TRY(bind_weights(shape, a, p));
    MJ_TRY(mj_check_pointer(a->input, "input", d->input_alignment));
    MJ_TRY(resolve_stride(a->input_stride, k * mj_type_bytes(d->input_type), d->input_alignment,
                          "input_stride", &p->input_stride));
    MJ_TRY(mj_check_pointer(a->output, "output", d->output_alignment));
    MJ_TRY(resolve_stride(a->output_stride, n * mj_type_bytes(d->output_type), d->output_alignment,
                          "output_stride", &p->output_stride));
    MJ_TRY(check_optional(a->bias, d->bias_type, "bias", bias_bytes));
    if (d->bias_type)
        MJ_TRY(resolve_stride(a->bias_stride, n * bias_bytes, bias_bytes, "bias_stride",
                              &p->bias_stride));
    MJ_TRY(check_optional(a->router_weights, d->router_weights, "router_weights", 4));
    return bind_grouping(d, a, p);
}

moejit_status mj_sort_desc_init(moejit_sort_desc *resolved, const moejit_sort_desc *desc)
{
    MJ_TRY(mj_read_struct(resolved, sizeof *resolved, desc, "moejit_sort_desc"));
    const uint32_t type = resolved->id_type = (uint32_t)mj_or(resolved->id_type, MOEJIT_TYPE_I32);
    if (type != MOEJIT_TYPE_I32 && type != MOEJIT_TYPE_U32 && type != MOEJIT_TYPE_I64)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "id_type is %s (%u); it must be i32, u32 or i64",
                       moejit_type_name(type), type);
    return resolve_routing(resolved->experts, &resolved->top_k);
}

moejit_status mj_sort_params_init(const moejit_sort_desc *d, const moejit_sort_args *a,
                                  mj_sort_params *p)
{
    *p = (mj_sort_params){.ids = a->ids};
    MJ_TRY(count_rows(a->tokens, d->top_k, &p->rows));
    if (!p->rows)
        return MOEJIT_OK;

    const uint32_t id_bytes = mj_type_bytes(d->id_type);
    const mj_sorted_layout layout = mj_sorted_layout_of(d->experts, (uint64_t)p->rows);
    MJ_TRY(mj_check_pointer(a->ids, "ids", id_bytes));
    MJ_TRY(resolve_stride(a->ids_stride, (uint64_t)d->top_k * id_bytes, id_bytes, "ids_stride",
                          &p->ids_stride));
    MJ_TRY(mj_check_pointer(a->sorted, "sorted", 16));
    if (a->sorted_bytes < layout.bytes)
        return mj_fail(MOEJIT_ERR_INVALID, "sorted_bytes is %zu, but %u tokens need %zu",
                       (size_t)a->sorted_bytes, a->tokens, (size_t)layout.bytes);
    p->starts = a->sorted;
    p->routes = (void *)((char *)a->sorted + layout.routes_at);
    p->octets = (void *)((char *)a->sorted + layout.octets_at);
    p->block_counts = (void *)((char *)a->sorted + layout.block_counts_at);
    p->octet_count = (int32_t)layout.octets;
    return MOEJIT_OK;
}
