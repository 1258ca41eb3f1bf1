/* `moejit run` on the GPU. */
#include "cli/run/run.h"

#include "plan/context.h"
#include "tune/timing.h"

enum { TIMED_LAUNCHES = 10 };

typedef struct call {
    moejit_block *block;
    moejit_layer_args args;
} call;

moejit_status run_device_block(run *r, const void *from, uint64_t bytes, void *block)
{
    MJ_TRY(moejit_malloc(r->context, bytes, block));
    mj_buffer_append(&r->device_blocks, block, sizeof(void *));
    return from ? moejit_copy(r->context, *(void **)block, from, bytes) : MOEJIT_OK;
}

/* If the pointer at `pointer` is set, copies its host memory to the device and points it at the
 * copy. */
static moejit_status upload(run *r, void *pointer, uint64_t bytes)
{
    const void *from = *(const void **)pointer;
    return from ? run_device_block(r, from, bytes, pointer) : MOEJIT_OK;
}

static moejit_status enqueue(void *data, size_t index, mj_stream stream)
{
    call *c = data;
    (void)index;
    c->args.stream = stream;
    return moejit_block_run(c->block, &c->args);
}

static moejit_status call_and_time(const run *r, call *c, double *microseconds)
{
    mj_timer timer;
    mj_graph_exec graph = NULL;
    MJ_TRY(moejit_plan_warm(r->plan, r->tokens, NULL));
    moejit_status status = mj_timer_open(&timer, &r->context->device);
    if (status == MOEJIT_OK)
        status = enqueue(c, 0, timer.stream);
    if (status == MOEJIT_OK)
        status = mj_timer_capture(&timer, enqueue, c, TIMED_LAUNCHES, &graph);
    if (status == MOEJIT_OK)
        status = mj_timer_replay(&timer, graph, 2, microseconds, 1);
    if (status == MOEJIT_OK)
        *microseconds /= TIMED_LAUNCHES;
    mj_timer_discard(&timer, graph);
    mj_timer_close(&timer);
    return status;
}

moejit_status run_on_gpu(run *r, float *output, double *microseconds)
{
    const moejit_layer_desc *d = &r->desc;
    const uint64_t count = (uint64_t)r->tokens * r->hidden, bytes = count * mj_type_bytes(d->type);
    call c = {r->block, {sizeof c.args, r->tokens, r->args.input}};
    moejit_layer_args *a = &c.args;
    void *result;
    if (!d->router.scoring) {
        a->ids = r->args.ids;
        a->weights = r->args.weights;
        a->shared_logits = r->args.shared_logits;
    }
    MJ_TRY(upload(r, &a->input, bytes));
    MJ_TRY(upload(r, &a->ids, 4ul * r->tokens * d->top_k));
    MJ_TRY(upload(r, &a->weights, 4ul * r->tokens * d->top_k));
    MJ_TRY(upload(r, &a->shared_logits, 4ul * r->tokens));
    a->workspace_bytes = moejit_plan_workspace_bytes(r->plan, r->tokens);
    MJ_TRY(run_device_block(r, NULL, a->workspace_bytes, &a->workspace));
    MJ_TRY(run_device_block(r, NULL, bytes, &a->output));
    MJ_TRY(call_and_time(r, &c, microseconds));
    MJ_TRY(run_host_block(r, bytes, &result));
    MJ_TRY(moejit_copy(r->context, result, a->output, bytes));
    return moejit_convert(output, MOEJIT_TYPE_F32, result, d->type, count);
}
