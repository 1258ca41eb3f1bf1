/* A layer's linears and the quantizers of their inputs, as launches, and the variants in which an
 * MLP runs them. */
#include "moe/layer_plan.h"

#include "gemm/path.h"

#include <stddef.h>
#include <string.h>

/* The features that up must have, for each copy of a token beyond the first, to repay the copies
 * that sorts_input() asks for. */
enum { SORTED_FROM_FEATURES = 1536 };

/* How much of a large GPU's L2 a layer's terms can keep while the weights stream past. */
enum { RESIDENT_TERM_BYTES = 36 << 20 };

/* Whether the quantizer writes a row for each route, in sorted order, so that the linear gathers
 * nothing. Gathering slows a GEMM with weights in place by about a tenth, which in a wide GEMM
 * costs more than writing a token top_k times. Under expert parallelism it doesn't pay, as most
 * routes belong to other ranks. */
static bool sorts_input(const mj_layer_shape *s, int mlp, int linear)
{
    const moejit_layer_desc *d = &s->desc;
    const moejit_linear *up = &d->routed.up;
    return mj_is_routed(s, mlp) && linear != MJ_DOWN && up->input_type &&
           !mj_is_packed(up->weights.layout) && !d->global_experts &&
           up->weights.n >= (uint64_t)SORTED_FROM_FEATURES * (d->top_k - 1);
}

static bool can_quantize_on_load(const mj_layer_shape *s, int mlp, int linear)
{
    const moejit_gemm_desc desc = mj_linear_desc(s, mlp, linear);
    const moejit_quantize_desc quantizer = mj_linear_quantizer(s, mlp, linear);
    mj_gemm_shape shape;
    return mj_gemm_shape_init(&shape, &desc) == MOEJIT_OK && shape.input.has_blocks &&
           !mj_gemm_path_of(&shape, MJ_LOOP_MMA).prepares_input &&
           quantizer.input_alignment == 16 && quantizer.input_type == s->desc.compute_type;
}

/* Whether the linear quantizes its own input, which saves the launch of a quantizer. Every CTA then
 * quantizes its rows anew, so that pays only where a tile has one row. The gate and up share a
 * quantizer, and so both do without it or neither. */
static bool quantizes_on_load(const mj_layer_shape *s, int mlp, int linear,
                              const mj_variant *variant)
{
    if (!variant->unsorted)
        return false;
    if (linear == MJ_DOWN)
        return can_quantize_on_load(s, mlp, MJ_DOWN);
    return can_quantize_on_load(s, mlp, MJ_UP) &&
           (!mj_has_linear(s, mlp, MJ_GATE) || can_quantize_on_load(s, mlp, MJ_GATE));
}

static bool are_alike(const moejit_linear *a, const moejit_linear *b)
{
    return !memcmp(a, b, offsetof(moejit_linear, config)) &&
           !strcmp(a->config ? a->config : "", b->config ? b->config : "");
}

/* Whether a linear's unsorted GEMM is a single kernel. A quantizer or a prepare pass before it
 * would have to know of the shared expert's slot too. */
static bool reads_input_directly(const mj_layer_shape *s, int linear)
{
    const moejit_gemm_desc desc = mj_linear_desc(s, MJ_ROUTED, linear);
    mj_gemm_shape shape;
    if (mj_linear_of(s, MJ_ROUTED, linear)->input_type)
        return quantizes_on_load(s, MJ_ROUTED, linear, &(mj_variant){.unsorted = true});
    return mj_gemm_shape_init(&shape, &desc) == MOEJIT_OK &&
           !mj_gemm_path_of(&shape, MJ_LOOP_ROUNDING_MMA).prepares_input;
}

/* Whether the routed experts' unsorted kernels can also run the shared expert. Its gate takes the
 * place of a router weight in down, which under `weights_input` applies none. */
static bool can_fold_shared(const mj_layer_shape *s)
{
    const moejit_layer_desc *d = &s->desc;
    bool can = s->widths[MJ_SHARED] && !mj_has_latent(s) && d->shared.gating == d->routed.gating &&
               s->activations[MJ_SHARED].limit == s->activations[MJ_ROUTED].limit &&
               !(d->shared_gate && d->weights_input);
    for (int linear = 0; linear < MJ_LINEARS && can; linear++)
        can = !mj_has_linear(s, MJ_ROUTED, linear) ||
              (are_alike(mj_linear_of(s, MJ_ROUTED, linear), mj_linear_of(s, MJ_SHARED, linear)) &&
               reads_input_directly(s, linear));
    return can;
}

