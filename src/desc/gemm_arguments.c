/* Checking a GEMM's arguments, and turning them into its kernels' parameters. */
#include "desc/gemm.h"

static const mj_names weight_names = {"weights", "weight_stride", "expert_stride", "weight_scales"},
                      input_names = {"input", "input_stride", "input_expert_stride",
                                     "input_scales"},
                      output_names = {"output", "output_stride", "output_expert_stride"};

mj_extents mj_extents_of(const mj_gemm_shape *shape, uint32_t tokens)
{
    const moejit_gemm_desc *d = &shape->desc;
    const mj_grouping *g = &mj_groupings[d->grouping];
    const uint64_t n = d->weights.n, k = g->cuts_k ? tokens : d->weights.k;
    const uint64_t rows = g->cuts_k ? d->rows : g->is_batched ? tokens : mj_rows_of(d, tokens);
    const uint64_t matrices = g->is_batched ? d->experts : 0;
    return (mj_extents){
        .weights = mj_extent_of(&shape->weights, g->cuts_k ? 0 : d->experts, n, k),
        .input = mj_extent_of(&shape->input, matrices,
                              d->input_rows == MOEJIT_ROWS_TOKEN ? tokens : rows, k),
        .output = mj_extent_of(&shape->output,
                               d->scatter_add ? 0
                               : g->cuts_k    ? d->experts
                                              : matrices,
                               rows, mj_outputs(shape)),
        .weight_cut = {d->experts, .k = g->cuts_k},
        .input_cut = {d->experts, g->cuts_rows, g->cuts_k},
    };
}

static moejit_status bind_packed(const mj_gemm_shape *shape, mj_strided *weights)
{
    MJ_TRY(mj_check_pointer(weights->data, "weights", 16));
    if (weights->stride)
        return mj_fail(MOEJIT_ERR_INVALID, "weight_stride is set, but packed weights have no rows");
    return mj_resolve_stride(weights->expert_stride, shape->layout.expert_bytes, 16,
                             "expert_stride", &weights->expert_stride);
}

static moejit_status bind_operands(const mj_gemm_shape *shape, const moejit_gemm_args *a,
                                   mj_gemm_params *p)
{
    const mj_extents e = mj_extents_of(shape, a->tokens);
    MJ_TRY(mj_bind_matrix(&shape->output, &e.output, &output_names, &p->output));
    if (!a->tokens) /* under K_OFFSETS, a K of 0 still writes zeros */
        return MOEJIT_OK;
    MJ_TRY(shape->packed ? bind_packed(shape, &p->weights)
                         : mj_bind_matrix(&shape->weights, &e.weights, &weight_names, &p->weights));
    MJ_TRY(mj_bind_matrix(&shape->input, &e.input, &input_names, &p->input));
    MJ_TRY(mj_bind_scales(&shape->weights, &e.weights, e.weight_cut, &a->weight_scales,
                          weight_names.scales, &p->weight_scales));
    return mj_bind_scales(&shape->input, &e.input, e.input_cut, &a->input_scales,
                          input_names.scales, &p->input_scales);
}

