/* The op that chooses each token's experts and weights from its logits, and the fused router, with
 * which a layer also makes those logits. */
#include "moe/ops.h"

#include <stdio.h>

enum { WARPS = 2, FUSED_WARPS = 16, FUSED_CLUSTER = 8 };

/* In the fused router, one cluster reads all the weights for one token. Larger weights need more
 * SMs than a cluster has, and more tokens need more clusters than a GPU runs at once. */
enum { MOST_FUSED_BYTES = 1200 << 10, MOST_FUSED_TOKENS = 8 };

/* The names of the enumerators of Scoring in moe/choose.cuh. */
static const char *const scorings[] = {[MOEJIT_SCORING_SOFTMAX] = "softmax",
                                       [MOEJIT_SCORING_SIGMOID] = "sigmoid",
                                       [MOEJIT_SCORING_SQRT_SOFTPLUS] = "sqrt_softplus"};

typedef struct route_plan {
    moejit_plan base;
    moejit_route_desc desc;
    moejit_gemm_desc linear; /* for the fused router */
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

static moejit_status build_fused(const moejit_plan *plan, uint32_t tokens, const char *config,
                                 mj_candidate *candidate)
{
    const moejit_route_desc *d = desc_of(plan);
    const moejit_gemm_desc *linear = &((const route_plan *)plan)->linear;
    mj_spec *spec = &candidate->steps->spec;
    MJ_TRY(build(plan, tokens, config, candidate));
    candidate->steps->cluster = FUSED_CLUSTER;
    spec->file = "moe/fused_route.cu";
    spec->threads = 32 * FUSED_WARPS;
    spec->shared_bytes = 8 + 8 * d->experts; /* an mbarrier, the logits and the scores */
    mj_append(spec->name, sizeof spec->name, "_fused_k%u", linear->weights.k);
    mj_define(spec, "CLUSTER", FUSED_CLUSTER);
    mj_define(spec, "N", linear->weights.n);
    mj_define(spec, "K", linear->weights.k);
    mj_define_text(spec, "INPUT", moejit_type_name(linear->input_type));
    mj_define_text(spec, "ELEMENT", moejit_type_name(linear->weights.format.element));
    mj_define_text(spec, "BIAS", moejit_type_name(linear->bias_type));
    return MOEJIT_OK;
}

static const mj_op route_op = {.name = "route", .propose = mj_propose_only, .build = build},
                   fused_op = {.name = "route", .propose = mj_propose_only, .build = build_fused};

moejit_status mj_plan_route(moejit_context *context, const moejit_route_desc *desc,
                            moejit_plan **plan)
{
    moejit_route_desc resolved;
    MJ_TRY(mj_route_desc_init(&resolved, desc));
    MJ_TRY(mj_plan_create(context, &route_op, sizeof(route_plan), plan));
    ((route_plan *)*plan)->desc = resolved;
    return MOEJIT_OK;
}

/* Under batch invariance, every batch must sum its logits in the order of the GEMM. */
uint32_t mj_fused_route_tokens(const moejit_context *context, const mj_layer_shape *s)
{
    const moejit_layer_desc *d = &s->desc;
    if (!mj_makes_logits(s) || !context->jit.target.has_clusters || d->batch_invariant ||
        d->max_multiprocessors || (d->router_linear.config && d->router_linear.config[0]))
        return 0;
    const moejit_gemm_desc desc = mj_linear_desc(s, MJ_ROUTER, MJ_UP);
    mj_gemm_shape g;
    const bool suits = mj_gemm_shape_init(&g, &desc) == MOEJIT_OK && !g.packed &&
                       mj_is_wide_float(g.weights.type) && !g.weights.recipe &&
                       !g.weights.by_column && g.weights.alignment == 16 &&
                       g.input.alignment == 16 && s->hidden % 8 == 0;
    return suits && g.layout.expert_bytes <= MOST_FUSED_BYTES ? MOST_FUSED_TOKENS : 0;
}

moejit_status mj_plan_fused_route(moejit_context *context, const mj_layer_shape *shape,
                                  moejit_plan **plan)
{
    MJ_TRY(mj_plan_create(context, &fused_op, sizeof(route_plan), plan));
    ((route_plan *)*plan)->desc = shape->route;
    ((route_plan *)*plan)->linear = mj_linear_desc(shape, MJ_ROUTER, MJ_UP);
    return MOEJIT_OK;
}

moejit_status mj_route_enqueue(moejit_plan *plan, mj_route_params params, mj_queue *queue)
{
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_candidate(plan, params.tokens, queue->stream, &candidate));
    const uint64_t ctas = plan->op == &fused_op ? (uint64_t)params.tokens * FUSED_CLUSTER
                                                : mj_ceil_div(params.tokens, WARPS);
    return mj_enqueue(queue, candidate->steps, ctas, &params);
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
