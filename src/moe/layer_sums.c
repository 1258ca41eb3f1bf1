/* The launches that come after a layer's experts: the combine, and with a latent size also the norm
 * and the addition of the shared expert. */
#include "moe/layer_plan.h"

/* The sum that makes the layer's output, from `routed` and the shared expert. */
static mj_terms output_terms(const mj_chunk *chunk, mj_strided routed)
{
    const mj_layer_shape *s = &chunk->plan->shape;
    return (mj_terms){
        .routed = routed,
        .shared = {s->widths[MJ_SHARED] ? mj_address_in(chunk, MJ_SHARED_OUTPUT) : NULL,
                   mj_padded_row(s->hidden, mj_shared_output_type(s))},
        .shared_logits = mj_chunk_shared_logits(chunk),
        .output = mj_rows_in(chunk, 0, MJ_LAYER_OUTPUT)};
}

mj_terms mj_routed_terms(const mj_chunk *chunk)
{
    const mj_layer_shape *s = &chunk->plan->shape;
    const mj_strided routed = {mj_address_in(chunk, MJ_ROUTED_OUTPUT),
                               mj_padded_row(mj_mlp_size(s, MJ_ROUTED), s->desc.compute_type)};
    if (mj_has_latent(s)) /* the shared expert has the model's size, so it is added later */
        return (mj_terms){.routed = routed, .output = mj_rows_in(chunk, 0, MJ_ROUTED_SUM)};
    return output_terms(chunk, routed);
}

/* With more terms than this, too few are still in L2 to repay discarding them all. */
enum { MOST_DISCARDED_BYTES = 128 << 20 };

/* A chunk that is too short to be sorted has no such launch: the epilogue of down combines. */
static moejit_status plan_combine(mj_layer_plan *plan, mj_layer_launch l)
{
    if (!mj_combines(&plan->shape))
        return MOEJIT_OK;
    MJ_TRY(mj_plan_combine(plan->base.context, &plan->shape, &l.part.plan));
    mj_add_launch(plan, l, "combine", mj_first_sorted_tokens(plan), UINT32_MAX);
    return MOEJIT_OK;
}

static void reserve_combine(const mj_layer_plan *plan, const mj_layer_launch *l, uint32_t tokens,
                            mj_layer_space *space)
{
    const mj_layer_shape *s = &plan->shape;
    const uint32_t counters = mj_counter_count(mj_mlp_size(s, MJ_ROUTED),
                                               (uint32_t)mj_min(tokens, MJ_MOST_UNSORTED_ROUTES));
    mj_reserve(space, l->mlp, MJ_COUNTERS, counters * sizeof(uint32_t));
    mj_reserve_rows(space, l->mlp, l->output, tokens,
                    mj_padded_row(mj_mlp_size(s, MJ_ROUTED), s->desc.compute_type));
}

static moejit_status bind_combine(const mj_chunk *chunk, mj_call *call)
{
    const mj_terms terms = mj_routed_terms(chunk);
    const uint64_t routes = (uint64_t)chunk->args.tokens * chunk->plan->shape.desc.top_k;
    call->combine =
        (mj_combine_params){mj_address_in(chunk, MJ_POSITIONS), terms, chunk->args.tokens,
                            .discards = (uintptr_t)terms.routed.data % 128 == 0 &&
                                        routes * terms.routed.stride <= MOST_DISCARDED_BYTES};
    return MOEJIT_OK;
}

static moejit_status enqueue_combine(const mj_call *call, mj_queue *queue)
{
    return mj_combine_enqueue(call->launch->part.plan, call->combine, queue);
}

const mj_launch_kind mj_combine_launch = {plan_combine, reserve_combine, bind_combine,
                                          enqueue_combine};

static moejit_status plan_norm(mj_layer_plan *plan, mj_layer_launch l)
{
    if (!mj_has_norm(&plan->shape))
        return MOEJIT_OK;
    MJ_TRY(mj_plan_norm(plan->base.context, &plan->shape, &l.part.plan));
    mj_add_launch(plan, l, "latent.norm", 1, UINT32_MAX);
    return MOEJIT_OK;
}

static moejit_status bind_norm(const mj_chunk *chunk, mj_call *call)
{
    call->norm = (mj_norm_params){mj_rows_in(chunk, 0, call->launch->input),
                                  chunk->args.latent.norm_weight, chunk->args.tokens};
    return MOEJIT_OK;
}

static moejit_status enqueue_norm(const mj_call *call, mj_queue *queue)
{
    return mj_norm_enqueue(call->launch->part.plan, call->norm, queue);
}

const mj_launch_kind mj_norm_launch = {plan_norm, NULL, bind_norm, enqueue_norm};

static moejit_status plan_add_shared(mj_layer_plan *plan, mj_layer_launch l)
{
    if (!mj_has_latent(&plan->shape) || !plan->shape.widths[MJ_SHARED])
        return MOEJIT_OK;
    MJ_TRY(mj_plan_add_shared(plan->base.context, &plan->shape, &l.part.plan));
    mj_add_launch(plan, l, "add shared", 1, UINT32_MAX);
    return MOEJIT_OK;
}

static moejit_status bind_add_shared(const mj_chunk *chunk, mj_call *call)
{
    const mj_terms terms = output_terms(chunk, mj_rows_in(chunk, 0, call->launch->input));
    call->combine = (mj_combine_params){NULL, terms, chunk->args.tokens};
    return MOEJIT_OK;
}

const mj_launch_kind mj_add_shared_launch = {plan_add_shared, NULL, bind_add_shared,
                                             enqueue_combine};
