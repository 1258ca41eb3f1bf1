/* The ops that add up a layer's terms, and the RMSNorm of their sum in a latent size. */
#include "moe/ops.h"

#include <stdio.h>

enum { THREADS = 256 };

typedef struct combine_plan {
    moejit_plan base;
    mj_spec spec;
    uint32_t token_threads; /* unused by the norm, which gives each token a CTA */
} combine_plan;

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    (void)tokens;
    *mj_only_step(candidate, config) = ((const combine_plan *)plan)->spec;
    return MOEJIT_OK;
}

static const mj_op combine_op = {.name = "combine", .propose = mj_propose_only, .build = build};
static const mj_op norm_op = {.name = "norm", .propose = mj_propose_only, .build = build};

/* Each token's sum has `top_k` rows of `n` features, plus the shared expert's row. If `sorted`, the
 * kernel finds the rows by their positions. */
typedef struct sum {
    uint32_t n, top_k, alignment;
    bool sorted;
    uint32_t term_type, type;
} sum;

static moejit_status plan_sum(moejit_context *context, const moejit_layer_desc *d, sum s,
                              moejit_plan **plan)
{
    const uint32_t widest = 16 / mj_type_bytes(s.term_type);
    const uint32_t run = s.alignment == 16 && s.n % widest == 0 ? widest : 1;
    MJ_TRY(mj_plan_create(context, &combine_op, sizeof(combine_plan), plan));
    combine_plan *made = (combine_plan *)*plan;
    mj_spec *spec = &made->spec;
    made->token_threads = s.n / run;
    *spec = (mj_spec){.file = "moe/combine.cu", .threads = THREADS};
    snprintf(spec->name, sizeof spec->name, "moejit_combine_%s_n%u_top%u", moejit_type_name(s.type),
             s.n, s.top_k);
    mj_define(spec, "TOP_K", s.top_k);
    mj_define(spec, "SORTED", s.sorted);
    mj_define(spec, "N", s.n);
    mj_define(spec, "RUN", run);
    mj_define_text(spec, "TERM_TYPE", moejit_type_name(s.term_type));
    mj_define_text(spec, "TYPE", moejit_type_name(s.type));
    mj_define_text(spec, "LOGITS", moejit_type_name(d->router.logits_type));
    return MOEJIT_OK;
}

moejit_status mj_plan_combine(moejit_context *context, const mj_layer_shape *s, moejit_plan **plan)
{
    /* With a latent size the sum goes to the workspace, and otherwise to the caller's output. */
    const moejit_layer_desc *d = &s->desc;
    const uint32_t alignment = mj_has_latent(s) ? 16 : d->alignment;
    return plan_sum(context, d,
                    (sum){mj_mlp_size(s, MJ_ROUTED), d->top_k, alignment, true, d->compute_type,
                          mj_routed_sum_type(s)},
                    plan);
}

moejit_status mj_plan_add_shared(moejit_context *context, const mj_layer_shape *s,
                                 moejit_plan **plan)
{
    return plan_sum(context, &s->desc,
                    (sum){s->hidden, 1, s->desc.alignment, false, s->desc.type, s->desc.type},
                    plan);
}

moejit_status mj_combine_enqueue(moejit_plan *plan, mj_combine_params params, mj_queue *queue)
{
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_candidate(plan, params.tokens, queue->stream, &candidate));
    params.ctas = (uint32_t)mj_ceil_div(
        (uint64_t)params.tokens * ((const combine_plan *)plan)->token_threads, THREADS);
    return mj_enqueue(queue, candidate->steps, params.ctas, &params);
}

moejit_status mj_plan_norm(moejit_context *context, const mj_layer_shape *s, moejit_plan **plan)
{
    const char *type = moejit_type_name(s->desc.compute_type);
    MJ_TRY(mj_plan_create(context, &norm_op, sizeof(combine_plan), plan));
    mj_spec *spec = &((combine_plan *)*plan)->spec;
    *spec = (mj_spec){.file = "moe/norm.cu", .threads = THREADS, .shared_bytes = 4 * THREADS / 32};
    snprintf(spec->name, sizeof spec->name, "moejit_norm_%s_n%u", type, s->widths[MJ_LATENT]);
    mj_define(spec, "N", s->widths[MJ_LATENT]);
    mj_define_text(spec, "TYPE", type);
    mj_define_float(spec, "EPSILON", s->desc.latent.norm_epsilon);
    return MOEJIT_OK;
}

moejit_status mj_norm_enqueue(moejit_plan *plan, mj_norm_params params, mj_queue *queue)
{
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_candidate(plan, params.tokens, queue->stream, &candidate));
    return mj_enqueue(queue, candidate->steps, params.tokens, &params);
}
