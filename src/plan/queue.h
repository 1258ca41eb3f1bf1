/* Enqueuing the kernels of one call on a stream, with PDL between them where the GPU has it. */
#pragma once

#include "plan/candidate.h"
#include "util/numbers.h"

typedef struct mj_queue {
    const mj_device *device;
    mj_stream stream;
    bool supports_pdl;   /* whether a kernel may start early and wait with griddepcontrol */
    bool uses_pdl;       /* whether the next launch has the PDL attribute */
    uint32_t most_ctas;  /* 0 for no bound */
    int32_t handed_over; /* the experts that the last kernel gives to the next: see mj_handover */
} mj_queue;

static inline mj_queue mj_queue_of(const mj_jit *jit, mj_stream stream)
{
    return (mj_queue){jit->device, stream,
                      .supports_pdl = jit->target.sm >= 90 && jit->allows_dependent_launch};
}

/* Launches a step on `ctas` CTAs, or on `most_ctas` if that is fewer. The kernel must then loop to
 * do the work of the others. */
static inline moejit_status mj_enqueue(mj_queue *queue, const mj_step *step, uint64_t ctas,
                                       void *params)
{
    const mj_launch_options options = {step->cluster, queue->uses_pdl};
    queue->uses_pdl = queue->supports_pdl;
    queue->handed_over = 0;
    return mj_launch_with(queue->device, step->kernel, mj_min(ctas, mj_or(queue->most_ctas, ctas)),
                          options, params, queue->stream);
}