static mj_fusion fusion_of(const mj_layer_shape *s, int mlp, int linear, const mj_variant *variant)
{
    static const mj_gating gatings[] = {[MOEJIT_GATING_CONCATENATED] = MJ_GATE_HALVES,
                                        [MOEJIT_GATING_INTERLEAVED] = MJ_GATE_PAIRS,
                                        [MOEJIT_GATING_SEPARATE] = MJ_GATE_APART,
                                        [MOEJIT_GATING_NONE] = MJ_NO_GATE};
    const moejit_layer_desc *d = &s->desc;
    const bool for_caller = linear == MJ_DOWN && d->unreduced;
    mj_fusion f = {.layer_type = d->compute_type,
                   .weight_first = d->weights_input && mj_is_routed(s, mlp) && linear != MJ_DOWN,
                   .unsorted = variant->unsorted,
                   .skips_unrouted = !for_caller,
                   .fuses_combine = variant->unsorted && linear == MJ_DOWN && !for_caller,
                   .folds_shared = variant->folds_shared,
                   .mixed = mj_is_mixed(s, mlp, linear),
                   .keeps_weights = mlp == MJ_ROUTER,
                   .invariant = d->batch_invariant,
                   .most_ctas = d->max_multiprocessors};
    f.sum_type = f.fuses_combine ? mj_routed_sum_type(s) : MOEJIT_TYPE_NONE;
    f.logits_type = f.fuses_combine ? d->router.logits_type : MOEJIT_TYPE_NONE;
    if (quantizes_on_load(s, mlp, linear, variant))
        f.routes_per_unquantized_row = linear == MJ_DOWN ? 1 : d->top_k + variant->folds_shared;
    if (linear == MJ_UP && mlp < MJ_MLPS) {
        const moejit_mlp *m = mj_mlp_of(s, mlp);
        f.gating = m->up.weights.interleaved ? MJ_GATE_PAIRS : gatings[m->gating];
        f.bias_in_halves = m->up.weights.interleaved && m->up.bias_type;
        f.output_recipe = variant->quantizes ? m->down.input_recipe : MOEJIT_RECIPE_NONE;
        f.activation = s->activations[mlp];
    }
    return f;
}

/* TMA can load and store rows that are in sorted order, so the GEMM keeps that order wherever the
 * quantizer before it or the combine after it can do the reordering. */
static moejit_gemm_desc desc_of(const mj_layer_shape *s, int mlp, int linear, bool is_second,
                                const mj_variant *variant)
{
    moejit_gemm_desc desc = mj_linear_desc(s, mlp, linear);
    desc.top_k += variant->folds_shared;
    if (is_second)
        desc.weights.format = mj_second_of(s, linear)->format;
    if (sorts_input(s, mlp, linear))
        desc.input_rows = MOEJIT_ROWS_POSITION;
    if (!s->desc.unreduced)
        desc.output_rows = MOEJIT_ROWS_POSITION;
    return desc;
}

static bool has_gemm(const mj_layer_shape *s, int mlp, int linear, bool is_second)
{
    return is_second ? mj_is_mixed(s, mlp, linear) : mj_has_linear(s, mlp, linear);
}

/* Adds a variant, unless the earlier ones already serve all its token counts. It fails, and adds
 * nothing, if one of the MLP's GEMMs can't run that way. */
static moejit_status add_variant(mj_layer_plan *plan, int mlp, mj_variant variant)
{
    struct mj_variants *v = &plan->variants[mlp];
    if (variant.last_tokens <= (v->count ? v->at[v->count - 1].last_tokens : 0))
        return MOEJIT_OK;
    for (int i = 0; i < 2 * MJ_LINEARS; i++) {
        const int linear = i / 2;
        const bool is_second = i % 2;
        if (!has_gemm(&plan->shape, mlp, linear, is_second))
            continue;
        const moejit_gemm_desc desc = desc_of(&plan->shape, mlp, linear, is_second, &variant);
        const mj_fusion fusion = fusion_of(&plan->shape, mlp, linear, &variant);
        MJ_TRY(mj_blame(mj_gemm_check_fused(plan->base.context, &desc, &fusion), mlp, linear));
    }
    v->at[v->count++] = variant;
    return MOEJIT_OK;
}

