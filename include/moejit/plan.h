/* What all plans share. A plan is one op on one shape, with no weights, so a model's layers share
 * it.
 *
 * The token count of a run picks a bucket. A bucket's first run loads its kernels, compiling and
 * tuning as the mode allows; later runs only launch. Threads may share a plan, each with its own
 * workspace. */
#ifndef MOEJIT_PLAN_H
#define MOEJIT_PLAN_H

#include <moejit/context.h>

typedef struct moejit_plan moejit_plan;

/* Kernels stay loaded in the context, so CUDA graphs that captured the plan remain valid. */
MOEJIT_API void moejit_plan_destroy(moejit_plan *plan);

/* The device workspace that a run of up to `tokens` tokens needs, whichever config wins. */
MOEJIT_API uint64_t moejit_plan_workspace_bytes(const moejit_plan *plan, uint32_t tokens);

/* Prepares every bucket up to the plan's max_tokens or, if `tokens` is above 0, only the bucket of
 * that count. After it a run never compiles, allocates or waits. A bucket that lacked the memory to
 * be tuned runs untuned, and the next warm call tries again. Don't call it while `stream` is
 * capturing. */
MOEJIT_API moejit_status moejit_plan_warm(moejit_plan *plan, uint32_t tokens, void *stream);

typedef struct moejit_compile_args {
    uint32_t struct_size;
    uint32_t plan_count;
    moejit_plan *const *plans; /* of one context */
    const uint32_t *tokens;    /* the buckets to cover; default: all */
    uint32_t token_count;
    /* 0 compiles the defaults and the stored winners. In a context with no device, those are the
     * winners of every GPU of the architecture. 1 also compiles the candidates that tuning would
     * try. */
    uint32_t candidates;
    uint32_t packer; /* 1 also compiles the kernel that moejit_pack() runs on a GPU */
    uint32_t reserved;
} moejit_compile_args;

/* Fills the cache for many plans at once, on all the context's compile threads. Needs no GPU. */
MOEJIT_API moejit_status moejit_compile(const moejit_compile_args *args);

#endif
