/* The op that chooses each token's experts and weights from its logits. */
#include "moe/ops.h"

#include <stdio.h>

enum { WARPS = 2 };

/* The names of the enumerators of Scoring in moe/route.cu. */
static const char *const scorings[] = {[MOEJIT_SCORING_SOFTMAX] = "softmax",
                                       [MOEJIT_SCORING_SIGMOID] = "sigmoid",
                                       [MOEJIT_SCORING_SQRT_SOFTPLUS] = "sqrt_softplus"};

typedef struct route_plan {
    moejit_plan base;
    moejit_route_desc desc;
} route_plan;

static const moejit_route_desc *desc_of(const moejit_plan *plan)
{
    return &((const route_plan *)plan)->desc;
}

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    const moejit_route_desc *d = desc_of(plan);
    const moejit_router *r = &d->router;
    const char *scoring = scorings[r->scoring];
    mj_spec *spec = mj_only_step(candidate, config);
    (void)tokens;
    *spec = (mj_spec){.file = "moe/route.cu",
                      .threads = 32 * WARPS,
                      .shared_bytes = 4 * WARPS * (r->groups > 1 ? d->experts : 1)};
    snprintf(spec->name, sizeof spec->name, "moejit_route_%s_experts%u_top%u", scoring, d->experts,
             d->top_k);
    mj_define(spec, "EXPERTS", d->experts);
    mj_define(spec, "TOP_K", d->top_k);
    mj_define_text(spec, "SCORING", scoring);
    mj_define_text(spec, "LOGITS", moejit_type_name(r->logits_type));
    mj_define(spec, "NORMALIZE", r->normalize);
    mj_define_float(spec, "FACTOR", r->factor);
    mj_define(spec, "CORRECTION", r->correction);
    mj_define(spec, "GROUPS", r->groups);
    mj_define(spec, "TOP_GROUPS", r->top_groups);
    mj_define(spec, "GROUPS_BY_BEST", (r->flags & MOEJIT_ROUTER_GROUPS_BY_BEST) != 0);
    mj_define(spec, "CORRECT_LOGITS", (r->flags & MOEJIT_ROUTER_CORRECT_LOGITS) != 0);
    return MOEJIT_OK;
}

static const mj_op route_op = {.name = "route", .propose = mj_propose_only, .build = build};

moejit_status mj_plan_route(moejit_context *context, const moejit_route_desc *desc,
                            moejit_plan **plan)
{
    moejit_route_desc resolved;
    MJ_TRY(mj_route_desc_init(&resolved, desc));
    MJ_TRY(mj_plan_create(context, &route_op, sizeof(route_plan), plan));
    ((route_plan *)*plan)->desc = resolved;
    return MOEJIT_OK;
}

moejit_status mj_route_enqueue(moejit_plan *plan, mj_route_params params, mj_queue *queue)
{
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_candidate(plan, params.tokens, queue->stream, &candidate));
    return mj_enqueue(queue, candidate->steps, mj_ceil_div(params.tokens, WARPS), &params);
}

moejit_status moejit_route(moejit_plan *plan, const moejit_route_args *args)
{
    moejit_route_args a;
    mj_route_params params;
    MJ_TRY(mj_plan_expect(plan, &route_op));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_route_args"));
    MJ_TRY(mj_route_params_init(desc_of(plan), &a, &params));
    mj_queue queue = mj_queue_of(&plan->context->jit, a.stream);
    return a.tokens ? mj_route_enqueue(plan, params, &queue) : MOEJIT_OK;
}
