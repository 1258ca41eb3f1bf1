#include "ops/enqueue.h"

#include <stdio.h>

enum { THREADS = 256 };

typedef struct combine_plan {
    moejit_plan base;
    mj_spec spec;
    uint32_t token_threads;
} combine_plan;

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    (void)tokens;
    *mj_only_step(candidate, config) = ((const combine_plan *)plan)->spec;
    return MOEJIT_OK;
}

static const mj_op combine_op = {.name = "combine", .propose = mj_propose_only, .build = build};

moejit_status mj_combine_plan(moejit_context *context, const moejit_layer_desc *d,
                              moejit_plan **plan)
{
    const uint32_t hidden = d->routed.down.weights.n, widest = 16 / mj_type_bytes(d->type);
    const uint32_t run = d->alignment == 16 && hidden % widest == 0 ? widest : 1;
    MJ_TRY(mj_plan_create(context, &combine_op, sizeof(combine_plan), plan));
    combine_plan *made = (combine_plan *)*plan;
    mj_spec *spec = &made->spec;
    made->token_threads = hidden / run;
    *spec = (mj_spec){.file = "moe/combine.cu", .threads = THREADS};
    snprintf(spec->name, sizeof spec->name, "moejit_combine_%s_n%u_top%u",
             moejit_type_name(d->type), hidden, d->top_k);
    mj_define(spec, "TOP_K", d->top_k);
    mj_define(spec, "N", hidden);
    mj_define(spec, "RUN", run);
    mj_define_text(spec, "TYPE", moejit_type_name(d->type));
    mj_define_text(spec, "LOGITS", moejit_type_name(d->router.logits_type));
    return MOEJIT_OK;
}

moejit_status mj_combine_enqueue(moejit_plan *plan, mj_combine_params params, mj_queue *queue)
{
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_candidate(plan, params.tokens, queue->stream, &candidate));
    params.blocks = (uint32_t)mj_ceil_div(
        (uint64_t)params.tokens * ((const combine_plan *)plan)->token_threads, THREADS);
    return mj_enqueue(queue, candidate->steps, params.blocks, &params);
}
