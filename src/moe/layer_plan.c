/* Making a layer's plan: which parts it has, and for which token counts. */
#include "moe/layer_plan.h"

#include "gemm/path.h"

enum {
    MOST_CHUNK_TOKENS = 32768,
    MOST_UNSORTED_ROUTES = 64,
    FUSED_FROM_ROWS = 32, /* per expert. Below it, tiles that span a block of scales are too few. */
    SORTED_FROM_FEATURES = 1536, /* for each copy of a token beyond the first */
};

static uint64_t place(uint64_t *size, uint64_t bytes)
{
    const uint64_t at = *size;
    *size += mj_round_up(bytes, 256);
    return at;
}

static uint64_t lay_out_mlp(const mj_layer_plan *plan, int mlp, uint32_t tokens, uint64_t size,
                            struct mj_mlp_space *space)
{
    const mj_layer_shape *s = &plan->shape;
    const mj_mlp_plan *m = &plan->mlps[mlp];
    for (int linear = MJ_UP; linear <= MJ_DOWN; linear++) {
        if (!m->quantizers[linear])
            continue;
        const mj_quantize_shape *q = mj_quantize_shape_of(m->quantizers[linear]);
        const mj_extent extent =
            mj_extent_of(&q->output, 0, mj_quantized_rows(plan, mlp, linear, tokens), q->desc.k);
        space->codes[linear] = place(&size, extent.rows * mj_padded_row(q->desc.k, q->output.type));
        space->scales[linear] = place(&size, mj_scales_bytes(&q->output, &extent, (mj_cut){0}));
    }
    const uint64_t hidden = mlp == MJ_LATENT ? 0
                                             : mj_linear_rows(s, mlp, MJ_DOWN, tokens) *
                                                   mj_padded_row(s->widths[mlp], s->desc.type);
    space->gate = place(&size, mj_has_linear(s, mlp, MJ_GATE) ? hidden : 0);
    space->hidden = place(&size, hidden);
    for (int linear = 0; linear < MJ_LINEARS; linear++) /* the variants need the same */
        space->gemm_bytes = mj_max(
            space->gemm_bytes, moejit_plan_workspace_bytes(m->variants[0].linears[linear], tokens));
    space->gemm = place(&size, space->gemm_bytes);
    return size;
}

mj_layer_space mj_layer_space_of(const mj_layer_plan *plan, uint32_t tokens)
{
    const mj_layer_shape *s = &plan->shape;
    const moejit_layer_desc *d = &s->desc;
    const uint32_t routed_size = mj_mlp_size(s, MJ_ROUTED);
    const uint64_t routes = (uint64_t)tokens * d->top_k, row = mj_padded_row(s->hidden, d->type),
                   routed_row = mj_padded_row(routed_size, d->type);
    mj_layer_space space = {0};
    uint64_t size = 0;
    space.ids = place(&size, plan->route ? 4 * routes : 0);
    space.weights = place(&size, plan->route ? 4 * routes : 0);
    space.sorted = place(&size, plan->sort ? mj_sorted_layout_of(d->experts, routes).bytes : 0);
    space.positions = place(&size, plan->combine ? 4 * routes : 0);
    space.counters = place(&size, plan->combine ? 4 * mj_min(tokens, MOST_UNSORTED_ROUTES) *
                                                      mj_ceil_div(routed_size, MJ_STRIP)
                                                : 0);
    space.routed = place(&size, plan->combine ? routes * routed_row : 0);
    space.shared = place(&size, s->widths[MJ_SHARED] ? tokens * row : 0);
    space.latent_input = place(&size, mj_has_latent(s) ? tokens * routed_row : 0);
    space.latent_sum = place(&size, mj_has_latent(s) ? tokens * routed_row : 0);
    for (int mlp = 0; mlp < MJ_MLPS_AND_LATENT; mlp++)
        if (s->widths[mlp])
            space.bytes =
                mj_max(space.bytes, lay_out_mlp(plan, mlp, tokens, size, &space.mlps[mlp]));
    return space;
}

