/* Capturing launches in CUDA graphs, and timing their replays with events. */
#include "tune/timing.h"

#include <math.h>
#include <stdlib.h>

moejit_status mj_timer_open(mj_timer *timer, const mj_device *device)
{
    *timer = (mj_timer){.device = device};
    MJ_TRY(MJ_CU(device->cu, cuStreamCreate, &timer->stream, MJ_CU_STREAM_NON_BLOCKING));
    for (size_t i = 0; i < MJ_COUNT(timer->marks); i++)
        MJ_TRY(MJ_CU(device->cu, cuEventCreate, &timer->marks[i], 0));
    return MOEJIT_OK;
}

void mj_timer_close(mj_timer *timer)
{
    for (size_t i = 0; i < MJ_COUNT(timer->marks) && timer->marks[i]; i++)
        timer->device->cu->cuEventDestroy(timer->marks[i]);
    if (timer->stream) {
        timer->device->cu->cuStreamSynchronize(timer->stream);
        timer->device->cu->cuStreamDestroy(timer->stream);
    }
    *timer = (mj_timer){0};
}

moejit_status mj_timer_capture(const mj_timer *timer, mj_enqueue_fn enqueue, void *data,
                               size_t count, mj_graph_exec *graph)
{
    const mj_driver *cu = timer->device->cu;
    /* Relaxed, so that the host's other threads may go on allocating. */
    MJ_TRY(MJ_CU(cu, cuStreamBeginCapture, timer->stream, MJ_CU_STREAM_CAPTURE_MODE_RELAXED));
    moejit_status status = MOEJIT_OK;
    for (size_t i = 0; i < count && status == MOEJIT_OK; i++)
        status = enqueue(data, i, timer->stream);

    mj_cuda_graph captured = NULL;
    const mj_result ended = cu->cuStreamEndCapture(timer->stream, &captured);
    if (status == MOEJIT_OK)
        status = mj_driver_status(cu, ended, "cuStreamEndCapture");
    if (status == MOEJIT_OK)
        status = MJ_CU(cu, cuGraphInstantiateWithFlags, graph, captured, 0);
    if (captured)
        cu->cuGraphDestroy(captured);
    return status;
}

void mj_timer_discard(const mj_timer *timer, mj_graph_exec graph)
{
    if (graph)
        timer->device->cu->cuGraphExecDestroy(graph);
}

moejit_status mj_timer_replay(const mj_timer *timer, mj_graph_exec graph, int untimed,
                              double *microseconds, int timed)
{
    const mj_driver *cu = timer->device->cu;
    for (int i = 0; i < untimed; i++)
        MJ_TRY(MJ_CU(cu, cuGraphLaunch, graph, timer->stream));
    MJ_TRY(MJ_CU(cu, cuEventRecord, timer->marks[0], timer->stream));
    for (int i = 0; i < timed; i++) {
        MJ_TRY(MJ_CU(cu, cuGraphLaunch, graph, timer->stream));
        MJ_TRY(MJ_CU(cu, cuEventRecord, timer->marks[i + 1], timer->stream));
    }
    MJ_TRY(MJ_CU(cu, cuStreamSynchronize, timer->stream));
    for (int i = 0; i < timed; i++) {
        float milliseconds = 0;
        MJ_TRY(MJ_CU(cu, cuEventElapsedTime, &milliseconds, timer->marks[i], timer->marks[i + 1]));
        microseconds[i] = 1e3 * milliseconds;
    }
    return MOEJIT_OK;
}

static int ascending(const void *a, const void *b)
{
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double mj_quantile(double *samples, size_t count, double fraction)
{
    qsort(samples, count, sizeof *samples, ascending);
    return samples[lround(fraction * (double)(count - 1))];
}
