/* The GEMM as an op: making its plan, choosing its buckets, and its public calls. */
#include "gemm/op.h"

#include "gemm/candidates.h"
#include "gemm/trial.h"
#include "util/numbers.h"

#include <stdio.h>
#include <stdlib.h>

/* Beyond this many rows per expert the best config no longer changes, so the buckets end there. A
 * dense GEMM needs more rows before its tiles make several waves. */
enum { LAST_BUCKET_ROWS = 512, LAST_DENSE_ROWS = 4096 };

typedef struct gemm_plan {
    moejit_plan base;
    mj_problem problem;
    mj_pairing pairing;
    const moejit_plan *partner;
} gemm_plan;

static const mj_problem *problem_of(const moejit_plan *plan)
{
    return &((const gemm_plan *)plan)->problem;
}

static void propose(const moejit_plan *plan, uint32_t tokens, mj_proposals *proposals)
{
    mj_gemm_propose(problem_of(plan), tokens, proposals);
}

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    return mj_gemm_build(problem_of(plan), tokens, config, candidate);
}

static uint64_t workspace_bytes(const moejit_plan *plan, uint32_t tokens)
{
    return mj_workspace_of(&problem_of(plan)->shape, tokens).bytes;
}

static moejit_status build_helpers(const moejit_plan *plan, uint32_t tokens,
                                   mj_candidate helpers[MJ_HELPERS])
{
    const gemm_plan *gemm = (const gemm_plan *)plan;
    bool settled;
    if (mj_trial_pairs(&gemm->pairing, tokens))
        MJ_TRY(mj_plan_choose(gemm->partner, mj_bucket_of(&gemm->partner->buckets, tokens),
                              &helpers[MJ_PARTNER], &settled));
    return mj_trial_helpers(&gemm->problem, tokens, helpers);
}

static moejit_status race(const moejit_plan *plan, uint32_t tokens, const mj_candidate *candidates,
                          const mj_candidate helpers[MJ_HELPERS], mj_race *result)
{
    const gemm_plan *gemm = (const gemm_plan *)plan;
    return mj_trial_run(plan->context, &gemm->problem.shape, &gemm->pairing, tokens, candidates,
                        helpers, result);
}

static const mj_op gemm_op = {"gemm", propose, build, workspace_bytes, build_helpers, race};

static moejit_status choose_buckets(const moejit_gemm_desc *d, mj_buckets *buckets)
{
    if (d->buckets || d->bucket_count)
        MJ_TRY(mj_given_buckets(d->buckets, d->bucket_count, buckets));
    else
        *buckets = mj_doubling_buckets(
            d->experts == 1 ? LAST_DENSE_ROWS
                            : mj_ceil_div((uint64_t)LAST_BUCKET_ROWS * d->experts, d->top_k));
    const uint32_t last = buckets->bounds[buckets->count - 1];
    if ((uint64_t)last * d->top_k > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the last bucket (%u) times top_k (%u) is over %d",
                       last, d->top_k, MOEJIT_MAX_ROUTES);
    /* `max_tokens` only drops buckets from the end, so plans that differ in it share their kernels
     * and winners. */
    if (d->max_tokens)
        buckets->count = mj_bucket_of(buckets, d->max_tokens) + 1;
    return MOEJIT_OK;
}

static moejit_status init_plan(gemm_plan *plan, moejit_context *context,
                               const moejit_gemm_desc *desc, const mj_fusion *fusion)
{
    moejit_gemm_desc *d = &plan->problem.shape.desc;
    MJ_REQUIRE(context);
    MJ_TRY(mj_gemm_shape_init(&plan->problem.shape, desc));
    if (fusion)
        mj_gemm_shape_fuse(&plan->problem.shape, fusion);
    MJ_TRY(choose_buckets(d, &plan->base.buckets));
    plan->problem.target = &context->jit.target;
    plan->problem.disabled = context->disabled_families;
    plan->base.op = &gemm_op;
    plan->base.context = context;
    mj_gemm_identity(&plan->problem, plan->base.identity, sizeof plan->base.identity);

    if (d->config && d->config[0]) {
        mj_candidate candidate;
        for (uint32_t i = 0; i < plan->base.buckets.count; i++)
            MJ_TRY(
                mj_gemm_build(&plan->problem, plan->base.buckets.bounds[i], d->config, &candidate));
        snprintf(plan->base.config, sizeof plan->base.config, "%s", d->config);
    }
    d->config = NULL; /* these point into the caller's memory */
    d->buckets = NULL;
    return MOEJIT_OK;
}

moejit_status mj_gemm_plan_fused(moejit_context *context, const moejit_gemm_desc *desc,
                                 const mj_fusion *fusion, moejit_plan **plan)
{
    MJ_REQUIRE(plan);
    gemm_plan *made = calloc(1, sizeof *made);
    const moejit_status status = made ? init_plan(made, context, desc, fusion) : mj_no_memory();
    *plan = status == MOEJIT_OK ? &made->base : NULL;
    if (status != MOEJIT_OK)
        free(made);
    return status;
}

moejit_status mj_gemm_check_fused(moejit_context *context, const moejit_gemm_desc *desc,
                                  const mj_fusion *fusion)
{
    gemm_plan plan = {0};
    return init_plan(&plan, context, desc, fusion);
}

moejit_status moejit_gemm_supported(moejit_context *context, const moejit_gemm_desc *desc)
{
    return mj_gemm_check_fused(context, desc, NULL);
}

const mj_gemm_shape *mj_gemm_shape_of(const moejit_plan *plan)
{
    return &problem_of(plan)->shape;
}

void mj_gemm_pair(moejit_plan *up, moejit_plan *down, int32_t handed_experts)
{
    gemm_plan *first = (gemm_plan *)up, *second = (gemm_plan *)down;
    first->pairing = second->pairing =
        (mj_pairing){&first->problem.shape, &second->problem.shape, handed_experts};
    first->partner = down;
    second->partner = up;
}

moejit_status mj_gemm_enqueue(moejit_plan *plan, const moejit_gemm_args *args,
                              const mj_gemm_params *params, mj_queue *queue)
{
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_candidate(plan, args->tokens, queue->stream, &candidate));
    return mj_gemm_launch(mj_gemm_shape_of(plan), candidate, args, params, queue);
}

moejit_status moejit_gemm(moejit_plan *plan, const moejit_gemm_args *args)
{
    moejit_gemm_args a;
    mj_gemm_params params;
    MJ_TRY(mj_plan_expect(plan, &gemm_op));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_gemm_args"));
    const mj_gemm_shape *shape = &problem_of(plan)->shape;
    MJ_TRY(mj_gemm_params_init(shape, &a, &params));
    if (shape->fusion.layer_type)
        return mj_fail(MOEJIT_ERR_INVALID, "this plan is a part of a layer, and runs only in it");
    if (!params.rows)
        return MOEJIT_OK;

    MJ_TRY(mj_check_workspace(a.workspace, a.workspace_bytes, workspace_bytes(plan, a.tokens),
                              a.tokens));

    mj_queue queue = mj_queue_of(&plan->context->jit, a.stream);
    return mj_gemm_enqueue(plan, &a, &params, &queue);
}
