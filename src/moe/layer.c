/* Running a layer: route, sort, the shared expert, the routed ones, combine. With a latent size,
 * the projections in and out surround the last two, and the shared expert is added after them. */
#include "moe/layer_plan.h"

/* One chunk. A `dry` run checks its arguments and launches nothing. */
typedef struct run {
    const mj_layer_plan *plan;
    moejit_layer_args args;
    mj_queue *queue;
    bool dry;
    bool early; /* whether a kernel has followed the router and the sort, so that both have ended */
    mj_layer_space space;
    mj_ids ids;
    const float *weights;
    const int32_t *routes; /* in sorted order; NULL if they are not sorted */
} run;

/* A GEMM's input. */
typedef struct rows {
    const void *data;
    uint64_t stride;
    const void *scales;
} rows;

static char *at(const run *r, uint64_t offset)
{
    return (char *)r->args.workspace + offset;
}

static const mj_variant *variant_of(const run *r, int mlp)
{
    const mj_variant *variant = r->plan->mlps[mlp].variants;
    while (r->args.tokens > variant->last_tokens)
        variant++;
    return variant;
}

/* Rows in the workspace, of the size that the routed experts take and give. */
static mj_strided routed_rows(const run *r, uint64_t offset)
{
    const mj_layer_shape *s = &r->plan->shape;
    return (mj_strided){at(r, offset), mj_padded_row(mj_mlp_size(s, MJ_ROUTED), s->desc.type)};
}

/* The sum that makes the layer's output. */
static mj_terms output_terms(const run *r)
{
    const mj_layer_shape *s = &r->plan->shape;
    const mj_strided output = {r->args.output, r->args.output_stride};
    return (mj_terms){
        .routed = mj_has_latent(s) ? output : routed_rows(r, r->space.routed),
        .shared = {s->widths[MJ_SHARED] ? at(r, r->space.shared) : NULL,
                   mj_padded_row(s->hidden, s->desc.type)},
        .shared_logits = {(char *)r->args.shared_logits, r->args.shared_logits_stride},
        .output = output};
}

/* The sum over each token's routes, which is the same one unless there is a latent size. */
static mj_terms routed_terms(const run *r)
{
    if (!mj_has_latent(&r->plan->shape))
        return output_terms(r);
    return (mj_terms){.routed = routed_rows(r, r->space.routed),
                      .output = routed_rows(r, r->space.latent_sum)};
}

static moejit_status route_and_sort(run *r)
{
    const mj_layer_plan *plan = r->plan;
    const moejit_layer_desc *d = &plan->shape.desc;
    const moejit_layer_args *a = &r->args;
    const mj_route_params route = {a->logits,
                                   a->logits_stride,
                                   a->correction,
                                   (int32_t *)at(r, r->space.ids),
                                   (float *)at(r, r->space.weights),
                                   a->tokens};
    r->ids = mj_layer_ids(&plan->shape, a, route.ids);
    r->weights = plan->route ? route.weights : a->weights;
    if (plan->route && !r->dry)
        MJ_TRY(mj_route_enqueue(plan->route, route, r->queue));
    if (!plan->sort || variant_of(r, MJ_ROUTED)->unsorted || r->dry)
        return MOEJIT_OK;
    mj_sort_params sort = mj_sort_params_of(r->ids, d->experts, (int32_t)(a->tokens * d->top_k),
                                            at(r, r->space.sorted));
    sort.positions = plan->combine ? (int32_t *)at(r, r->space.positions) : NULL;
    r->routes = sort.routes;
    return mj_sort_enqueue(plan->sort, a->tokens, sort, r->queue);
}

/* Where a linear's quantized input lies. */
static rows quantized_rows(const run *r, int mlp, int linear)
{
    const struct mj_mlp_space *space = &r->space.mlps[mlp];
    const moejit_linear *l = mj_linear_of(&r->plan->shape, mlp, linear);
    const float *given = mj_given_linear(&r->args, mlp, linear)->input_scale;
    return (rows){at(r, space->codes[linear]), mj_padded_row(l->weights.k, l->input_type),
                  given ? (const void *)given : at(r, space->scales[linear])};
}

