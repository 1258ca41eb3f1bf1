/* A layer's linears and the quantizers of their inputs, as launches. */
#include "moe/layer_variants.h"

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
    return mj_linear_rows(s, l->mlp, mj_sorts_input(s, l->mlp, l->linear) ? MJ_DOWN : l->linear,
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
    const uint32_t first = mj_quantizes_on_load(&plan->shape, l.mlp, l.linear, variants->at)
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
    if (mj_sorts_input(s, l->mlp, l->linear)) {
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

/* Whether a variant launches down right after its only GEMM for up, with no quantizer between. */
static bool down_follows_up(const mj_layer_shape *s, int mlp, const mj_variant *variant)
{
    if (mlp >= MJ_MLPS || mj_is_mixed(s, mlp, MJ_UP))
        return false;
    return !mj_linear_of(s, mlp, MJ_DOWN)->input_type || variant->quantizes ||
           mj_quantizes_on_load(s, mlp, MJ_DOWN, variant);
}

/* How many experts down may start on while this launch of up still runs: see gemm/handover.cuh. A
 * grid that `max_multiprocessors` caps allows none, as its CTAs take any expert until they end. */
static int32_t experts_to_hand_over(const mj_layer_shape *s, const mj_layer_launch *l)
{
    const bool may = l->linear == MJ_UP && mj_is_routed(s, l->mlp) && !l->variant.unsorted &&
                     down_follows_up(s, l->mlp, &l->variant) && !s->desc.max_multiprocessors;
    return may ? (int32_t)s->desc.experts / 2 : 0;
}

/* Tells the tuner of a down GEMM and of the same variant's up GEMM that they overlap. */
static void pair_with_up(const mj_layer_plan *plan, const mj_layer_launch *down)
{
    for (const mj_layer_launch *l = plan->launches; l < plan->launches + plan->launch_count; l++)
        if (l->kind == &mj_linear_launch && l->mlp == down->mlp && l->linear == MJ_UP &&
            l->variant.last_tokens == down->variant.last_tokens)
            mj_gemm_pair(l->part.plan, down->part.plan, experts_to_hand_over(&plan->shape, l));
}

static moejit_status plan_linear(mj_layer_plan *plan, mj_layer_launch l)
{
    static const char *const second_names[] = {"mixed.gate", "mixed.up", "mixed.down"};
    if (!mj_has_gemm(&plan->shape, l.mlp, l.linear, l.is_second))
        return MOEJIT_OK;
    const char *name = l.is_second ? second_names[l.linear] : mj_linear_name(l.mlp, l.linear);
    const struct mj_variants *variants = &plan->variants[l.mlp];
    for (uint32_t i = 0; i < variants->count; i++) {
        const uint32_t first =
            (uint32_t)mj_max(l.variant.last_tokens, variants->absorbed_tokens) + 1;
        l.variant = variants->at[i];
        const moejit_gemm_desc desc =
            mj_variant_desc(&plan->shape, l.mlp, l.linear, l.is_second, &l.variant);
        const mj_fusion fusion = mj_variant_fusion(&plan->shape, l.mlp, l.linear, &l.variant);
        MJ_TRY(mj_blame(mj_gemm_plan_fused(plan->base.context, &desc, &fusion, &l.part.plan), l.mlp,
                        l.linear));
        mj_add_launch(plan, l, name, first, l.variant.last_tokens);
        if (l.linear == MJ_DOWN && !l.is_second && down_follows_up(&plan->shape, l.mlp, &l.variant))
            pair_with_up(plan, &l);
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
            MJ_RESIDENT_TERM_BYTES;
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
