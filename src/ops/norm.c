/* The RMSNorm of a layer with a latent size. */
#include "ops/layer.h"

#include <stdio.h>

enum { THREADS = 256 };

typedef struct norm_plan {
    moejit_plan base;
    mj_spec spec;
} norm_plan;

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    (void)tokens;
    *mj_only_step(candidate, config) = ((const norm_plan *)plan)->spec;
    return MOEJIT_OK;
}

static const mj_op norm_op = {.name = "norm", .propose = mj_propose_only, .build = build};

moejit_status mj_norm_plan(moejit_context *context, const mj_layer_shape *s, moejit_plan **plan)
{
    const char *type = moejit_type_name(s->desc.type);
    MJ_TRY(mj_plan_create(context, &norm_op, sizeof(norm_plan), plan));
    mj_spec *spec = &((norm_plan *)*plan)->spec;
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
