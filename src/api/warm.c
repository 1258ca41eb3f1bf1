/* Working ahead of the first run: compiling for many plans at once, and warming one. */
#include "api/warm.h"

#include <stdlib.h>
#include <string.h>

moejit_status mj_each_bucket(moejit_plan *plan, uint32_t tokens, mj_bucket_visitor *visit,
                             void *data)
{
    const mj_plan_part whole = {.plan = plan, .first = 1, .last = UINT32_MAX};
    const uint64_t most = mj_min(mj_or(tokens, UINT32_MAX), mj_or(plan->chunk_tokens, UINT32_MAX));
    /* A batch longer than a chunk is cut into nearly equal chunks, each at least half the
     * longest. */
    const uint64_t fewest = tokens > most ? most / 2 : tokens;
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

const mj_need *mj_find_need(const mj_buffer *needs, const char *key)
{
    const mj_need *all = (const mj_need *)needs->data;
    for (size_t i = 0; i < needs->size / sizeof *all; i++)
        if (!strncmp(all[i].key, key, MOEJIT_KEY_SIZE - 1))
            return &all[i];
    return NULL;
}

typedef struct collection {
    mj_coverage coverage;
    mj_buffer *needs;
    const moejit_plan *plan; /* the plan and the bucket being visited */
    uint32_t tokens;
    mj_lineup lineup;
} collection;

/* Adds the candidate's kernels to the needs. A failure is kept in the buffer's `failed` flag. */
static void add_steps(const collection *c, const mj_candidate *candidate)
{
    const mj_jit *jit = &c->plan->context->jit;
    for (uint32_t i = 0; i < candidate->step_count; i++) {
        mj_need need = {candidate->steps[i].spec};
        if (mj_kernel_key(&jit->templates, &jit->target, &need.spec, need.key) != MOEJIT_OK)
            c->needs->failed = true;
        else if (!mj_find_need(c->needs, need.key))
            mj_buffer_append(c->needs, &need, sizeof need);
    }
}

/* A winner that can't be built is skipped, as a run would skip it. */
static void add_winner(void *data, const mj_winner *winner)
{
    const collection *c = data;
    mj_candidate candidate;
    if (c->plan->op->build(c->plan, c->tokens, winner->config, &candidate) == MOEJIT_OK)
        add_steps(c, &candidate);
}

/* Collects the bucket's choice, the winners that other GPUs of the target would choose, and the
 * default on which a run falls back. If the bucket is to be tuned, it also collects all its
 * candidates. */
static moejit_status collect_bucket(void *data, moejit_plan *plan, uint32_t bucket)
{
    collection *c = data;
    mj_candidate choice;
    bool settled;
    c->plan = plan;
    c->tokens = plan->buckets.bounds[bucket];
    MJ_TRY(mj_plan_choose(plan, bucket, &choice, &settled));
    add_steps(c, &choice);
    if (choice.choice == MOEJIT_CHOICE_EXPLICIT)
        return MOEJIT_OK;
    if (plan->op->race)
        mj_winners_visit(&plan->context->jit, plan->identity, c->tokens, add_winner, c);
    if (c->coverage == MJ_TO_TUNE_AFRESH || (c->coverage == MJ_TO_TUNE && !settled)) {
        MJ_TRY(mj_plan_lineup(plan, bucket, &c->lineup));
        for (size_t i = 0; i < c->lineup.count + MJ_HELPERS; i++)
            add_steps(c, &c->lineup.at[i]);
    } else if (choice.choice == MOEJIT_CHOICE_STORED) { /* Otherwise it was the default already. */
        MJ_TRY(mj_plan_default(plan, bucket, &choice, &settled));
        add_steps(c, &choice);
    }
    return MOEJIT_OK;
}

moejit_status mj_add_needs(moejit_plan *plan, uint32_t tokens, mj_coverage coverage,
                           mj_buffer *needs)
{
    collection *c = calloc(1, sizeof *c);
    if (!c)
        return mj_no_memory();
    c->coverage = coverage;
    c->needs = needs;
    const moejit_status status = mj_each_bucket(plan, tokens, collect_bucket, c);
    free(c);
    return status == MOEJIT_OK ? mj_buffer_status(needs) : status;
}

static moejit_status collect_and_compile(const moejit_compile_args *args, mj_buffer *needs)
{
    moejit_context *context = args->plans[0]->context;
    const mj_coverage coverage = !args->candidates     ? MJ_TO_SERVE
                                 : context->jit.device ? MJ_TO_TUNE
                                                       : MJ_TO_TUNE_AFRESH;
    for (uint32_t i = 0; i < args->plan_count; i++)
        for (uint32_t j = 0; j < mj_or(args->token_count, 1); j++)
            MJ_TRY(mj_add_needs(args->plans[i],
                                args->token_count ? (uint32_t)mj_max(args->tokens[j], 1) : 0,
                                coverage, needs));
    if (args->packer)
        MJ_TRY(mj_add_needs(context->packer, 0, coverage, needs));

    mj_need *all = (mj_need *)needs->data;
    const size_t count = needs->size / sizeof *all;
    mj_request *requests = calloc(count + 1, sizeof *requests);
    if (!requests)
        return mj_no_memory();
    for (size_t i = 0; i < count; i++)
        requests[i] = (mj_request){&all[i].spec, &all[i].kernel};
    const moejit_status status = mj_jit_get(&context->jit, requests, count);
    free(requests);
    return status;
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

    mj_buffer needs = {0};
    pthread_mutex_lock(&a.plans[0]->context->lock);
    const moejit_status status = collect_and_compile(&a, &needs);
    pthread_mutex_unlock(&a.plans[0]->context->lock);
    mj_buffer_free(&needs);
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
    return mj_plan_warm_bucket(plan, bucket, stream);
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

    /* Compiling all the buckets in one batch keeps every core busy. Its status is ignored: a bucket
     * whose kernel failed meets the error again below, and reports it. */
    uint32_t unsettled = 0;
    if (context->mode != MOEJIT_MODE_CACHE_ONLY && (!tokens || plan->part_count))
        mj_each_bucket(plan, tokens, count_unsettled, &unsettled);
    if (unsettled)
        moejit_compile(&(moejit_compile_args){.struct_size = sizeof(moejit_compile_args),
                                              .plan_count = 1,
                                              .plans = &plan,
                                              .tokens = &tokens,
                                              .token_count = tokens > 0,
                                              .candidates = context->mode == MOEJIT_MODE_TUNE});
    return mj_each_bucket(plan, tokens, make_ready, stream);
}
