/* `moejit bench --op layer`: from tokens and top-k ids to the combined output, with SwiGLU. */
#include "cli/bench/bench.h"

#include "desc/layer.h"
#include "formats/random.h"
#include "plan/plan.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLED_TOKENS = 4, RANDOM_NUMBERS = 65521 };

typedef struct measurement {
    moejit_context *context;
    moejit_plan *plan, *generic;
    mj_layer_shape shape;
    mj_gemm_shape gemms[2];
    mj_workload loads[2]; /* only their weights are used: up, then down */
    moejit_layer_args args;
    uint32_t launches;
    char *memory, *sample;
    void *host;
    mj_rotation rotation;
    mj_timer timer;
} measurement;

static moejit_linear linear_of(const moejit_gemm_desc *gemm)
{
    const bool quantized = gemm->input_scaling.recipe;
    return (moejit_linear){.weights = gemm->weights,
                           .weight_scaling = gemm->weight_scaling,
                           .bias_type = gemm->bias_type,
                           .input_type = quantized ? gemm->input_type : MOEJIT_TYPE_NONE,
                           .input_recipe = gemm->input_scaling.recipe,
                           .fast_accumulation = gemm->fast_accumulation,
                           .config = gemm->config};
}

moejit_layer_desc bench_layer_desc(const moejit_gemm_desc *up)
{
    moejit_layer_desc desc = {.struct_size = sizeof desc,
                              .experts = up->experts,
                              .top_k = up->top_k,
                              .type = up->input_scaling.recipe ? MOEJIT_TYPE_BF16 : up->input_type,
                              .compute_type = up->compute_type,
                              .routed = {.up = linear_of(up), .down = linear_of(up)}};
    desc.routed.up.weights.interleaved = mj_is_packed(up->weights.layout);
    desc.routed.down.weights.n = up->weights.k;
    desc.routed.down.weights.k = up->weights.n / 2;
    return desc;
}

static moejit_layer_args launch_args(const measurement *m, size_t launch, mj_stream stream)
{
    moejit_layer_args args = m->args;
    moejit_linear_args *linears[] = {&args.routed.up, &args.routed.down};
    for (int i = 0; i < 2; i++) {
        const mj_workload *w = &m->loads[i];
        const moejit_gemm_args gemm = mj_workload_args(w, launch % w->copies, stream);
        *linears[i] = (moejit_linear_args){
            gemm.weights,
            gemm.weight_stride,
            0,
            gemm.weight_scales,
            gemm.bias,
            .input_scale =
                w->shape->input.recipe == MOEJIT_RECIPE_TENSOR ? gemm.input_scales.data : NULL};
    }
    args.ids =
        (const int32_t *)args.ids + launch / m->loads->copies * args.tokens * m->shape.desc.top_k;
    args.stream = stream;
    return args;
}

static moejit_status enqueue(void *data, size_t index, mj_stream stream)
{
    const measurement *m = data;
    const moejit_layer_args args = launch_args(m, index, stream);
    return moejit_layer(m->plan, &args);
}

/* Launches rotate through enough copies of the weights to keep L2 cold. The up GEMM has two thirds
 * of a layer's weights, so it gets two thirds of those bytes. */
static moejit_status make_weights(measurement *m, uint32_t tokens)
{
    for (int i = 0; i < 2; i++) {
        const moejit_gemm_desc desc = mj_linear_desc(&m->shape, MJ_ROUTED, MJ_UP + i);
        mj_rotation rotation = m->rotation;
        rotation.cold_bytes = rotation.cold_bytes * (uint64_t)(2 - i) / 3;
        MJ_TRY(mj_gemm_shape_init(&m->gemms[i], &desc));
        MJ_TRY(mj_workload_create(&m->loads[i], m->context, &m->gemms[i],
                                  (uint32_t)mj_min(tokens, 4096), rotation, m->timer.stream));
        MJ_TRY(bench_make_experts_differ(&m->loads[i], m->timer.stream));
    }
    m->launches = m->loads->launches;
    return MOEJIT_OK;
}

static moejit_status fill(const measurement *m, const void *to, uint32_t type, uint64_t bytes)
{
    uint64_t seed = bytes;
    const uint64_t period = mj_min(bytes, (uint64_t)RANDOM_NUMBERS * mj_type_bytes(type));
    mj_random_numbers(m->host, type, period / mj_type_bytes(type), &seed);
    MJ_TRY(mj_copy_now(m->timer.device, (void *)to, m->host, period, m->timer.stream));
    return mj_repeat(m->timer.device, (void *)to, period, bytes, m->timer.stream);
}

