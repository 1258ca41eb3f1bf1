/* Choosing what a bucket runs, and getting it ready. */
#include "plan/plan.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_RETRY_SECONDS = 10 };

moejit_status mj_plan_create(moejit_context *context, const mj_op *op, size_t bytes,
                             moejit_plan **plan)
{
    *plan = calloc(1, bytes);
    if (!*plan)
        return mj_no_memory();
    (*plan)->op = op;
    (*plan)->context = context;
    (*plan)->buckets = (mj_buckets){.count = 1, .bounds = {1}};
    return MOEJIT_OK;
}

void mj_plan_add_part(moejit_plan *plan, mj_plan_part part)
{
    part.plan->whole = plan;
    plan->parts[plan->part_count++] = part;
}

mj_spec *mj_only_step(mj_candidate *candidate, const char *config)
{
    *candidate = (mj_candidate){.step_count = 1};
    snprintf(candidate->config, sizeof candidate->config, "%s", config);
    return &candidate->steps[0].spec;
}

void mj_propose_only(const moejit_plan *plan, uint32_t tokens, mj_proposals *proposals)
{
    (void)tokens;
    proposals->count = 1;
    snprintf(proposals->configs[0], sizeof *proposals->configs, "%s", plan->op->name);
}

moejit_status mj_plan_expect(const moejit_plan *plan, const mj_op *op)
{
    if (!plan || plan->op != op)
        return mj_fail(MOEJIT_ERR_INVALID, "a %s needs a %s plan, but got %s", op->name, op->name,
                       plan ? plan->op->name : "NULL");
    return MOEJIT_OK;
}

void moejit_plan_destroy(moejit_plan *plan)
{
    if (!plan)
        return;
    for (uint32_t i = 0; i < plan->part_count; i++)
        moejit_plan_destroy(plan->parts[i].plan);
    for (size_t i = 0; i < MJ_MAX_BUCKETS; i++) {
        free(plan->slots[i].ready);
        free(plan->slots[i].retired);
        free(plan->slots[i].provisional);
    }
    mj_buffer_free(&plan->record);
    free(plan);
}

uint64_t moejit_plan_workspace_bytes(const moejit_plan *plan, uint32_t tokens)
{
    return plan && plan->op->workspace_bytes ? plan->op->workspace_bytes(plan, tokens) : 0;
}

moejit_status mj_get_kernels(mj_jit *jit, mj_candidate *candidates, size_t count)
{
    mj_request *requests = calloc(count * MJ_MAX_STEPS + 1, sizeof *requests);
    if (!requests)
        return mj_no_memory();
    size_t used = 0;
    for (mj_candidate *c = candidates; c < candidates + count; c++)
        for (mj_step *step = c->steps; step < c->steps + c->step_count; step++)
            requests[used++] = (mj_request){&step->spec, &step->kernel};
    const moejit_status status = mj_jit_get(jit, requests, used);
    free(requests);
    return status;
}

moejit_status mj_load_kernels(mj_jit *jit, const mj_candidate *candidate)
{
    for (uint32_t i = 0; i < candidate->step_count; i++)
        MJ_TRY(mj_jit_load(jit, candidate->steps[i].kernel));
    return MOEJIT_OK;
}

moejit_status mj_plan_default(const moejit_plan *plan, uint32_t bucket, mj_candidate *candidate,
                              bool *settled)
{
    const uint32_t tokens = plan->buckets.bounds[bucket];
    mj_proposals proposals;
    plan->op->propose(plan, tokens, &proposals);
    *settled = proposals.count == 1;
    return plan->op->build(plan, tokens, proposals.configs[0], candidate);
}

