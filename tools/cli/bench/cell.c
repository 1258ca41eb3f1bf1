/* Times one GEMM at one token count, after checking its output. */
#include "cli/bench/bench.h"

#include "gemm/routing.h"
#include "util/numbers.h"

#include <math.h>

enum { WARM_REPLAYS = 2, TIMED_REPLAYS = 5 };

/* Draws expert e with a probability proportional to 1 / (e + 1). If a token has that expert
 * already, it draws again. */
static void zipf_routing(int32_t *ids, uint32_t tokens, uint32_t experts, uint32_t top_k)
{
    uint64_t state = 1;
    double total = 0;
    for (uint32_t expert = 0; expert < experts; expert++)
        total += 1.0 / (expert + 1);
    for (int32_t *chosen = ids; chosen < ids + (size_t)tokens * top_k; chosen += top_k) {
        for (uint32_t slot = 0; slot < top_k;) {
            uint32_t expert = 0, same = 0;
            for (double left = mj_uniform(&state, 0, total) - 1; left > 0 && expert + 1 < experts;)
                left -= 1.0 / (++expert + 1);
            chosen[slot] = (int32_t)expert;
            while (chosen[same] != chosen[slot])
                same++;
            slot += same == slot || slot >= experts;
        }
    }
}

mj_rotation bench_rotation(bench_method method)
{
    return (mj_rotation){.cold_bytes = 512 << 20,
                         .fewest_launches = (uint32_t)mj_or(method.launches, 4),
                         .most_launches = BENCH_MOST_LAUNCHES,
                         .route = method.zipf ? zipf_routing : mj_random_routing};
}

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

/* Times each config that tuning tries, in the same way and on the same data. */
static moejit_status time_candidates(measurement *m, moejit_context *context, moejit_gemm_desc desc,
                                     bench_cell *cell)
{
    moejit_plan *tuned = m->plan;
    char config[MOEJIT_CONFIG_SIZE];
    desc.config = config;
    cell->best_microseconds = cell->microseconds;
    for (uint32_t i = 0;; i++) {
        double microseconds = 0;
        MJ_TRY(moejit_plan_candidate(tuned, m->workload.tokens, i, config));
        if (!config[0])
            return MOEJIT_OK;
        MJ_TRY(moejit_gemm_plan(context, &desc, &m->plan));
        moejit_status status = moejit_plan_warm(m->plan, m->workload.tokens, NULL);
        if (status == MOEJIT_OK)
            status =
                bench_time_launches(&m->timer, enqueue, m, m->workload.launches, &microseconds);
        moejit_plan_destroy(m->plan);
        MJ_TRY(status);
        mj_log(&context->reporter, MOEJIT_LOG_DEBUG, "candidate: %.2f us for %s", microseconds,
               config);
        if (i == 0)
            cell->default_microseconds = microseconds;
        cell->best_microseconds = fmin(cell->best_microseconds, microseconds);
    }
}

static moejit_status measure(measurement *m, moejit_context *context, const moejit_gemm_desc *desc,
                             bench_method method, bench_cell *cell)
{
    MJ_TRY(mj_gemm_shape_init(&m->shape, desc));
    MJ_TRY(moejit_plan_warm(m->plan, method.tokens, NULL));
    MJ_TRY(mj_timer_open(&m->timer, &context->device));
    MJ_TRY(mj_workload_create(&m->workload, context, &m->shape, method.tokens,
                              bench_rotation(method), m->timer.stream));
    MJ_TRY(bench_make_experts_differ(&m->workload, m->timer.stream));
    MJ_TRY(mj_fill(&context->device, m->workload.args.output, 0xff, m->workload.output_bytes,
                   m->timer.stream));
    MJ_TRY(enqueue(m, 0, m->timer.stream));
    MJ_TRY(bench_check(&m->workload, m->timer.stream, &cell->error));

    cell->weight_bytes = (double)m->workload.active_experts * (double)m->workload.expert_bytes;
    MJ_TRY(bench_time_launches(&m->timer, enqueue, m, m->workload.launches, &cell->microseconds));
    return method.candidates ? time_candidates(m, context, *desc, cell) : MOEJIT_OK;
}

moejit_status bench_time_cell(moejit_context *context, moejit_plan *plan,
                              const moejit_gemm_desc *desc, bench_method method, bench_cell *cell)
{
    measurement m = {.plan = plan};
    const moejit_status status = measure(&m, context, desc, method, cell);
    mj_timer_close(&m.timer);
    mj_workload_destroy(&m.workload);
    return status;
}