/* Up to this many tokens, few routes share an expert, so sorting them would save little. Only
 * the sorted GEMMs can leave out the experts of another format. */
static uint32_t unsorted_tokens(const mj_layer_shape *s, int mlp)
{
    const moejit_layer_desc *d = &s->desc;
    if (!mj_is_routed(s, mlp) || d->batch_invariant || d->max_multiprocessors ||
        d->top_k > MJ_MOST_UNSORTED_ROUTES || !mj_all_zero(&d->mixed, sizeof d->mixed))
        return 0;
    return mj_power_of_two_in(
        mj_min(mj_or(d->global_experts, d->experts) / 4, MJ_MOST_UNSORTED_ROUTES) / d->top_k);
}

/* Whether the Hopper loop streams the weights of up faster than the skinny family even at one row
 * an expert. It does if they are in place, in rows that are whole fetches of L2. */
static bool streams_up(const mj_layer_plan *plan, int mlp)
{
    const moejit_matrix *up = &mj_linear_of(&plan->shape, mlp, MJ_UP)->weights;
    return plan->base.context->jit.target.has_wgmma && mj_is_routed(&plan->shape, mlp) &&
           up->layout == MOEJIT_LAYOUT_ROW_MAJOR && up->k % 256 == 0;
}

/* Above this many tokens, up quantizes its own output by blocks. Its tiles must then span a whole
 * scale block, which rules out the skinny family, and split-K. If there are too few such tiles to
 * fill a GPU, that pays only above 32 rows an expert. */
static uint32_t unfused_tokens(const mj_layer_plan *plan, int mlp)
{
    const mj_layer_shape *s = &plan->shape;
    const uint64_t experts = mlp == MJ_ROUTED ? s->desc.experts : 1,
                   for_one_row = mj_is_routed(s, mlp) ? mj_ceil_div(experts, s->desc.top_k) : 1;
    if (experts * s->widths[mlp] / 128 < 128)
        return mj_power_of_two_in(32 * for_one_row);
    return streams_up(plan, mlp) ? mj_power_of_two_in(for_one_row) / 2
                                 : mj_power_of_two_in(4 * for_one_row);
}

/* The unsorted variants and the one that quantizes by blocks are only faster ways to run the MLP,
 * so each is left out if an explicit config can't run it. */
moejit_status mj_choose_variants(mj_layer_plan *plan, int mlp)
{
    const mj_layer_shape *s = &plan->shape;
    if (!s->widths[mlp])
        return MOEJIT_OK;
    if (mlp >= MJ_MLPS) /* no linear of theirs reads another's rows, so nothing can be fused */
        return add_variant(plan, mlp, (mj_variant){UINT32_MAX});

    const moejit_linear *down = mj_linear_of(s, mlp, MJ_DOWN);
    const bool is_e4m3 = down->input_type == MOEJIT_TYPE_E4M3,
               has_given_scale = is_e4m3 && down->input_recipe == MOEJIT_RECIPE_TENSOR;
    const uint32_t few = unsorted_tokens(s, mlp);
    if (few && can_fold_shared(s) &&
        add_variant(plan, mlp, (mj_variant){few, true, .folds_shared = true}) == MOEJIT_OK)
        plan->variants[MJ_SHARED].absorbed_tokens = few;
    moejit_status status = add_variant(plan, mlp, (mj_variant){few, true, has_given_scale});
    MJ_TRY(status == MOEJIT_ERR_UNSUPPORTED ? MOEJIT_OK : status);
    if (!is_e4m3 || !mj_recipes[down->input_recipe].type || s->desc.batch_invariant)
        return add_variant(plan, mlp, (mj_variant){UINT32_MAX, .quantizes = has_given_scale});

    MJ_TRY(add_variant(plan, mlp, (mj_variant){unfused_tokens(plan, mlp)}));
    status = add_variant(plan, mlp, (mj_variant){UINT32_MAX, .quantizes = true});
    return status == MOEJIT_ERR_UNSUPPORTED ? add_variant(plan, mlp, (mj_variant){UINT32_MAX})
                                            : status;
}

