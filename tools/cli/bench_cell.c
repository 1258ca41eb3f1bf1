#include "bench.h"

enum { WARM_REPLAYS = 2, TIMED_REPLAYS = 5 };

const mj_rotation bench_rotation = {
    .cold_bytes = 512 << 20, .fewest_launches = 4, .most_launches = 256};

typedef struct measurement {
    moejit_plan *plan;
    mj_gemm_shape shape;
    mj_timer timer;
    mj_workload workload;

} measurement;

static moejit_status enqueue(void *data, size_t index, mj_stream stream)
{
    const measurement *m = data;
    const moejit_gemm_args args = mj_workload_args(&m->workload, index, stream);
    return moejit_gemm(m->plan, &args);
}

moejit_status bench_time_launches(mj_timer *timer, mj_enqueue_fn launch, void *data,
                                  uint32_t launches, double *microseconds)
{
    double samples[TIMED_REPLAYS];
    mj_graph_exec graph = NULL;
    moejit_status status = mj_timer_capture(timer, launch, data, launches, &graph);
    if (status == MOEJIT_OK)
        status = mj_timer_replay(timer, graph, WARM_REPLAYS, samples, TIMED_REPLAYS);
    if (status == MOEJIT_OK)
        *microseconds = mj_quantile(samples, TIMED_REPLAYS, 0.5) / launches;
    mj_timer_discard(timer, graph);
    return status;
}

static moejit_status measure(measurement *m, moejit_context *context, const moejit_gemm_desc *desc,
                             uint32_t tokens, bench_cell *cell)
{

    MJ_TRY(mj_gemm_shape_init(&m->shape, desc));
    MJ_TRY(moejit_plan_warm(m->plan, tokens, NULL));
    MJ_TRY(mj_timer_open(&m->timer, &context->device));
    MJ_TRY(mj_workload_create(&m->workload, context, &m->shape, tokens, bench_rotation,
                              m->timer.stream));
    MJ_TRY(mj_fill(&context->device, m->workload.args.output, 0xff, m->workload.output_bytes,
                   m->timer.stream));
    MJ_TRY(enqueue(m, 0, m->timer.stream));
    MJ_TRY(bench_check(&m->workload, m->timer.stream, &cell->error));

    cell->weight_bytes = (double)m->workload.active_experts * (double)m->workload.expert_bytes;
    return bench_time_launches(&m->timer, enqueue, m, m->workload.launches, &cell->microseconds);
}

moejit_status bench_time_cell(moejit_context *context, moejit_plan *plan,
                              const moejit_gemm_desc *desc, uint32_t tokens, bench_cell *cell)
{
    measurement m = {.plan = plan};
    const moejit_status status = measure(&m, context, desc, tokens, cell);

    mj_timer_close(&m.timer);
    mj_workload_destroy(&m.workload);

    return status;
}