moejit_status mj_plan_choose(const moejit_plan *plan, uint32_t bucket, mj_candidate *candidate,
                             bool *settled)
{
    const uint32_t tokens = plan->buckets.bounds[bucket];
    mj_winner winner;
    if (plan->config[0]) {
        MJ_TRY(plan->op->build(plan, tokens, plan->config, candidate));
        candidate->choice = MOEJIT_CHOICE_EXPLICIT;
        *settled = true;
        return MOEJIT_OK;
    }
    if (plan->op->race && mj_winner_read(&plan->context->jit, plan->identity, tokens, &winner)) {
        if (plan->op->build(plan, tokens, winner.config, candidate) == MOEJIT_OK) {
            candidate->choice = MOEJIT_CHOICE_STORED;
            *settled = mj_winner_is_current(&plan->context->jit, &winner);
            return MOEJIT_OK;
        }
        mj_log(&plan->context->reporter, MOEJIT_LOG_WARNING, "ignoring a stored winner: %s",
               moejit_last_error());
    }
    return mj_plan_default(plan, bucket, candidate, settled);
}

/* If a stored winner's kernel is not cached and can't be compiled, the bucket falls back on its
 * default, which the cache may hold. */
static moejit_status load_untuned(const moejit_plan *plan, uint32_t bucket, mj_candidate *candidate)
{
    mj_jit *jit = &plan->context->jit;
    moejit_status status = mj_get_kernels(jit, candidate, 1);
    if (status != MOEJIT_OK && candidate->choice == MOEJIT_CHOICE_STORED) {
        bool settled;
        mj_log(jit->reporter, MOEJIT_LOG_WARNING, "the stored winner %s yields to the default: %s",
               candidate->config, moejit_last_error());
        MJ_TRY(mj_plan_default(plan, bucket, candidate, &settled));
        status = mj_get_kernels(jit, candidate, 1);
    }
    return status == MOEJIT_OK ? mj_load_kernels(jit, candidate) : status;
}

/* Why a bucket is being prepared. */
typedef enum occasion { RUN, CAPTURE, WARM } occasion;

/* Fills in `candidate`. It is `final` unless a later run should tune the bucket. */
static moejit_status make_ready(moejit_plan *plan, uint32_t bucket, mj_stream stream, occasion why,
                                mj_candidate *candidate, bool *final)
{
    const moejit_context *context = plan->context;
    const uint32_t tokens = plan->buckets.bounds[bucket];
    mj_slot *slot = &plan->slots[bucket];
    bool settled;
    MJ_TRY(mj_plan_choose(plan, bucket, candidate, &settled));
    *final = true;
    if (settled || context->mode != MOEJIT_MODE_TUNE) {
        MJ_TRY(load_untuned(plan, bucket, candidate));
        slot->lacked_memory = false;
        return MOEJIT_OK;
    }
    if (why == CAPTURE) {
        mj_log(&context->reporter, MOEJIT_LOG_WARNING,
               "a graph capture runs %s untuned for %u tokens; warm the plan first to tune it",
               candidate->config, tokens);
        *final = false;
        return load_untuned(plan, bucket, candidate);
    }
    const moejit_status tuned = mj_plan_tune(plan, bucket, stream, candidate);
    slot->lacked_memory = tuned == MOEJIT_ERR_NO_MEMORY;
    if (tuned == MOEJIT_OK)
        return MOEJIT_OK;
    mj_log(&context->reporter, MOEJIT_LOG_WARNING, "keeping %s untuned for %u tokens%s: %s",
           candidate->config, tokens, slot->lacked_memory ? ", until there is memory" : "",
           moejit_last_error());
    /* Each attempt may make the host's allocator flush its cache, so the wait between attempts
     * doubles. */
    slot->retry_wait = fmax(FIRST_RETRY_SECONDS, 2 * slot->retry_wait);
    slot->retry_at = mj_seconds() + slot->retry_wait;
    *final = why == WARM || !slot->lacked_memory;
    return load_untuned(plan, bucket, candidate);
}

