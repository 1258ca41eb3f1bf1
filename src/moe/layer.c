/* Running a layer: for each chunk of the batch, a walk over the plan's list of launches. */
#include "moe/layer_plan.h"

/* All the launches are bound before the first is enqueued, so that a run with a bad argument
 * enqueues nothing. Later chunks only advance pointers that the first has passed. */
static moejit_status run_chunk(const mj_chunk *chunk, mj_queue *queue)
{
    const mj_layer_plan *plan = chunk->plan;
    const uint32_t tokens = chunk->args.tokens;
    mj_call calls[MJ_MAX_PARTS];
    size_t count = 0;
    for (const mj_layer_launch *l = plan->launches; l < plan->launches + plan->launch_count; l++) {
        if (tokens < l->part.first || tokens > l->part.last)
            continue;
        calls[count].launch = l;
        calls[count].has_routing = count && !calls[count - 1].is_routing_open;
        calls[count].follows_sort = count && calls[count - 1].launch->kind == &mj_sort_launch;
        calls[count].is_routing_open = l->kind->writes_routing;
        MJ_TRY(l->kind->bind(chunk, &calls[count++]));
    }
    for (size_t i = 0; i < count; i++)
        MJ_TRY(calls[i].launch->kind->enqueue(&calls[i], queue));
    return MOEJIT_OK;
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
    mj_chunk chunk;
    moejit_layer_args *a = &chunk.args;
    chunk.plan = (const mj_layer_plan *)plan;
    const moejit_layer_desc *d = &chunk.plan->shape.desc;
    MJ_TRY(mj_layer_args_init(&chunk.plan->shape, a, args));
    uint32_t left = a->tokens;
    if (!left)
        return MOEJIT_OK;
    if (d->capacity && left > plan->chunk_tokens)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tokens (%u) times experts (%u) is over %d", left,
                       d->experts, MOEJIT_MAX_ROUTES);
    mj_lay_out_layer(chunk.plan, (uint32_t)mj_min(left, plan->chunk_tokens), &chunk.space);
    MJ_TRY(mj_check_workspace(a->workspace, a->workspace_bytes, chunk.space.bytes, left));

    mj_queue queue = mj_queue_of(&plan->context->jit, a->stream);
    queue.uses_pdl = queue.supports_pdl && d->dependent_launch;
    queue.most_ctas = d->max_multiprocessors;
    while (left) {
        a->tokens = mj_next_chunk(plan, left);
        MJ_TRY(run_chunk(&chunk, &queue));
        left -= a->tokens;
        if (left)
            skip_tokens(d, a, a->tokens);
    }
    return MOEJIT_OK;
}
