/* Working ahead of the first run: compiling for many plans at once, and warming one. */
#include "ops/plan.h"

#include "util/numbers.h"

#include <stdlib.h>

typedef moejit_status visit_fn(void *data, moejit_plan *plan, uint32_t bucket);

/* Visits the buckets that runs of `tokens` use, or with 0 those of any run. */
static moejit_status each_bucket(moejit_plan *plan, uint32_t tokens, visit_fn *visit, void *data)
{
    const mj_plan_part whole = {.plan = plan, .first = 1, .last = UINT32_MAX};

    const uint64_t most = mj_min(mj_or(tokens, UINT32_MAX), mj_or(plan->chunk_tokens, UINT32_MAX));
    const uint64_t fewest = tokens > most ? most / 2 : tokens; /* chunks are of even sizes */
    for (uint32_t index = 0; index == 0 || index < plan->part_count; index++) {
        const mj_plan_part *part = plan->part_count ? &plan->parts[index] : &whole;
        const uint32_t first = (uint32_t)mj_max(fewest, part->first),
                       last = (uint32_t)mj_min(most, part->last);
        const mj_buckets *buckets = &part->plan->buckets;
        for (uint32_t i = mj_bucket_of(buckets, first);
             first <= last && i <= mj_bucket_of(buckets, last); i++)
            MJ_TRY(visit(data, part->plan, i));
    }
    return MOEJIT_OK;
}

typedef struct collection {
    bool for_tuning;
    mj_buffer candidates; /* of mj_candidate */
    mj_lineup lineup;
} collection;

/* Serving runs the bucket's choice. It falls back on the default, and tuning runs the whole lineup.
 */
static moejit_status collect_bucket(void *data, moejit_plan *plan, uint32_t bucket)
{
    collection *c = data;
    mj_candidate choice;
    bool settled;
    MJ_TRY(mj_plan_choose(plan, bucket, &choice, &settled));
    mj_buffer_append(&c->candidates, &choice, sizeof choice);
    if (choice.choice != MOEJIT_CHOICE_EXPLICIT) {
        MJ_TRY(mj_plan_lineup(plan, bucket, &c->lineup));
        mj_buffer_append(&c->candidates, c->lineup.at,
                         (c->for_tuning && !settled ? c->lineup.count + 2 : 1) * sizeof choice);
    }
    return MOEJIT_OK;
}

static moejit_status collect_and_compile(collection *c, const moejit_compile_args *args)
{
    c->for_tuning = args->candidates;
    for (uint32_t i = 0; i < args->plan_count; i++)
        for (uint32_t j = 0; j < mj_or(args->token_count, 1); j++)
            MJ_TRY(each_bucket(args->plans[i],
                               args->token_count ? (uint32_t)mj_max(args->tokens[j], 1) : 0,
                               collect_bucket, c));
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

/* Counts the buckets that still have tuning ahead, or a choice to compile. */
static moejit_status count_unsettled(void *count, moejit_plan *plan, uint32_t bucket)
{
    mj_candidate choice;
    bool settled = true;
    pthread_mutex_lock(&plan->context->lock);
    if (!plan->slots[bucket].ready && mj_plan_choose(plan, bucket, &choice, &settled) == MOEJIT_OK)
        *(uint32_t *)count += !settled;
    pthread_mutex_unlock(&plan->context->lock);
    return MOEJIT_OK;
}

static moejit_status make_ready(void *stream, moejit_plan *plan, uint32_t bucket)
{
    const mj_candidate *candidate;
    return mj_plan_candidate(plan, plan->buckets.bounds[bucket], stream, &candidate);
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
    uint32_t unsettled = 0;
    if (context->mode != MOEJIT_MODE_CACHE_ONLY && (!tokens || plan->part_count))
        each_bucket(plan, tokens, count_unsettled, &unsettled);
    if (unsettled)
        moejit_compile(&(moejit_compile_args){.struct_size = sizeof(moejit_compile_args),
                                              .plan_count = 1,
                                              .plans = &plan,
                                              .tokens = &tokens,
                                              .token_count = tokens > 0,
                                              .candidates = context->mode == MOEJIT_MODE_TUNE});
    return each_bucket(plan, tokens, make_ready, stream);
}