/* The input or the output of a GEMM. */
typedef struct operand {
    mj_strided rows;
    const void *scales; /* NULL unless the rows are quantized */
} operand;

static mj_layer_buffer scales_of(mj_layer_buffer codes)
{
    return codes == MJ_DOWN_CODES ? MJ_DOWN_SCALES : MJ_UP_SCALES;
}

/* Where a linear's quantized input lies. The gate reads that of up. */
static operand quantized_input(const mj_chunk *chunk, int mlp, int linear)
{
    const mj_layer_buffer codes = linear == MJ_DOWN ? MJ_DOWN_CODES : MJ_UP_CODES;
    const void *given =
        mj_given_linear(&chunk->args, mlp, linear == MJ_DOWN ? MJ_DOWN : MJ_UP)->input_scale;
    return (operand){mj_rows_in(chunk, mlp, codes),
                     given ? given : mj_rows_in(chunk, mlp, scales_of(codes)).data};
}

static uint64_t quantized_rows(const mj_layer_shape *s, const mj_layer_launch *l, uint32_t tokens)
{
    return mj_linear_rows(s, l->mlp, sorts_input(s, l->mlp, l->linear) ? MJ_DOWN : l->linear,
                          tokens);
}

static moejit_status plan_quantizer(mj_layer_plan *plan, mj_layer_launch l)
{
    static const char *const names[MJ_LINEAR_SETS][MJ_LINEARS] = {
        {NULL, "routed.up's input", "routed.down's input"},
        {NULL, "shared.up's input", "shared.down's input"},
        {NULL, "latent.in's input", "latent.out's input"}};
    const moejit_quantize_desc desc = mj_linear_quantizer(&plan->shape, l.mlp, l.linear);
    if (!mj_has_linear(&plan->shape, l.mlp, l.linear) || !desc.output_type)
        return MOEJIT_OK;
    /* If up quantizes in every variant, this launch never runs, but still reserves the buffers. */
    const struct mj_variants *variants = &plan->variants[l.mlp];
    uint32_t last = 0;
    for (const mj_variant *v = variants->at; v < variants->at + variants->count; v++)
        last = l.linear == MJ_UP || !v->quantizes ? v->last_tokens : last;
    const uint32_t first = quantizes_on_load(&plan->shape, l.mlp, l.linear, variants->at)
                               ? variants->at->last_tokens + 1
                               : variants->absorbed_tokens + 1;
    MJ_TRY(mj_plan_quantize(plan->base.context, &desc, &l.part.plan));
    mj_add_launch(plan, l, names[l.mlp][l.linear], first, last);
    return MOEJIT_OK;
}

static void reserve_quantizer(const mj_layer_plan *plan, const mj_layer_launch *l, uint32_t tokens,
                              mj_layer_space *space)
{
    const mj_quantize_shape *q = mj_quantize_shape_of(l->part.plan);
    const mj_extent extent =
        mj_extent_of(&q->output, 0, quantized_rows(&plan->shape, l, tokens), q->desc.k);
    mj_reserve_rows(space, l->mlp, l->output, extent.rows,
                    mj_padded_row(q->desc.k, q->output.type));
    mj_reserve(space, l->mlp, scales_of(l->output),
               mj_scales_bytes(&q->output, &extent, (mj_cut){0}));
}

static moejit_status bind_quantizer(const mj_chunk *chunk, mj_call *call)
{
    const mj_layer_shape *s = &chunk->plan->shape;
    const mj_layer_launch *l = call->launch;
    const mj_strided input = mj_rows_in(chunk, l->mlp, l->input);
    const operand output = quantized_input(chunk, l->mlp, l->linear);
    const moejit_quantize_args args = {.struct_size = sizeof args,
                                       .rows = (uint32_t)quantized_rows(s, l, chunk->args.tokens),
                                       .input = input.data,
                                       .input_stride = input.stride,
                                       .output = output.rows.data,
                                       .output_stride = output.rows.stride,
                                       .scales = (void *)output.scales};
    MJ_TRY(mj_quantize_params_init(mj_quantize_shape_of(l->part.plan), &args, &call->quantize));
    if (sorts_input(s, l->mlp, l->linear)) {
        call->quantize.rows = chunk->args.tokens;
        call->quantize.copies = s->desc.top_k;
        if (chunk->args.tokens >= mj_first_sorted_tokens(chunk->plan))
            call->quantize.positions = mj_address_in(chunk, MJ_POSITIONS);
    }
    call->quantize.beside = call->follows_sort;
    call->is_routing_open = call->follows_sort && !call->quantize.positions;
    return MOEJIT_OK;
}