static moejit_status bind_grouping(const moejit_gemm_desc *d, const moejit_gemm_args *a,
                                   mj_gemm_params *p)
{
    const mj_grouping *g = &mj_groupings[d->grouping];
    const bool sorted = d->grouping == MOEJIT_GROUPING_SORTED,
               blocks = d->grouping == MOEJIT_GROUPING_BLOCKS;
    MJ_TRY(mj_check_optional(a->sorted, sorted, "sorted", 16));
    MJ_TRY(
        mj_check_optional(a->offsets, g->reads_offsets, "offsets", mj_type_bytes(d->index_type)));
    MJ_TRY(mj_check_optional(a->counts, g->reads_counts, "counts", mj_type_bytes(d->index_type)));
    MJ_TRY(mj_check_optional(a->routes, g->has_routes && !sorted, "routes", 4));
    MJ_TRY(mj_check_optional(a->block_experts, blocks, "block_experts", 4));
    if (blocks != (a->route_slots != 0))
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "route_slots is %zu; it is the length of a block-padded `routes`, and else 0",
            (size_t)a->route_slots);
    if ((blocks || g->cuts_k) && a->min_rows)
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "min_rows is set, but the grouping \"%s\" doesn't say how many rows an expert has",
            g->name);
    p->block_experts = a->block_experts;
    p->ids = (mj_ids){(const char *)a->routes, 4ul * d->top_k, .count = d->experts};
    p->slots = (int32_t)mj_min(a->route_slots, INT32_MAX);
    if (sorted) {
        const mj_sorted_layout layout = mj_sorted_layout_of(d->experts, (uint64_t)p->rows);
        p->offsets = a->sorted;
        p->routes = (const void *)((const char *)a->sorted + layout.routes_at);
        p->octets = (const void *)((const char *)a->sorted + layout.octets_at);
    }
    return MOEJIT_OK;
}

static moejit_status check_destinations(const moejit_gemm_desc *d, const moejit_gemm_args *a)
{
    const bool by_token = !a->destinations && d->output_rows == MOEJIT_ROWS_ROUTE;
    MJ_TRY(mj_check_optional(a->destinations, d->scatter_add && !by_token, "destinations",
                             mj_type_bytes(d->scatter_add)));
    if (a->destination_rows > (d->scatter_add ? MOEJIT_MAX_ROUTES : 0))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "destination_rows is %zu; it must be 0, or with scatter_add up to %d",
                       (size_t)a->destination_rows, MOEJIT_MAX_ROUTES);
    return MOEJIT_OK;
}

static moejit_status count_rows(const moejit_gemm_desc *d, uint32_t tokens, mj_gemm_params *p)
{
    if (d->max_tokens && tokens > d->max_tokens)
        return mj_fail(MOEJIT_ERR_INVALID, "tokens is %u, over the plan's max_tokens of %u", tokens,
                       d->max_tokens);
    if (d->rows && tokens > MJ_MAX_DIMENSION)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tokens is %u, but K can be up to %d", tokens,
                       MJ_MAX_DIMENSION);
    p->batch_rows = (int32_t)mj_or(d->rows, tokens);
    p->k = (int32_t)tokens;
    return d->rows ? mj_count_routes(d->rows, d->experts, &p->rows)
                   : mj_count_routes(tokens, d->top_k, &p->rows);
}

moejit_status mj_gemm_params_init(const mj_gemm_shape *shape, const moejit_gemm_args *a,
                                  mj_gemm_params *p)
{
    const moejit_gemm_desc *d = &shape->desc;
    *p = (mj_gemm_params){.weights = {(char *)a->weights, a->weight_stride, a->expert_stride},
                          .input = {(char *)a->input, a->input_stride, a->input_expert_stride},
                          .output = {a->output, a->output_stride, a->output_expert_stride},
                          .bias = a->bias,
                          .router_weights = a->router_weights,
                          .offsets = a->offsets,
                          .counts = a->counts,
                          .routes = a->routes,
                          .min_rows = (int32_t)mj_min(a->min_rows, INT32_MAX),
                          .tile_step = 1};
    MJ_TRY(count_rows(d, a->tokens, p));
    if (!p->rows)
        return MOEJIT_OK;

    const uint32_t bias_bytes = mj_type_bytes(d->bias_type);
    MJ_TRY(bind_operands(shape, a, p));
    MJ_TRY(mj_check_optional(a->bias, d->bias_type, "bias", bias_bytes));
    if (d->bias_type)
        MJ_TRY(mj_resolve_stride(a->bias_stride, (uint64_t)d->weights.n * bias_bytes, bias_bytes,
                                 "bias_stride", &p->bias_stride));
    MJ_TRY(mj_check_optional(a->router_weights, d->router_weights, "router_weights", 4));
    MJ_TRY(check_destinations(d, a));
    return bind_grouping(d, a, p);
}
