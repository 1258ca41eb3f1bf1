/* The state behind a moejit_context, which all its plans share. */
#pragma once

#include "jit/jit.h"

#include <pthread.h>

struct moejit_context {
    /* Held while compiling, loading or tuning, so tunings don't disturb each other. Runs of a ready
     * bucket never take it. */
    pthread_mutex_t lock;
    moejit_mode mode;
    mj_reporter reporter;
    mj_warned warned;
    mj_device device;
    mj_jit jit;
    moejit_plan *packer; /* what moejit_pack() runs */
    uint32_t disabled_families;
    char *disabled_names, *record_path; /* "" for none */
    moejit_alloc_fn alloc;
    moejit_release_fn release;
    uint64_t buckets_tuned, winners_unsaved, winners_used;
    double tune_seconds;
};

/* Makes sure that this thread has a current CUDA context on the device. It fails if the moejit
 * context has no device. */
moejit_status mj_context_enter(const moejit_context *context);

/* Allocates scratch memory on the device, from the host's allocator if it gave one. Zero bytes give
 * NULL. */
moejit_status mj_context_borrow(const moejit_context *context, uint64_t bytes, void **memory);
void mj_context_return(const moejit_context *context, void *memory);