static moejit_status enqueue_quantizer(const mj_call *call, mj_queue *queue)
{
    return mj_quantize_enqueue(call->launch->part.plan, call->quantize, queue);
}

const mj_launch_kind mj_quantize_launch = {plan_quantizer, reserve_quantizer, bind_quantizer,
                                           enqueue_quantizer};

static moejit_status plan_linear(mj_layer_plan *plan, mj_layer_launch l)
{
    static const char *const second_names[] = {"mixed.gate", "mixed.up", "mixed.down"};
    if (!has_gemm(&plan->shape, l.mlp, l.linear, l.is_second))
        return MOEJIT_OK;
    const char *name = l.is_second ? second_names[l.linear] : mj_linear_name(l.mlp, l.linear);
    const struct mj_variants *variants = &plan->variants[l.mlp];
    for (uint32_t i = 0; i < variants->count; i++) {
        const uint32_t first =
            (uint32_t)mj_max(l.variant.last_tokens, variants->absorbed_tokens) + 1;
        l.variant = variants->at[i];
        const moejit_gemm_desc desc =
            desc_of(&plan->shape, l.mlp, l.linear, l.is_second, &l.variant);
        const mj_fusion fusion = fusion_of(&plan->shape, l.mlp, l.linear, &l.variant);
        MJ_TRY(mj_blame(mj_gemm_plan_fused(plan->base.context, &desc, &fusion, &l.part.plan), l.mlp,
                        l.linear));
        mj_add_launch(plan, l, name, first, l.variant.last_tokens);
    }
    return MOEJIT_OK;
}

static void reserve_linear(const mj_layer_plan *plan, const mj_layer_launch *l, uint32_t tokens,
                           mj_layer_space *space)
{
    const mj_layer_shape *s = &plan->shape;
    if (l->part.last > plan->variants[l->mlp].at->last_tokens)
        return; /* a later variant needs what the first has reserved */
    const uint32_t columns = l->linear == MJ_DOWN ? mj_mlp_size(s, l->mlp) : s->widths[l->mlp];
    const uint64_t shared_rows = l->variant.folds_shared ? mj_min(tokens, l->part.last) : 0;
    mj_reserve_rows(space, l->mlp, l->output,
                    mj_linear_rows(s, l->mlp, MJ_DOWN, tokens) + shared_rows,
                    mj_padded_row(columns, mj_gemm_shape_of(l->part.plan)->desc.output_type));
    mj_reserve(space, l->mlp, MJ_GEMM_WORKSPACE, moejit_plan_workspace_bytes(l->part.plan, tokens));
}

/* The experts that up may hand over to down, if down is the next kernel. A capped grid can't, since
 * its CTAs take tiles of any expert until they end. */
static int32_t experts_to_hand_over(const mj_layer_shape *s, const mj_layer_launch *l)
{
    const bool has_quantizer = s->desc.routed.down.input_type && !l->variant.quantizes;
    const bool may = l->linear == MJ_UP && !has_quantizer && !mj_is_mixed(s, MJ_ROUTED, MJ_UP) &&
                     !s->desc.max_multiprocessors;
    return may ? (int32_t)s->desc.experts / 2 : 0;
}

/* What a layer's GEMM needs beyond the arguments of one that stands alone. */
static mj_gemm_links links_of(const mj_chunk *chunk, const mj_call *call, operand output)
{
    const mj_layer_shape *s = &chunk->plan->shape;
    const mj_layer_launch *l = call->launch;
    mj_gemm_links links = {
        .early = call->has_routing,
        .terms = mj_routed_terms(chunk),
        .gate = {mj_rows_in(chunk, l->mlp, MJ_GATE_OUTPUT).data,
                 mj_padded_row(s->widths[l->mlp], s->desc.compute_type)},
        .unquantized = mj_rows_in(chunk, l->mlp, l->input),
        .scales = {(char *)output.scales, mj_output_scales_stride(mj_gemm_shape_of(l->part.plan))}};
    if (mj_is_mixed(s, l->mlp, l->linear))
        links.places = mj_places_of(s, &chunk->args, l->linear, l->is_second);
    if (l->variant.unsorted && mj_combines(s)) {
        links.counters = mj_address_in(chunk, MJ_COUNTERS);
        links.counter_count = mj_counter_count(mj_mlp_size(s, MJ_ROUTED), chunk->args.tokens);
    } else if (!l->variant.unsorted && mj_is_routed(s, l->mlp)) {
        links.counters = (uint32_t *)mj_address_in(chunk, MJ_COUNTERS) + (l->linear == MJ_DOWN);
        links.guesses = !call->has_routing;
        links.terms_fit_l2 =
            mj_linear_rows(s, l->mlp, MJ_DOWN, chunk->args.tokens) * links.terms.routed.stride <=
            RESIDENT_TERM_BYTES;
        links.handover.given = experts_to_hand_over(s, l);
    }
    return links;
}

