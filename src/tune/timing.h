/* Timing launches as a CUDA graph, which keeps the host's launch cost out of short kernels. */
#pragma once

#include "cuda/device.h"

enum { MJ_MAX_REPLAYS = 5 };

typedef struct mj_timer {
    const mj_device *device;
    mj_stream stream; /* created and owned by the timer */
    mj_event marks[MJ_MAX_REPLAYS + 1];
} mj_timer;

/* Close the timer even if this fails. */
moejit_status mj_timer_open(mj_timer *timer, const mj_device *device);
void mj_timer_close(mj_timer *timer);

typedef moejit_status (*mj_enqueue_fn)(void *data, size_t index, mj_stream stream);

/* Captures `enqueue` for each index below `count`. */
moejit_status mj_timer_capture(const mj_timer *timer, mj_enqueue_fn enqueue, void *data,
                               size_t count, mj_graph_exec *graph);
void mj_timer_discard(const mj_timer *timer, mj_graph_exec graph);

/* Replays the graph `untimed` times and then `timed` times on the clock, back to back. An untimed
 * replay keeps the GPU busy while the host enqueues the rest. */
moejit_status mj_timer_replay(const mj_timer *timer, mj_graph_exec graph, int untimed,
                              double *microseconds, int timed);

/* Sorts `samples`, and returns the one at this fraction of the way up. */
double mj_quantile(double *samples, size_t count, double fraction);
