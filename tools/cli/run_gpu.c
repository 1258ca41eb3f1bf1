#include "run.h"

#include "formats/types.h"
#include "ops/context.h"
#include "tune/timing.h"

#include <string.h>

enum { TIMED_LAUNCHES = 10 };

typedef struct call {
    moejit_plan *plan;
    moejit_sort_args sort;
    moejit_gemm_args gemm; /* if its tokens are set */
} call;

moejit_status run_device_block(run *r, const void *from, uint64_t bytes, void **block)
{
    MJ_TRY(moejit_malloc(r->context, bytes, block));
    mj_buffer_append(&r->device_blocks, block, sizeof *block);
    return from ? moejit_copy(r->context, *block, from, bytes) : MOEJIT_OK;
}

static moejit_status enqueue(void *data, size_t index, mj_stream stream)
{
    call *c = data;
    (void)index;
    c->sort.stream = c->gemm.stream = stream;
    return c->gemm.tokens ? moejit_gemm(c->plan, &c->gemm) : moejit_sort(c->plan, &c->sort);
}

/* The first call is a host's first use, which compiles and tunes. */
static moejit_status call_and_time(const run *r, call *c, double *microseconds)
{
    mj_timer timer;
    mj_graph_exec graph = NULL;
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

moejit_status run_sort_on_gpu(run *r, double *microseconds)
{
    const moejit_gemm_desc *desc = &r->layer.projections[0].desc;
    const uint64_t rows = (uint64_t)r->tokens * desc->top_k,
                   public_bytes = 4 * (desc->experts + 1 + rows);
    void *ids, *sorted;
    MJ_TRY(run_device_block(r, r->ids, 4 * rows, &ids));
    MJ_TRY(run_device_block(r, NULL, r->sorted_bytes, &r->device_sorted));
    call c = {r->plans[r->layer.count], .sort = {.struct_size = sizeof c.sort,
                                                 .tokens = r->tokens,
                                                 .ids = ids,
                                                 .sorted = r->device_sorted,
                                                 .sorted_bytes = r->sorted_bytes}};
    MJ_TRY(call_and_time(r, &c, microseconds));
    MJ_TRY(run_host_block(r, public_bytes, &sorted));
    MJ_TRY(moejit_copy(r->context, sorted, r->device_sorted, public_bytes));
    if (memcmp(sorted, r->sorted, public_bytes) != 0)
        return mj_fail(MOEJIT_ERR_DRIVER, "the GPU's sort differs from the reference's");
    return MOEJIT_OK;
}

moejit_status run_gemm_on_gpu(run *r, uint32_t index, const moejit_gemm_args *host, void *output,
                              double *microseconds)
{
    const struct cli_projection *p = &r->layer.projections[index];
    const moejit_gemm_desc *d = &p->desc;
    const uint64_t rows = (uint64_t)r->tokens * d->top_k, size = mj_type_bytes(d->input_type);
    const uint64_t input_rows = d->input_rows == MOEJIT_ROWS_ROUTE ? rows : r->tokens;
    moejit_load_args load = {.struct_size = sizeof load,
                             .layer = r->layer_index,
                             .projection = p->which,
                             .packed_bytes = d->experts * moejit_matrix_bytes(&d->weights),
                             .context = r->context};
    MJ_TRY(run_device_block(r, NULL, load.packed_bytes, &load.packed));
    MJ_TRY(moejit_checkpoint_load(r->checkpoint, &load));

    call c = {r->plans[index],
              .gemm = {.struct_size = sizeof c.gemm,
                       .tokens = r->tokens,
                       .weights = load.packed,
                       .sorted = r->device_sorted,
                       .workspace_bytes = moejit_plan_workspace_bytes(r->plans[index], r->tokens)}};
    moejit_gemm_args *a = &c.gemm;
    MJ_TRY(run_device_block(r, host->input, input_rows * d->weights.k * size, (void **)&a->input));
    MJ_TRY(run_device_block(r, host->bias,
                            (uint64_t)d->experts * d->weights.n * mj_type_bytes(d->bias_type),
                            (void **)&a->bias));
    MJ_TRY(run_device_block(r, host->router_weights, 4 * rows * d->router_weights,
                            (void **)&a->router_weights));
    MJ_TRY(run_device_block(r, NULL, rows * d->weights.n * size, &a->output));
    MJ_TRY(run_device_block(r, NULL, a->workspace_bytes, &a->workspace));
    MJ_TRY(call_and_time(r, &c, microseconds));
    return moejit_copy(r->context, output, a->output, rows * d->weights.n * size);
}