static moejit_status quantize(run *r, int mlp, int linear, rows *input)
{
    moejit_plan *plan = r->plan->mlps[mlp].quantizers[linear];
    if (!plan)
        return MOEJIT_OK;
    const rows made = quantized_rows(r, mlp, linear);
    const moejit_quantize_args args = {
        sizeof args,        (uint32_t)mj_quantized_rows(r->plan, mlp, linear, r->args.tokens),
        input->data,        input->stride,
        (void *)made.data,  made.stride,
        (void *)made.scales};
    mj_quantize_params params;
    *input = made;
    r->early = true;
    MJ_TRY(mj_quantize_params_init(mj_quantize_shape_of(plan), &args, &params));
    if (mj_sorts_input(r->plan, mlp, linear)) {
        params.routes = r->routes;
        params.top_k = r->plan->shape.desc.top_k;
    }
    return r->dry ? MOEJIT_OK : mj_quantize_enqueue(plan, params, r->queue);
}

static moejit_status multiply(run *r, int mlp, int linear, rows input, rows output)
{
    const mj_variant *variant = variant_of(r, mlp);
    const mj_gemm_shape *shape = mj_gemm_shape_of(variant->linears[linear]);
    const struct mj_mlp_space *space = &r->space.mlps[mlp];
    moejit_gemm_args args = mj_linear_args(&r->args, mlp, linear);
    args.input = input.data;
    args.input_stride = input.stride;
    args.input_scales.data = input.scales;
    args.output = (void *)output.data;
    args.output_stride = output.stride;
    args.router_weights = shape->desc.router_weights ? r->weights : NULL;
    args.sorted = shape->desc.grouping == MOEJIT_GROUPING_SORTED ? at(r, r->space.sorted) : NULL;
    args.routes = variant->unsorted ? (const int32_t *)r->ids.data : NULL;
    args.workspace = at(r, space->gemm);

    mj_gemm_params params;
    MJ_TRY(mj_blame(mj_gemm_params_init(shape, &args, &params), mlp, linear));
    params.ids = r->ids;
    params.links =
        (mj_gemm_links){.early = r->early,
                        .terms = routed_terms(r),
                        .gate = {at(r, space->gate), mj_padded_row(r->plan->shape.widths[mlp],
                                                                   r->plan->shape.desc.type)},
                        .scales = {(char *)output.scales, mj_output_scales_stride(shape)}};
    if (variant->unsorted && r->plan->combine) {
        params.links.counters = (uint32_t *)at(r, r->space.counters);
        params.links.counter_count =
            r->args.tokens * (uint32_t)mj_ceil_div(mj_mlp_size(&r->plan->shape, mlp), MJ_STRIP);
    }
    r->early = true;
    return r->dry ? MOEJIT_OK
                  : mj_blame(mj_gemm_enqueue(variant->linears[linear], &args, &params, r->queue),
                             mlp, linear);
}

static moejit_status run_mlp(run *r, int mlp, rows input, mj_strided output)
{
    const mj_layer_shape *s = &r->plan->shape;
    const struct mj_mlp_space *space = &r->space.mlps[mlp];
    const uint64_t stride = mj_padded_row(s->widths[mlp], s->desc.type);
    const bool fused = variant_of(r, mlp)->quantizes;
    rows hidden = fused ? quantized_rows(r, mlp, MJ_DOWN) : (rows){at(r, space->hidden), stride};
    MJ_TRY(quantize(r, mlp, MJ_UP, &input));
    if (mj_has_linear(s, mlp, MJ_GATE))
        MJ_TRY(multiply(r, mlp, MJ_GATE, input, (rows){at(r, space->gate), stride}));
    MJ_TRY(multiply(r, mlp, MJ_UP, input, hidden));
    if (!fused)
        MJ_TRY(quantize(r, mlp, MJ_DOWN, &hidden));
    return multiply(r, mlp, MJ_DOWN, hidden, (rows){output.data, output.stride});
}

static moejit_status run_routed(run *r, rows input)
{
    const mj_layer_plan *plan = r->plan;
    const mj_terms terms = routed_terms(r);
    MJ_TRY(run_mlp(r, MJ_ROUTED, input, plan->combine ? terms.routed : terms.output));
    if (!plan->combine || variant_of(r, MJ_ROUTED)->unsorted || r->dry)
        return MOEJIT_OK;
    return mj_combine_enqueue(
        plan->combine,
        (mj_combine_params){(int32_t *)at(r, r->space.positions), terms, r->args.tokens}, r->queue);
}

