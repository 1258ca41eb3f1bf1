/* The launches of one call, in order. */
#pragma once

#include "plan/candidate.h"
#include "util/numbers.h"

typedef struct mj_queue {
    const mj_device *device;
    mj_stream stream;
    bool supports_pdl;  /* whether the kernels can wait for the ones before by themselves */
    bool uses_pdl;      /* whether the next launch is a dependent one */
    uint32_t most_ctas; /* 0 for no bound */
} mj_queue;

static inline mj_queue mj_queue_of(const mj_jit *jit, mj_stream stream)
{
    return (mj_queue){jit->device, stream,
                      .supports_pdl = jit->target.sm >= 90 && jit->allows_dependent_launch};
}

/* With a bound on blocks, the kernel must loop over those that it stands for. */
static inline moejit_status mj_enqueue(mj_queue *queue, const mj_step *step, uint64_t blocks,
                                       void *params)
{
    const mj_launch_options options = {step->cluster, queue->uses_pdl};
    queue->uses_pdl = queue->supports_pdl;
    return mj_launch_with(queue->device, step->kernel,
                          mj_min(blocks, mj_or(queue->most_ctas, blocks)), options, params,
                          queue->stream);
}
