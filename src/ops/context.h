#pragma once

#include "jit/jit.h"

#include <pthread.h>

struct moejit_context {
    /* Held while compiling, loading or tuning, so tunings don't disturb each other. Runs of a ready
     * bucket never take it. */
    pthread_mutex_t lock;
    moejit_mode mode;
    mj_reporter reporter;
    mj_device device;
    mj_jit jit;
    mj_kernel *packer; /* kept, since a model packs thousands of experts */
    uint32_t disabled_families;
    moejit_alloc_fn alloc;
    moejit_release_fn release;
    uint64_t buckets_tuned, winners_unsaved;
    double tune_seconds;
};

/* The one kernel that belongs to no plan. */
extern const mj_spec mj_pack_spec;

/* Fails unless the context has a device, on which this thread then has a CUDA context. */
moejit_status mj_context_enter(const moejit_context *context);

/* Scratch on the device, from the host's allocator if it gave one. Zero bytes give NULL. */
moejit_status mj_context_borrow(const moejit_context *context, uint64_t bytes, void **memory);
void mj_context_return(const moejit_context *context, void *memory);