static uint64_t workspace_bytes(const moejit_plan *plan, uint32_t tokens)
{
    return tokens ? mj_layer_space_of((const mj_layer_plan *)plan,
                                      (uint32_t)mj_min(tokens, plan->chunk_tokens))
                        .bytes
                  : 0;
}

const mj_op mj_layer_op = {.name = "layer", .workspace_bytes = workspace_bytes};

static mj_fusion fusion_of(const mj_layer_shape *s, int mlp, int linear, const mj_variant *variant)
{
    static const mj_gating gatings[] = {[MOEJIT_GATING_CONCATENATED] = MJ_GATE_HALVES,
                                        [MOEJIT_GATING_INTERLEAVED] = MJ_GATE_PAIRS,
                                        [MOEJIT_GATING_SEPARATE] = MJ_GATE_APART,
                                        [MOEJIT_GATING_NONE] = MJ_NO_GATE};
    const moejit_layer_desc *d = &s->desc;
    const bool for_caller = linear == MJ_DOWN && d->unreduced;
    mj_fusion f = {.layer_type = d->type,
                   .weight_first = d->weights_input && mj_is_routed(s, mlp) && linear != MJ_DOWN,
                   .unsorted = variant->unsorted,
                   .skips_unrouted = !for_caller,
                   .fuses_combine = variant->unsorted && linear == MJ_DOWN && !for_caller,
                   .invariant = d->batch_invariant,
                   .most_ctas = d->max_multiprocessors};
    f.logits_type = f.fuses_combine ? d->router.logits_type : MOEJIT_TYPE_NONE;
    if (linear == MJ_UP && mlp != MJ_LATENT) {
        const moejit_mlp *m = mj_mlp_of(s, mlp);
        f.gating = m->up.weights.interleaved ? MJ_GATE_PAIRS : gatings[m->gating];
        f.bias_in_halves = m->up.weights.interleaved && m->up.bias_type;
        f.output_recipe = variant->quantizes ? m->down.input_recipe : MOEJIT_RECIPE_NONE;
        f.activation = s->activations[mlp];
    }
    return f;
}

/* Rows in sorted order come and go by tensor copies, so the steps before and after reorder them. */
static moejit_gemm_desc desc_of(const mj_layer_plan *plan, int mlp, int linear)
{
    moejit_gemm_desc desc = mj_linear_desc(&plan->shape, mlp, linear);
    if (mj_sorts_input(plan, mlp, linear))
        desc.input_rows = MOEJIT_ROWS_POSITION;
    if (!plan->shape.desc.unreduced)
        desc.output_rows = MOEJIT_ROWS_POSITION;
    return desc;
}

/* Gathering slows a GEMM whose weights pass through shared memory by about a tenth. That outweighs
 * quantizing a token once for each of its routes if the GEMM is wide, and the routes are its own.
 */
static bool should_sort_input(const mj_layer_shape *s)
{
    const moejit_layer_desc *d = &s->desc;
    const moejit_linear *up = &d->routed.up;
    return mj_is_routed(s, MJ_ROUTED) && up->input_type && !mj_is_packed(up->weights.layout) &&
           !d->global_experts && up->weights.n >= (uint64_t)SORTED_FROM_FEATURES * (d->top_k - 1);
}

/* Adds a variant for the token counts from the last one's up to its own, if there are any. */
static moejit_status add_variant(mj_layer_plan *plan, int mlp, mj_variant variant)
{
    mj_mlp_plan *m = &plan->mlps[mlp];
    const uint32_t before = m->variant_count ? m->variants[m->variant_count - 1].last_tokens : 0,
                   parts = plan->base.part_count;
    if (variant.last_tokens <= before)
        return MOEJIT_OK;
    for (int linear = 0; linear < MJ_LINEARS; linear++) {
        if (!mj_has_linear(&plan->shape, mlp, linear))
            continue;
        const moejit_gemm_desc desc = desc_of(plan, mlp, linear);
        const mj_fusion fusion = fusion_of(&plan->shape, mlp, linear, &variant);
        const moejit_status status =
            mj_gemm_plan_fused(plan->base.context, &desc, &fusion, &variant.linears[linear]);
        if (status != MOEJIT_OK) {
            mj_plan_drop_parts(&plan->base, parts);
            return mj_blame(status, mlp, linear);
        }
        mj_plan_add_part(&plan->base, mj_linear_name(mlp, linear), variant.linears[linear],
                         before + 1, variant.last_tokens);
    }
    m->variants[m->variant_count++] = variant;
    return MOEJIT_OK;
}