static moejit_status link_shared(const mj_chunk *chunk, int linear, mj_gemm_links *links)
{
    mj_gemm_params shared;
    MJ_TRY(mj_bind_absorbed(chunk, MJ_SHARED, linear, &shared));
    links->shared = (mj_shared_linear){shared.weights, shared.weight_scales, shared.bias};
    links->terms.shared.data = NULL; /* its term is among the routed ones */
    return MOEJIT_OK;
}

static moejit_status bind_linear(const mj_chunk *chunk, mj_call *call)
{
    const mj_layer_launch *l = call->launch;
    const mj_gemm_shape *shape = mj_gemm_shape_of(l->part.plan);
    const mj_ids ids = mj_chunk_ids(chunk);
    const operand input = mj_linear_of(&chunk->plan->shape, l->mlp, l->linear)->input_type
                              ? quantized_input(chunk, l->mlp, l->linear)
                              : (operand){mj_rows_in(chunk, l->mlp, l->input)};
    const operand output = l->linear == MJ_UP && l->variant.quantizes
                               ? quantized_input(chunk, l->mlp, MJ_DOWN)
                               : (operand){mj_rows_in(chunk, l->mlp, l->output)};
    moejit_gemm_args *args = &call->gemm.args;
    *args = mj_linear_args(&chunk->args, l->mlp, l->linear);
    if (l->is_second) {
        args->weights = mj_given_second(&chunk->args, l->linear)->weights;
        args->expert_stride = 0;
    }
    args->input = input.rows.data;
    args->input_stride = input.rows.stride;
    args->input_scales.data = input.scales;
    args->output = output.rows.data;
    args->output_stride = output.rows.stride;
    args->workspace = mj_rows_in(chunk, l->mlp, MJ_GEMM_WORKSPACE).data;
    if (shape->desc.router_weights)
        args->router_weights = l->variant.unsorted ? mj_chunk_router_weights(chunk)
                                                   : mj_address_in(chunk, MJ_SORTED_WEIGHTS);
    if (shape->desc.grouping == MOEJIT_GROUPING_SORTED)
        args->sorted = mj_address_in(chunk, MJ_SORTED_LIST);
    if (l->variant.unsorted)
        args->routes = (const int32_t *)ids.data;

    MJ_TRY(mj_blame(mj_gemm_params_init(shape, args, &call->gemm.params), l->mlp, l->linear));
    call->gemm.params.ids = ids;
    call->gemm.params.links = links_of(chunk, call, output);
    return l->variant.folds_shared ? link_shared(chunk, l->linear, &call->gemm.params.links)
                                   : MOEJIT_OK;
}

moejit_status mj_bind_absorbed(const mj_chunk *chunk, int mlp, int linear, mj_gemm_params *params)
{
    const mj_layer_launch *l = chunk->plan->launches;
    while (l->kind != &mj_linear_launch || l->mlp != mlp || l->linear != linear)
        l++;
    mj_call call = {l};
    MJ_TRY(bind_linear(chunk, &call));
    *params = call.gemm.params;
    return MOEJIT_OK;
}

static moejit_status enqueue_linear(const mj_call *call, mj_queue *queue)
{
    const mj_layer_launch *l = call->launch;
    return mj_blame(mj_gemm_enqueue(l->part.plan, &call->gemm.args, &call->gemm.params, queue),
                    l->mlp, l->linear);
}

const mj_launch_kind mj_linear_launch = {plan_linear, reserve_linear, bind_linear, enqueue_linear};
