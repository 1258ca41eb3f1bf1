/* The op that sorts routes by expert. */
#include "moe/ops.h"

#include "desc/sorted.h"

#include <stdio.h>
#include <stdlib.h>

enum { SHARED_LIMIT = 64 << 10, MOST_WARPS = 16, MOST_SEGMENT_CTAS = 16 };

typedef struct sort_plan {
    moejit_plan base;
    moejit_sort_desc desc;
} sort_plan;

static const moejit_sort_desc *desc_of(const moejit_plan *plan)
{
    return &((const sort_plan *)plan)->desc;
}

static void build_step(const moejit_sort_desc *d, bool count_only, mj_step *step)
{
    /* The kernel has a row of counts for each warp, and two more. */
    const uint32_t row_bytes = 4 * (d->experts + 2),
                   warps = (uint32_t)mj_min(MOST_WARPS, SHARED_LIMIT / row_bytes - 2);
    step->spec = (mj_spec){
        .file = "moe/sort.cu", .threads = 32 * warps, .shared_bytes = (warps + 2) * row_bytes};
    snprintf(step->spec.name, sizeof step->spec.name, "moejit_%s_experts%u_warps%u",
             count_only ? "count" : "sort", d->experts, warps);
    mj_define(&step->spec, "EXPERTS", d->experts);
    mj_define(&step->spec, "TOP_K", d->top_k);
    mj_define(&step->spec, "COUNT_ONLY", count_only);
}

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    *candidate = (mj_candidate){0};
    snprintf(candidate->config, sizeof candidate->config, "%s", config);
    if (tokens > plan->buckets.bounds[0])
        build_step(desc_of(plan), true, &candidate->steps[candidate->step_count++]);
    candidate->main = candidate->step_count;
    build_step(desc_of(plan), false, &candidate->steps[candidate->step_count++]);
    return MOEJIT_OK;
}

static const mj_op sort_op = {.name = "sort", .propose = mj_propose_only, .build = build};

uint64_t moejit_sorted_bytes(uint32_t experts, uint32_t top_k, uint32_t tokens)
{
    return mj_sorted_layout_of(experts, mj_min(mj_or(top_k, 1) * tokens, MOEJIT_MAX_ROUTES)).bytes;
}

moejit_status mj_plan_sort(moejit_context *context, const moejit_sort_desc *desc,
                           moejit_plan **plan)
{
    moejit_sort_desc resolved;
    MJ_TRY(mj_sort_desc_init(&resolved, desc));
    MJ_TRY(mj_plan_create(context, &sort_op, sizeof(sort_plan), plan));
    ((sort_plan *)*plan)->desc = resolved;
    /* The first bucket has one segment, and so needs no kernel that counts. */
    (*plan)->buckets = (mj_buckets){
        .count = 2,
        .bounds = {MJ_SORT_SEGMENT_ROWS / resolved.top_k, MOEJIT_MAX_ROUTES / resolved.top_k}};
    return MOEJIT_OK;
}

moejit_status mj_sort_enqueue(moejit_plan *plan, mj_sort_params params, mj_queue *queue)
{
    const mj_candidate *candidate;
    const uint32_t tokens = (uint32_t)params.rows / desc_of(plan)->top_k;
    MJ_TRY(mj_plan_candidate(plan, tokens, queue->stream, &candidate));
    const mj_step *main = &candidate->steps[candidate->main];
    const uint64_t most_ctas = mj_or(queue->most_ctas, UINT32_MAX);
    params.segments = (uint32_t)mj_min(params.segments, most_ctas);
    params.segment_ctas = (uint32_t)mj_min(mj_ceil_div((uint64_t)params.rows, main->spec.threads),
                                           mj_min(MOST_SEGMENT_CTAS, most_ctas / params.segments));
    if (params.segments > 1)
        MJ_TRY(mj_enqueue(queue, candidate->steps, params.segments, &params));
    return mj_enqueue(queue, main, (uint64_t)params.segments * params.segment_ctas, &params);
}

moejit_status moejit_sort(moejit_plan *plan, const moejit_sort_args *args)
{
    moejit_sort_args a;
    mj_sort_params params;
    MJ_TRY(mj_plan_expect(plan, &sort_op));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_sort_args"));
    MJ_TRY(mj_sort_params_init(desc_of(plan), &a, &params));
    mj_queue queue = mj_queue_of(&plan->context->jit, a.stream);
    return params.rows ? mj_sort_enqueue(plan, params, &queue) : MOEJIT_OK;
}
