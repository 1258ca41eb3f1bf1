/* Tuning one bucket: compile its candidates, race them, and store the winner. */
#include "plan/plan.h"

#include "tune/winners.h"
#include "util/numbers.h"

#include <stdlib.h>

moejit_status mj_plan_lineup(const moejit_plan *plan, uint32_t bucket, mj_lineup *lineup)
{
    const uint32_t tokens = plan->buckets.bounds[bucket];
    mj_proposals proposals;
    plan->op->propose(plan, tokens, &proposals);
    lineup->count = proposals.count;
    for (size_t i = 0; i < proposals.count; i++)
        MJ_TRY(plan->op->build(plan, tokens, proposals.configs[i], &lineup->at[i]));
    mj_candidate *helpers = &lineup->at[lineup->count];
    for (int i = 0; i < MJ_HELPERS; i++)
        helpers[i].step_count = 0;
    return lineup->count > 1 ? plan->op->build_helpers(plan, tokens, helpers) : MOEJIT_OK;
}

static bool has_kernels(const mj_candidate *candidate)
{
    for (uint32_t i = 0; i < candidate->step_count; i++)
        if (!candidate->steps[i].kernel)
            return false;
    return true;
}

/* A candidate that fails to compile is left out of the race. Any other failure ends the tuning,
 * since a slower candidate would otherwise be stored as the winner. */
static moejit_status load_lineup(mj_jit *jit, mj_lineup *lineup)
{
    const moejit_status status = mj_get_kernels(jit, lineup->at, lineup->count + MJ_HELPERS);
    if (status != MOEJIT_OK && status != MOEJIT_ERR_COMPILE)
        return status;
    for (size_t i = 0; i < lineup->count + MJ_HELPERS; i++) {
        if (has_kernels(&lineup->at[i])) {
            MJ_TRY(mj_load_kernels(jit, &lineup->at[i]));
        } else if (i < lineup->count) {
            mj_log(jit->reporter, MOEJIT_LOG_WARNING,
                   "%s does not compile, and sits out; the first error: %s", lineup->at[i].config,
                   moejit_last_error());
            lineup->at[i].step_count = 0;
        } else {
            return status;
        }
    }
    return MOEJIT_OK;
}

static moejit_status tune_lineup(moejit_plan *plan, uint32_t bucket, mj_stream stream,
                                 mj_lineup *lineup, mj_candidate *winner)
{
    moejit_context *context = plan->context;
    const uint32_t tokens = plan->buckets.bounds[bucket];
    MJ_TRY(mj_plan_lineup(plan, bucket, lineup));
    MJ_TRY(load_lineup(&context->jit, lineup));
    /* The caller's queued work would skew the times, so it must finish first. */
    MJ_TRY(MJ_CU(context->device.cu, cuStreamSynchronize, stream));

    mj_race race = {.count = lineup->count};
    const double start = mj_seconds();
    mj_progress(&context->reporter, "tuning", 0, 1);
    const mj_candidate *helpers = &lineup->at[lineup->count];
    moejit_status status = plan->op->race(plan, tokens, lineup->at, helpers, &race);
    /* Streams and graphs take memory from the driver, so the race runs again after the host's
     * reclaim callback has had a chance to release some. */
    if (mj_jit_reclaim(&context->jit, status)) {
        race = (mj_race){.count = lineup->count};
        status = plan->op->race(plan, tokens, lineup->at, helpers, &race);
    }
    mj_progress(&context->reporter, "tuning", 1, 1);
    context->tune_seconds += mj_seconds() - start;
    MJ_TRY(status);

    for (size_t i = 0; i < race.count; i++)
        mj_log(&context->reporter, MOEJIT_LOG_DEBUG, "%u tokens: %.2f us for %s", tokens,
               race.microseconds[i], lineup->at[i].config);
    *winner = lineup->at[race.winner];
    winner->choice = MOEJIT_CHOICE_TUNED;
    context->buckets_tuned++;
    if (mj_winner_write(&context->jit, plan->identity, tokens, winner->config,
                        race.microseconds[race.winner]))
        mj_cache_bear_failure(&context->jit.cache, &context->winners_unsaved);
    mj_log(&context->reporter, MOEJIT_LOG_INFO,
           "tuned %u tokens: %s takes %.2f us, the default %.2f us; %s", tokens, winner->config,
           race.microseconds[race.winner], race.microseconds[0], plan->identity);
    return MOEJIT_OK;
}

moejit_status mj_plan_tune(moejit_plan *plan, uint32_t bucket, mj_stream stream,
                           mj_candidate *winner)
{
    mj_lineup *lineup = malloc(sizeof *lineup);
    const moejit_status status =
        lineup ? tune_lineup(plan, bucket, stream, lineup, winner) : mj_no_memory();
    free(lineup);
    return status;
}