/* Adds to the message of a miss the command that compiles all that the plan needs. */
static moejit_status name_cure(const moejit_plan *plan, moejit_status status)
{
    const mj_jit *jit = &plan->context->jit;
    const mj_buffer *record = plan->whole ? &plan->whole->record : &plan->record;
    if (status != MOEJIT_ERR_NOT_CACHED && status != MOEJIT_ERR_NO_COMPILER)
        return status;
    mj_set_error(MOEJIT_ERR_NOT_CACHED,
                 "%s. To cure it, run this where there is NVRTC: moejit warm --arch %s --cuda %d",
                 moejit_last_error(), jit->target.name, jit->newest_major > 12 ? 13 : 12);
    if (strlen(moejit_last_error()) + record->size + 64 < MJ_ERROR_SIZE)
        return mj_fail(status, "%s --plan '%s'", moejit_last_error(), record->data);
    return mj_fail(status, "%s --plans FILE, after a start with MOEJIT_RECORD=FILE",
                   moejit_last_error());
}

/* Returns the candidate that this occasion can use, or NULL if the bucket must be prepared
 * first. */
static const mj_candidate *prepared_for(const mj_slot *slot, occasion why)
{
    if (why == WARM)
        return slot->lacked_memory ? NULL : slot->ready;
    if (slot->ready)
        return slot->ready;
    return why == CAPTURE || mj_seconds() < slot->retry_at ? slot->provisional : NULL;
}

/* Takes ownership of the candidate, and returns the one to run. The new one is freed if it is no
 * better than what the slot has. */
static const mj_candidate *install(mj_slot *slot, mj_candidate *candidate, bool final)
{
    const mj_candidate *same = slot->ready ? (slot->lacked_memory ? slot->ready : NULL)
                               : final     ? NULL
                                           : slot->provisional;
    if (same) {
        free(candidate);
        return same;
    }
    if (final)
        slot->retired = atomic_exchange(&slot->ready, candidate);
    else
        slot->provisional = candidate;
    return candidate;
}

static moejit_status prepare_slot(moejit_plan *plan, uint32_t bucket, mj_stream stream,
                                  occasion why, const mj_candidate **out)
{
    mj_slot *slot = &plan->slots[bucket];
    bool capturing, final;
    MJ_TRY(mj_is_capturing(&plan->context->device, stream, &capturing));
    why = capturing ? CAPTURE : why;
    *out = prepared_for(slot, why);
    if (*out)
        return MOEJIT_OK;

    mj_candidate *candidate = malloc(sizeof *candidate);
    const moejit_status status =
        candidate ? make_ready(plan, bucket, stream, why, candidate, &final) : mj_no_memory();
    if (status != MOEJIT_OK) {
        free(candidate);
        return name_cure(plan, status);
    }
    const bool is_first = !slot->ready && !slot->provisional;
    plan->context->winners_used += is_first && candidate->choice == MOEJIT_CHOICE_STORED;
    *out = install(slot, candidate, final);
    return MOEJIT_OK;
}

static moejit_status prepare(moejit_plan *plan, uint32_t bucket, mj_stream stream, occasion why,
                             const mj_candidate **candidate)
{
    moejit_context *context = plan->context;
    pthread_mutex_lock(&context->lock);
    const unsigned capture_mode = mj_relax_capture(&context->device);
    const moejit_status status = prepare_slot(plan, bucket, stream, why, candidate);
    mj_restore_capture(&context->device, capture_mode);
    pthread_mutex_unlock(&context->lock);
    return status;
}

moejit_status mj_plan_prepare(moejit_plan *plan, uint32_t bucket, mj_stream stream,
                              const mj_candidate **candidate)
{
    return prepare(plan, bucket, stream, RUN, candidate);
}

moejit_status mj_plan_warm_bucket(moejit_plan *plan, uint32_t bucket, mj_stream stream)
{
    const mj_candidate *candidate;
    return prepare(plan, bucket, stream, WARM, &candidate);
}