/* Up to so many tokens, few routes share an expert, so sorting them would save little. */
static uint32_t unsorted_tokens(const mj_layer_shape *s, int mlp)
{
    const moejit_layer_desc *d = &s->desc;
    if (!mj_is_routed(s, mlp) || d->batch_invariant || d->max_multiprocessors ||
        d->top_k > MOST_UNSORTED_ROUTES)
        return 0;
    return mj_power_of_two_in(
        mj_min(mj_or(d->global_experts, d->experts) / 4, MOST_UNSORTED_ROUTES) / d->top_k);
}

/* The first and the last variant are given up if an explicit config can't run them. */
static moejit_status add_variants(mj_layer_plan *plan, int mlp)
{
    if (mlp == MJ_LATENT) /* its down does not take its up's rows, so there is nothing to fuse */
        return add_variant(plan, mlp, (mj_variant){UINT32_MAX});
    const mj_layer_shape *s = &plan->shape;
    const moejit_linear *down = mj_linear_of(s, mlp, MJ_DOWN);
    const bool is_e4m3 = down->input_type == MOEJIT_TYPE_E4M3,
               given = is_e4m3 && down->input_recipe == MOEJIT_RECIPE_TENSOR;
    const uint64_t tokens_a_row =
        mj_is_routed(s, mlp) ? mj_ceil_div(s->desc.experts, s->desc.top_k) : 1;
    mj_mlp_plan *m = &plan->mlps[mlp];
    moejit_status status =
        add_variant(plan, mlp, (mj_variant){unsorted_tokens(s, mlp), true, given});
    MJ_TRY(status == MOEJIT_ERR_UNSUPPORTED ? MOEJIT_OK : status);
    if (!is_e4m3 || !mj_recipes[down->input_recipe].type || s->desc.batch_invariant)
        return add_variant(plan, mlp, (mj_variant){UINT32_MAX, .quantizes = given});

    MJ_TRY(
        add_variant(plan, mlp, (mj_variant){mj_power_of_two_in(FUSED_FROM_ROWS * tokens_a_row)}));
    const uint32_t before = m->variant_count;
    status = add_variant(plan, mlp, (mj_variant){UINT32_MAX, .quantizes = true});
    return status == MOEJIT_ERR_UNSUPPORTED && m->variant_count == before
               ? add_variant(plan, mlp, (mj_variant){UINT32_MAX})
               : status;
}

static moejit_status add_quantizer(mj_layer_plan *plan, int mlp, int linear)
{
    static const char *const names[MJ_MLPS_AND_LATENT][MJ_LINEARS] = {
        {NULL, "routed.up's input", "routed.down's input"},
        {NULL, "shared.up's input", "shared.down's input"},
        {NULL, "latent.in's input", "latent.out's input"}};
    mj_mlp_plan *m = &plan->mlps[mlp];
    const moejit_quantize_desc desc = mj_linear_quantizer(&plan->shape, mlp, linear);
    uint32_t last = 0;
    if (!desc.output_type)
        return MOEJIT_OK;
    for (const mj_variant *v = m->variants; v < m->variants + m->variant_count; v++)
        last = linear == MJ_UP || !v->quantizes ? v->last_tokens : last;
    MJ_TRY(mj_plan_quantize(plan->base.context, &desc, &m->quantizers[linear]));
    mj_plan_add_part(&plan->base, names[mlp][linear], m->quantizers[linear], 1, last);
    return MOEJIT_OK;
}

