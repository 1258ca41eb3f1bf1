#include "bench.h"

#include "ops/workload.h"
#include "tune/timing.h"
#include "util/numbers.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLED_ROWS = 12, WARM_REPLAYS = 2, TIMED_REPLAYS = 5 };

static const mj_rotation rotation = {
    .cold_bytes = 512 << 20, .fewest_launches = 4, .most_launches = 256};

typedef struct measurement {
    moejit_plan *plan;
    mj_gemm_shape shape;
    mj_timer timer;
    mj_workload workload;
    mj_graph_exec graph;
    char *scratch;
    double error, norm; /* sums of squares */
} measurement;

static moejit_status enqueue(void *data, size_t index, mj_stream stream)
{
    const measurement *m = data;
    const moejit_gemm_args args = mj_workload_args(&m->workload, index, stream);
    return moejit_gemm(m->plan, &args);
}

static moejit_status download(const measurement *m, void *to, const void *from, uint64_t offset,
                              uint64_t bytes)
{
    return from ? mj_copy_now(m->timer.device, to, (const char *)from + offset, bytes,
                              m->timer.stream)
                : MOEJIT_OK;
}

/* The reference's sums for one input row, over one period of the expert's repeating weights. */
static moejit_status expect_period(const measurement *m, int32_t expert, const void *input,
                                   float *sums)
{
    const mj_workload *w = &m->workload;
    const int32_t end = 1;
    const moejit_gemm_desc desc = {.struct_size = sizeof desc,
                                   .experts = 1,
                                   .weights = w->pattern_matrix,
                                   .input_type = m->shape.desc.input_type,
                                   .output_type = MOEJIT_TYPE_F32,
                                   .grouping = MOEJIT_GROUPING_OFFSETS};
    const moejit_gemm_args args = {.struct_size = sizeof args,
                                   .tokens = 1,
                                   .input = input,
                                   .output = sums,
                                   .offsets = &end,
                                   .weights =
                                       w->patterns + (size_t)(expert % MJ_PATTERNS) *
                                                         moejit_matrix_bytes(&w->pattern_matrix)};
    return moejit_reference_gemm(&desc, &args);
}

static moejit_status check_route(measurement *m, uint64_t route)
{
    const mj_workload *w = &m->workload;
    const moejit_gemm_desc *d = &m->shape.desc;
    const int32_t expert = w->ids[route];
    uint64_t position = 0;
    for (uint64_t other = 0; other < w->rows; other++)
        position += w->ids[other] < expert || (w->ids[other] == expert && other < route);
    const uint64_t rows[] = {[MOEJIT_ROWS_TOKEN] = route / d->top_k,
                             [MOEJIT_ROWS_ROUTE] = route,
                             [MOEJIT_ROWS_POSITION] = position};

    _Alignas(16) float sums[MJ_PATTERN_ROWS];
    float weight = 1;
    const uint64_t bias_bytes = (uint64_t)d->weights.n * mj_type_bytes(d->bias_type);
    char *input = m->scratch, *output = input + w->args.input_stride,
         *bias = output + w->args.output_stride;
    MJ_TRY(download(m, input, w->args.input, rows[d->input_rows] * w->args.input_stride,
                    w->args.input_stride));
    MJ_TRY(download(m, output, w->args.output, rows[d->output_rows] * w->args.output_stride,
                    w->args.output_stride));
    MJ_TRY(download(m, bias, w->args.bias, (uint64_t)expert * bias_bytes, bias_bytes));
    MJ_TRY(download(m, &weight, w->args.router_weights, 4 * route, 4));
    MJ_TRY(expect_period(m, expert, input, sums));
    for (size_t i = 0; i < d->weights.n; i++) {
        const double expected =
            weight * (sums[i % MJ_PATTERN_ROWS] +
                      (d->bias_type ? mj_load_number(bias, d->bias_type, i) : 0));
        m->error += pow(mj_load_number(output, d->output_type, i) - expected, 2);
        m->norm += expected * expected;
    }
    return MOEJIT_OK;
}

static moejit_status check_output(measurement *m, bench_cell *cell)
{
    const mj_workload *w = &m->workload;
    const uint64_t samples = mj_min(SAMPLED_ROWS, w->rows);
    m->scratch = malloc(w->args.input_stride + w->args.output_stride + 4ul * m->shape.layout.n);
    if (!m->scratch)
        return mj_no_memory();
    MJ_TRY(mj_fill(m->timer.device, w->args.output, 0xff, w->output_bytes, m->timer.stream));
    MJ_TRY(enqueue(m, 0, m->timer.stream));
    for (uint64_t i = 0; i < samples; i++)
        MJ_TRY(check_route(m, i * (w->rows - 1) / mj_max(samples - 1, 1)));
    uint64_t furthest = 0; /* a route of the last expert, whose weights have the largest offsets */
    for (uint64_t route = 0; route < w->rows; route++)
        furthest = w->ids[route] > w->ids[furthest] ? route : furthest;
    MJ_TRY(check_route(m, furthest));
    cell->error = sqrt(m->error / m->norm);
    const double bound = mj_error_bound(m->shape.desc.input_type, m->shape.desc.output_type);
    if (!(cell->error <= bound))
        return mj_fail(MOEJIT_ERR_DRIVER,
                       "the output is wrong: its error of %.2e is over the bound of %.0e",
                       cell->error, bound);
    return MOEJIT_OK;
}

static moejit_status measure(measurement *m, moejit_context *context, const moejit_gemm_desc *desc,
                             uint32_t tokens, bench_cell *cell)
{
    double samples[TIMED_REPLAYS];
    MJ_TRY(mj_gemm_shape_init(&m->shape, desc));
    MJ_TRY(moejit_plan_warm(m->plan, tokens, NULL));
    MJ_TRY(mj_timer_open(&m->timer, &context->device));
    MJ_TRY(mj_workload_create(&m->workload, context, &m->shape, tokens, rotation, m->timer.stream));
    MJ_TRY(check_output(m, cell));
    MJ_TRY(mj_timer_capture(&m->timer, enqueue, m, m->workload.launches, &m->graph));
    MJ_TRY(mj_timer_replay(&m->timer, m->graph, WARM_REPLAYS, samples, TIMED_REPLAYS));
    cell->microseconds = mj_quantile(samples, TIMED_REPLAYS, 0.5) / m->workload.launches;
    cell->weight_bytes = (double)m->workload.active_experts * (double)m->shape.layout.expert_bytes;
    return MOEJIT_OK;
}

moejit_status bench_time_cell(moejit_context *context, moejit_plan *plan,
                              const moejit_gemm_desc *desc, uint32_t tokens, bench_cell *cell)
{
    measurement m = {.plan = plan};
    const moejit_status status = measure(&m, context, desc, tokens, cell);
    mj_timer_discard(&m.timer, m.graph);
    mj_timer_close(&m.timer);
    mj_workload_destroy(&m.workload);
    free(m.scratch);
    return status;
}
