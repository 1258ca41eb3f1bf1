/* What plans of every op share: choosing, compiling, tuning and keeping each bucket's candidate. */
#pragma once

#include "plan/candidate.h"
#include "plan/context.h"
#include "tune/buckets.h"
#include "tune/winners.h"
#include "util/numbers.h"

#include <stdatomic.h>

/* The kernels that a race runs besides its candidates: one that computes a reference, one that
 * compares a candidate with it, and any that the candidates are timed together with. */
enum { MJ_REFERENCE, MJ_COMPARER, MJ_PARTNER, MJ_HELPERS };

/* What an op gives the code that all plans share. Except in `workspace_bytes`, `tokens` is a
 * bucket's bound. */
typedef struct mj_op {
    const char *name;
    void (*propose)(const moejit_plan *plan, uint32_t tokens, mj_proposals *proposals);
    moejit_status (*build)(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate);
    uint64_t (*workspace_bytes)(const moejit_plan *plan, uint32_t tokens); /* may be NULL */
    /* For ops that propose several configs: builds the helpers. One that is not needed keeps its
     * step count of 0. */
    moejit_status (*build_helpers)(const moejit_plan *plan, uint32_t tokens,
                                   mj_candidate helpers[MJ_HELPERS]);
    /* Checks and times the candidates. Their kernels and the helpers' are loaded. A candidate with
     * no steps failed to compile, and is skipped. */
    moejit_status (*race)(const moejit_plan *plan, uint32_t tokens, const mj_candidate *candidates,
                          const mj_candidate helpers[MJ_HELPERS], mj_race *race);
} mj_op;

/* What one bucket runs. */
typedef struct mj_slot {
    /* Runs read this without a lock. Only a warm call replaces it, and only if the bucket lacked
     * the memory to be tuned. The old candidate is kept as `retired`, since another thread may
     * still be launching it. */
    _Atomic(mj_candidate *) ready;
    mj_candidate *retired;
    mj_candidate *provisional; /* what runs while a capture or a lack of memory prevents tuning */
    bool lacked_memory;
    double retry_at, retry_wait; /* in seconds: when a run may try tuning again */
} mj_slot;

/* A plan that a layer owns, and runs for chunks of `first` to `last` tokens. */
typedef struct mj_plan_part {
    const char *name;
    moejit_plan *plan;
    uint32_t first, last;
} mj_plan_part;

enum { MJ_MAX_PARTS = 48 };

/* Each op's plan struct has this as its first member, so one free() releases both. */
struct moejit_plan {
    const mj_op *op;
    moejit_context *context;
    mj_buckets buckets;
    char identity[MJ_IDENTITY_SIZE]; /* what winners are stored under */
    char config[MOEJIT_CONFIG_SIZE]; /* explicit; else "" */
    mj_slot slots[MJ_MAX_BUCKETS];
    mj_buffer record;         /* its descriptor as text; a part has none */
    const moejit_plan *whole; /* the layer's plan, if this is one of its parts */
    /* A plan with parts has no kernels of its own. It runs a batch in chunks. */
    uint32_t part_count, chunk_tokens;
    mj_plan_part parts[MJ_MAX_PARTS];
};

/* The size of the next chunk, when `left` tokens remain. A batch is cut into chunks of nearly equal
 * size. */
static inline uint32_t mj_next_chunk(const moejit_plan *plan, uint32_t left)
{
    return (uint32_t)mj_ceil_div(left, mj_ceil_div(left, plan->chunk_tokens));
}

/* Allocates a zeroed plan of `bytes` bytes, with one bucket for all token counts. */
moejit_status mj_plan_create(moejit_context *context, const mj_op *op, size_t bytes,
                             moejit_plan **plan);

/* The plan then owns the part's plan, and destroys it with itself. */
void mj_plan_add_part(moejit_plan *plan, mj_plan_part part);

/* Makes a candidate of one step, and returns its specialization to fill in. */
mj_spec *mj_only_step(mj_candidate *candidate, const char *config);

/* For ops with nothing to tune: one config, named after the op. */
void mj_propose_only(const moejit_plan *plan, uint32_t tokens, mj_proposals *proposals);

/* Checks that the plan is this op's. */
moejit_status mj_plan_expect(const moejit_plan *plan, const mj_op *op);

moejit_status mj_plan_prepare(moejit_plan *plan, uint32_t bucket, mj_stream stream,
                              const mj_candidate **candidate);

/* Loads a bucket's final candidate, so that no later run of it tunes. */
moejit_status mj_plan_warm_bucket(moejit_plan *plan, uint32_t bucket, mj_stream stream);

/* The loaded candidate for a run. */
static inline moejit_status mj_plan_candidate(moejit_plan *plan, uint32_t tokens, mj_stream stream,
                                              const mj_candidate **candidate)
{
    MJ_TRY(mj_context_enter(plan->context));
    const uint32_t bucket = mj_bucket_of(&plan->buckets, tokens);
    *candidate = atomic_load_explicit(&plan->slots[bucket].ready, memory_order_acquire);
    return *candidate ? MOEJIT_OK : mj_plan_prepare(plan, bucket, stream, candidate);
}

/* The calls below need the context's lock. */

/* Chooses what a bucket runs without tuning: the explicit config, else a stored winner, else the
 * default. `settled` is false if tuning might find a better one. */
moejit_status mj_plan_choose(const moejit_plan *plan, uint32_t bucket, mj_candidate *candidate,
                             bool *settled);

/* The default alone. `settled` is true if the bucket has no other candidate. */
moejit_status mj_plan_default(const moejit_plan *plan, uint32_t bucket, mj_candidate *candidate,
                              bool *settled);

/* Everything that tuning a bucket runs: the candidates, then the helpers. */
typedef struct mj_lineup {
    size_t count; /* without the helpers; 1 if there is nothing to tune */
    mj_candidate at[MJ_MAX_CANDIDATES + MJ_HELPERS];
} mj_lineup;

moejit_status mj_plan_lineup(const moejit_plan *plan, uint32_t bucket, mj_lineup *lineup);

/* Gets the kernels of all the steps, compiling in parallel. One that can't be had is left NULL. */
moejit_status mj_get_kernels(mj_jit *jit, mj_candidate *candidates, size_t count);

moejit_status mj_load_kernels(mj_jit *jit, const mj_candidate *candidate);

/* Tunes a bucket and stores its winner. */
moejit_status mj_plan_tune(moejit_plan *plan, uint32_t bucket, mj_stream stream,
                           mj_candidate *winner);