static moejit_status add_parts(mj_layer_plan *plan)
{
    const moejit_layer_desc *d = &plan->shape.desc;
    moejit_context *context = plan->base.context;
    plan->sorts_input = should_sort_input(&plan->shape);
    if (d->router.scoring) {
        MJ_TRY(mj_plan_route(context, &plan->shape.route, &plan->route));
        mj_plan_add_part(&plan->base, "route", plan->route, 1, UINT32_MAX);
    }
    for (int mlp = 0; mlp < MJ_MLPS_AND_LATENT; mlp++) {
        if (!plan->shape.widths[mlp])
            continue;
        MJ_TRY(add_variants(plan, mlp));
        MJ_TRY(add_quantizer(plan, mlp, MJ_UP));
        MJ_TRY(add_quantizer(plan, mlp, MJ_DOWN));
    }
    const mj_variant *first = plan->mlps[MJ_ROUTED].variants;
    const uint32_t sorted_from = first->unsorted ? first->last_tokens + 1 : 1;
    if (!d->capacity) {
        MJ_TRY(mj_plan_sort(context,
                            &(moejit_sort_desc){sizeof(moejit_sort_desc), d->experts, d->top_k},
                            &plan->sort));
        mj_plan_add_part(&plan->base, "sort", plan->sort, sorted_from, UINT32_MAX);
    }
    if (!d->capacity && !d->unreduced) {
        MJ_TRY(mj_combine_plan(context, d, &plan->combine));
        mj_plan_add_part(&plan->base, "combine", plan->combine, sorted_from, UINT32_MAX);
    }
    if (mj_has_norm(&plan->shape)) {
        MJ_TRY(mj_norm_plan(context, &plan->shape, &plan->norm));
        mj_plan_add_part(&plan->base, "latent.norm", plan->norm, 1, UINT32_MAX);
    }
    if (mj_has_latent(&plan->shape) && plan->shape.widths[MJ_SHARED]) {
        MJ_TRY(mj_add_shared_plan(context, &plan->shape, &plan->add_shared));
        mj_plan_add_part(&plan->base, "add shared", plan->add_shared, 1, UINT32_MAX);
    }
    return MOEJIT_OK;
}

/* The host's counts are of whole batches, so capacity has no chunks. */
static moejit_status choose_chunk(mj_layer_plan *plan)
{
    const moejit_layer_desc *d = &plan->shape.desc;
    const uint64_t cap = mj_or(d->max_workspace_bytes, UINT64_MAX);
    const uint32_t longest = d->capacity ? MOEJIT_MAX_ROUTES / d->experts : MOST_CHUNK_TOKENS;
    uint32_t most = (uint32_t)mj_min(mj_or(d->max_tokens, longest), longest),
             fits = d->capacity ? most : 1;
    const uint64_t least = mj_layer_space_of(plan, fits).bytes;
    if (least > cap)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "max_workspace_bytes is %zu, but %s needs %zu",
                       (size_t)cap, d->capacity ? "a capacity of max_tokens" : "one token",
                       (size_t)least);
    while (fits < most) {
        const uint32_t middle = most - (most - fits) / 2;
        if (mj_layer_space_of(plan, middle).bytes <= cap)
            fits = middle;
        else
            most = middle - 1;
    }
    plan->base.chunk_tokens = fits;
    return MOEJIT_OK;
}

moejit_status mj_plan_layer(moejit_context *context, const moejit_layer_desc *desc,
                            moejit_plan **plan)
{
    MJ_TRY(mj_plan_create(context, &mj_layer_op, sizeof(mj_layer_plan), plan));
    mj_layer_plan *made = (mj_layer_plan *)*plan;
    moejit_status status = mj_layer_shape_init(&made->shape, desc);
    if (status == MOEJIT_OK)
        status = add_parts(made);
    if (status == MOEJIT_OK)
        status = choose_chunk(made);
    if (status != MOEJIT_OK) {
        moejit_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}