static moejit_status project(run *r, int linear, rows input, mj_strided output)
{
    MJ_TRY(quantize(r, MJ_LATENT, linear, &input));
    return multiply(r, MJ_LATENT, linear, input, (rows){output.data, output.stride});
}

/* latent.out writes the layer's output, to which the shared expert's is then added in place. */
static moejit_status run_in_latent_size(run *r, rows input)
{
    const mj_layer_plan *plan = r->plan;
    const mj_terms terms = output_terms(r);
    const mj_strided projected = routed_rows(r, r->space.latent_input),
                     sum = routed_rows(r, r->space.latent_sum);
    MJ_TRY(project(r, MJ_UP, input, projected));
    MJ_TRY(run_routed(r, (rows){projected.data, projected.stride}));
    if (plan->norm && !r->dry)
        MJ_TRY(mj_norm_enqueue(plan->norm,
                               (mj_norm_params){sum, r->args.latent.norm_weight, r->args.tokens},
                               r->queue));
    MJ_TRY(project(r, MJ_DOWN, (rows){sum.data, sum.stride}, terms.output));
    if (!plan->add_shared || r->dry)
        return MOEJIT_OK;
    return mj_combine_enqueue(plan->add_shared, (mj_combine_params){NULL, terms, r->args.tokens},
                              r->queue);
}

static moejit_status run_chunk(run r)
{
    const rows input = {r.args.input, r.args.input_stride};
    const mj_strided shared = output_terms(&r).shared;
    MJ_TRY(route_and_sort(&r));
    if (shared.data)
        MJ_TRY(run_mlp(&r, MJ_SHARED, input, shared));
    return mj_has_latent(&r.plan->shape) ? run_in_latent_size(&r, input) : run_routed(&r, input);
}

static const void *skip(const void *pointer, uint64_t bytes)
{
    return pointer ? (const char *)pointer + bytes : NULL;
}

static void skip_tokens(const moejit_layer_desc *d, moejit_layer_args *a, uint64_t tokens)
{
    a->input = skip(a->input, tokens * a->input_stride);
    a->output = (void *)skip(a->output, tokens * (d->unreduced ? d->top_k : 1) * a->output_stride);
    a->ids = skip(a->ids, tokens * a->ids_stride);
    a->weights = skip(a->weights, tokens * d->top_k * 4);
    a->logits = skip(a->logits, tokens * a->logits_stride);
    a->shared_logits = skip(a->shared_logits, tokens * a->shared_logits_stride);
}

moejit_status moejit_layer(moejit_plan *plan, const moejit_layer_args *args)
{
    MJ_TRY(mj_plan_expect(plan, &mj_layer_op));
    run r = {(const mj_layer_plan *)plan, .dry = true};
    const moejit_layer_desc *d = &r.plan->shape.desc;
    MJ_TRY(mj_layer_args_init(&r.plan->shape, &r.args, args));
    if (!r.args.tokens)
        return MOEJIT_OK;
    if (d->capacity && r.args.tokens > plan->chunk_tokens)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tokens (%u) times experts (%u) is over %d",
                       r.args.tokens, d->experts, MOEJIT_MAX_ROUTES);
    uint32_t left = r.args.tokens;
    r.args.tokens = (uint32_t)mj_min(left, plan->chunk_tokens);
    r.space = mj_layer_space_of(r.plan, r.args.tokens);
    MJ_TRY(mj_check_workspace(r.args.workspace, r.args.workspace_bytes, r.space.bytes, left));
    MJ_TRY(run_chunk(r));

    mj_queue queue = mj_queue_of(&plan->context->jit, r.args.stream);
    queue.uses_pdl = queue.supports_pdl && d->dependent_launch;
    queue.most_ctas = d->max_multiprocessors;
    r.queue = &queue;
    r.dry = false;
    while (left) {
        r.args.tokens = mj_next_chunk(plan, left);
        MJ_TRY(run_chunk(r));
        left -= r.args.tokens;
        if (left)
            skip_tokens(d, &r.args, r.args.tokens);
    }
    return MOEJIT_OK;
}