static moejit_status make_batch(measurement *m, uint32_t tokens)
{
    const moejit_layer_desc *d = &m->shape.desc;
    const uint64_t routes = (uint64_t)tokens * d->top_k,
                   all_ids = mj_ceil_div(m->launches, m->loads->copies) * routes;
    const uint64_t row = (uint64_t)m->shape.hidden * mj_type_bytes(d->type),
                   rows = mj_round_up(tokens * row, 256);
    const uint64_t workspace = mj_max(moejit_plan_workspace_bytes(m->plan, tokens),
                                      moejit_plan_workspace_bytes(m->generic, 1));
    m->host = malloc(mj_max(mj_max(4 * all_ids, 4ul * RANDOM_NUMBERS), 2 * row));
    if (!m->host)
        return mj_no_memory();
    MJ_TRY(mj_context_borrow(m->context, workspace + 3 * rows + 4 * (all_ids + routes),
                             (void **)&m->memory));
    char *next = m->memory + workspace;
    m->sample = next + 2 * rows;
    m->args = (moejit_layer_args){sizeof m->args,
                                  tokens,
                                  next,
                                  row,
                                  next + rows,
                                  row,
                                  .ids = next + 3 * rows,
                                  .weights = (const float *)(next + 3 * rows) + all_ids,
                                  .workspace = m->memory,
                                  .workspace_bytes = workspace};
    int32_t *ids = m->host;
    m->rotation.route(ids, tokens, d->experts, d->top_k);
    for (uint64_t i = routes; i < all_ids; i++)
        ids[i] = (int32_t)(((uint32_t)ids[i - routes] + d->top_k) % d->experts);
    MJ_TRY(mj_copy_now(m->timer.device, (void *)m->args.ids, ids, 4 * all_ids, m->timer.stream));
    MJ_TRY(fill(m, m->args.input, d->type, tokens * row));
    uint64_t seed = routes;
    /* No router weight is small, so that every wrong expert shows in the output. */
    for (uint64_t i = 0; i < routes; i++)
        ((float *)m->host)[i] = (float)mj_uniform(&seed, 0.5, 1);
    return mj_copy_now(m->timer.device, (void *)m->args.weights, m->host, 4 * routes,
                       m->timer.stream);
}

/* Checks a few tokens against the generic family, which runs each as a batch of its own. The CPU
 * reference would take minutes. */
static moejit_status check_output(const measurement *m, double *error)
{
    const moejit_layer_desc *d = &m->shape.desc;
    const uint64_t row = m->args.input_stride, samples = mj_min(SAMPLED_TOKENS, m->args.tokens);
    double squares = 0, norm = 0;
    MJ_TRY(mj_fill(m->timer.device, m->args.output, 0xff, m->args.tokens * row, m->timer.stream));
    MJ_TRY(enqueue((void *)m, 0, m->timer.stream));
    for (uint64_t i = 0; i < samples; i++) {
        const uint64_t token = i * (m->args.tokens - 1) / mj_max(samples - 1, 1);
        moejit_layer_args one = launch_args(m, 0, m->timer.stream);
        one.tokens = 1;
        one.input = (const char *)one.input + token * row;
        one.ids = (const int32_t *)one.ids + token * d->top_k;
        one.weights += token * d->top_k;
        one.output = m->sample;
        MJ_TRY(moejit_layer(m->generic, &one));
        MJ_TRY(mj_copy_now(m->timer.device, m->host, m->sample, row, m->timer.stream));
        MJ_TRY(mj_copy_now(m->timer.device, (char *)m->host + row,
                           (char *)m->args.output + token * row, row, m->timer.stream));
        for (size_t k = 0; k < m->shape.hidden; k++) {
            const double expected = mj_load_number(m->host, d->type, k);
            squares += pow(mj_load_number(m->host, d->type, m->shape.hidden + k) - expected, 2);
            norm += expected * expected;
        }
    }
    *error = sqrt(squares / norm);
    return bench_check_error(*error, mj_layer_error_bound(d));
}

moejit_status bench_generic_layer(moejit_context *context, moejit_layer_desc desc,
                                  moejit_plan **plan)
{
    desc.routed.up.config = desc.routed.down.config = "generic";
    desc.max_tokens = 1;
    desc.batch_invariant = desc.max_multiprocessors = 0;
    return moejit_layer_plan(context, &desc, plan);
}

static moejit_status measure(measurement *m, const moejit_layer_desc *desc, uint32_t tokens,
                             bench_cell *cell)
{
    MJ_TRY(mj_layer_shape_init(&m->shape, desc));
    MJ_TRY(moejit_plan_warm(m->plan, tokens, NULL));
    MJ_TRY(mj_timer_open(&m->timer, &m->context->device));
    MJ_TRY(make_weights(m, tokens));
    MJ_TRY(make_batch(m, tokens));
    MJ_TRY(check_output(m, &cell->error));
    cell->weight_bytes = (double)m->loads->active_experts *
                         (double)(m->loads[0].expert_bytes + m->loads[1].expert_bytes);
    return bench_time_launches(&m->timer, enqueue, m, m->launches, &cell->microseconds);
}

moejit_status bench_time_layer(moejit_plan *plan, moejit_plan *generic,
                               const moejit_layer_desc *desc, bench_method method, bench_cell *cell)
{
    measurement m = {plan->context, plan, generic, .rotation = bench_rotation(method)};
    const moejit_status status = measure(&m, desc, method.tokens, cell);
    mj_timer_close(&m.timer);
    mj_context_return(m.context, m.memory);
    mj_workload_destroy(&m.loads[0]);
    mj_workload_destroy(&m.loads[1]);
    free(m.host);
    return status;
}
