/* The launches that come before a layer's experts: the router and the sort. */
#include "moe/layer_plan.h"

mj_strided mj_chunk_logits(const mj_chunk *chunk)
{
    if (mj_makes_logits(&chunk->plan->shape))
        return mj_rows_in(chunk, 0, MJ_LOGITS);
    return (mj_strided){(char *)chunk->args.logits, chunk->args.logits_stride};
}

mj_strided mj_chunk_shared_logits(const mj_chunk *chunk)
{
    const mj_layer_shape *s = &chunk->plan->shape;
    if (!mj_makes_logits(s) || !s->desc.shared_gate)
        return (mj_strided){(char *)chunk->args.shared_logits, chunk->args.shared_logits_stride};
    const mj_strided logits = mj_chunk_logits(chunk);
    return (mj_strided){logits.data + s->route.experts * sizeof(float), logits.stride};
}

mj_ids mj_chunk_ids(const mj_chunk *chunk)
{
    return mj_layer_ids(&chunk->plan->shape, &chunk->args, mj_address_in(chunk, MJ_CHOSEN_IDS));
}

const float *mj_chunk_router_weights(const mj_chunk *chunk)
{
    return chunk->plan->shape.desc.router.scoring ? mj_address_in(chunk, MJ_CHOSEN_WEIGHTS)
                                                  : chunk->args.weights;
}

static moejit_status plan_route(mj_layer_plan *plan, mj_layer_launch l)
{
    if (!plan->shape.desc.router.scoring)
        return MOEJIT_OK;
    const uint32_t fused_tokens = plan->variants[MJ_ROUTER].absorbed_tokens;
    if (fused_tokens) {
        MJ_TRY(mj_plan_fused_route(plan->base.context, &plan->shape, &l.part.plan));
        mj_add_launch(plan, l, "fused route", 1, fused_tokens);
    }
    MJ_TRY(mj_plan_route(plan->base.context, &plan->shape.route, &l.part.plan));
    mj_add_launch(plan, l, "route", fused_tokens + 1, UINT32_MAX);
    return MOEJIT_OK;
}

static void reserve_route(const mj_layer_plan *plan, const mj_layer_launch *l, uint32_t tokens,
                          mj_layer_space *space)
{
    const uint64_t routes = (uint64_t)tokens * plan->shape.desc.top_k;
    mj_reserve(space, l->mlp, MJ_CHOSEN_IDS, routes * sizeof(int32_t));
    mj_reserve(space, l->mlp, MJ_CHOSEN_WEIGHTS, routes * sizeof(float));
}

static moejit_status bind_route(const mj_chunk *chunk, mj_call *call)
{
    const moejit_layer_args *a = &chunk->args;
    const mj_strided logits = mj_chunk_logits(chunk);
    call->route = (mj_route_params){.logits = logits.data,
                                    .logits_stride = logits.stride,
                                    .correction = a->correction,
                                    .ids = mj_address_in(chunk, MJ_CHOSEN_IDS),
                                    .weights = mj_address_in(chunk, MJ_CHOSEN_WEIGHTS),
                                    .tokens = a->tokens};
    if (a->tokens > chunk->plan->variants[MJ_ROUTER].absorbed_tokens)
        return MOEJIT_OK;
    mj_gemm_params linear;
    MJ_TRY(mj_bind_absorbed(chunk, MJ_ROUTER, MJ_UP, &linear));
    call->route.input = linear.input;
    call->route.linear = linear.weights;
    call->route.bias = linear.bias;
    call->route.shared_logits = mj_chunk_shared_logits(chunk);
    return MOEJIT_OK;
}

static moejit_status enqueue_route(const mj_call *call, mj_queue *queue)
{
    return mj_route_enqueue(call->launch->part.plan, call->route, queue);
}

const mj_launch_kind mj_route_launch = {plan_route, reserve_route, bind_route, enqueue_route,
                                        .writes_routing = true};

static moejit_status plan_sort(mj_layer_plan *plan, mj_layer_launch l)
{
    const moejit_layer_desc *d = &plan->shape.desc;
    const moejit_sort_desc desc = {sizeof desc, d->experts, d->top_k};
    if (d->capacity)
        return MOEJIT_OK;
    MJ_TRY(mj_plan_sort(plan->base.context, &desc, &l.part.plan));
    mj_add_launch(plan, l, "sort", mj_first_sorted_tokens(plan), UINT32_MAX);
    return MOEJIT_OK;
}

static void reserve_sort(const mj_layer_plan *plan, const mj_layer_launch *l, uint32_t tokens,
                         mj_layer_space *space)
{
    const moejit_layer_desc *d = &plan->shape.desc;
    const uint64_t routes = (uint64_t)tokens * d->top_k;
    mj_reserve(space, l->mlp, MJ_SORTED_LIST, mj_sorted_layout_of(d->experts, routes).bytes);
    mj_reserve(space, l->mlp, MJ_SORTED_WEIGHTS, routes * sizeof(float));
    mj_reserve(space, l->mlp, MJ_COUNTERS, MJ_TILE_COUNTERS * sizeof(uint32_t));
    mj_reserve(space, l->mlp, MJ_POSITIONS, routes * sizeof(int32_t));
}

static mj_sort_params sort_params(const mj_chunk *chunk)
{
    const mj_layer_shape *s = &chunk->plan->shape;
    mj_sort_params params = mj_sort_params_of(mj_chunk_ids(chunk), s->desc.experts,
                                              (int32_t)(chunk->args.tokens * s->desc.top_k),
                                              mj_address_in(chunk, MJ_SORTED_LIST));
    params.positions = mj_address_in(chunk, MJ_POSITIONS);
    params.tile_counters = mj_address_in(chunk, MJ_COUNTERS);
    params.weights = mj_chunk_router_weights(chunk);
    params.sorted_weights = mj_address_in(chunk, MJ_SORTED_WEIGHTS);
    return params;
}

static moejit_status bind_sort(const mj_chunk *chunk, mj_call *call)
{
    call->sort = sort_params(chunk);
    return MOEJIT_OK;
}

static moejit_status enqueue_sort(const mj_call *call, mj_queue *queue)
{
    return mj_sort_enqueue(call->launch->part.plan, call->sort, queue);
}

const mj_launch_kind mj_sort_launch = {plan_sort, reserve_sort, bind_sort, enqueue_sort,
                                       .writes_routing = true};
