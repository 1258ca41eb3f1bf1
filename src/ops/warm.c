/* Working ahead of the first run: compiling for many plans at once, and warming one. */
#include "ops/plan.h"

#include <stdlib.h>

typedef struct collection {
    mj_buffer candidates; /* of mj_candidate */
    mj_lineup lineup;
} collection;

/* Serving runs the bucket's choice. It falls back on the default, and tuning runs the whole lineup.
 */
static moejit_status collect_bucket(collection *c, const moejit_plan *plan, uint32_t bucket,
                                    bool for_tuning)
{
    mj_candidate choice;
    bool settled;
    MJ_TRY(mj_plan_choose(plan, bucket, &choice, &settled));
    mj_buffer_append(&c->candidates, &choice, sizeof choice);
    if (choice.choice != MOEJIT_CHOICE_EXPLICIT) {
        MJ_TRY(mj_plan_lineup(plan, bucket, &c->lineup));
        mj_buffer_append(&c->candidates, c->lineup.at,
                         (for_tuning && !settled ? c->lineup.count + 2 : 1) * sizeof choice);
    }
    return MOEJIT_OK;
}

static moejit_status collect_and_compile(collection *c, const moejit_compile_args *args)
{
    for (uint32_t i = 0; i < args->plan_count; i++) {
        const moejit_plan *plan = args->plans[i];
        for (uint32_t j = 0; j < (args->token_count ? args->token_count : plan->buckets.count); j++)
            MJ_TRY(collect_bucket(
                c, plan, args->token_count ? mj_bucket_of(&plan->buckets, args->tokens[j]) : j,
                args->candidates));
    }
    if (args->packer)
        mj_buffer_append(&c->candidates,
                         &(mj_candidate){.step_count = 1, .steps = {{.spec = mj_pack_spec}}},
                         sizeof(mj_candidate));
    MJ_TRY(mj_buffer_status(&c->candidates));
    return mj_get_kernels(&args->plans[0]->context->jit, (mj_candidate *)c->candidates.data,
                          c->candidates.size / sizeof(mj_candidate));
}

moejit_status moejit_compile(const moejit_compile_args *args)
{
    moejit_compile_args a;
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_compile_args"));
    if (!a.plan_count)
        return MOEJIT_OK;
    MJ_REQUIRE(a.plans);
    if (a.token_count)
        MJ_REQUIRE(a.tokens);
    for (uint32_t i = 0; i < a.plan_count; i++)
        if (!a.plans[i] || a.plans[i]->context != a.plans[0]->context)
            return mj_fail(MOEJIT_ERR_INVALID,
                           "plans[%u] is NULL, or of another context than plans[0]", i);

    collection *c = calloc(1, sizeof *c);
    if (!c)
        return mj_no_memory();
    pthread_mutex_lock(&a.plans[0]->context->lock);
    const moejit_status status = collect_and_compile(c, &a);
    pthread_mutex_unlock(&a.plans[0]->context->lock);
    mj_buffer_free(&c->candidates);
    free(c);
    return status;
}

/* Whether any of the buckets still has tuning ahead, or a choice to compile. */
static bool has_unsettled(moejit_plan *plan, uint32_t first, uint32_t last)
{
    mj_candidate choice;
    bool settled = true;
    pthread_mutex_lock(&plan->context->lock);
    for (uint32_t bucket = first; bucket <= last && settled; bucket++)
        if (!plan->slots[bucket].ready &&
            mj_plan_choose(plan, bucket, &choice, &settled) != MOEJIT_OK)
            break;
    pthread_mutex_unlock(&plan->context->lock);
    return !settled;
}

moejit_status moejit_plan_warm(moejit_plan *plan, uint32_t tokens, void *stream)
{
    bool capturing;
    MJ_REQUIRE(plan);
    const moejit_context *context = plan->context;
    MJ_TRY(mj_context_enter(context));
    MJ_TRY(mj_is_capturing(&context->device, stream, &capturing));
    if (capturing)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "a plan can't be warmed while its stream is capturing a graph");

    /* One batch keeps all cores busy. What it fails to compile, each bucket meets again and
     * reports. */
    const uint32_t first = tokens ? mj_bucket_of(&plan->buckets, tokens) : 0,
                   last = tokens ? first : plan->buckets.count - 1;
    if (first != last && context->mode != MOEJIT_MODE_CACHE_ONLY &&
        has_unsettled(plan, first, last))
        moejit_compile(&(moejit_compile_args){.struct_size = sizeof(moejit_compile_args),
                                              .plan_count = 1,
                                              .plans = &plan,
                                              .candidates = context->mode == MOEJIT_MODE_TUNE});
    for (uint32_t bucket = first; bucket <= last; bucket++) {
        const mj_candidate *candidate;
        MJ_TRY(mj_plan_candidate(plan, plan->buckets.bounds[bucket], stream, &candidate));
    }
    return MOEJIT_OK;
}
