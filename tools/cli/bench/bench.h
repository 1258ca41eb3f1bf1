/* `moejit bench`: the measurements. docs/performance.md gives their method. */
#pragma once

#include "cli/shape.h"
#include "gemm/workload.h"
#include "tune/timing.h"

typedef struct bench_cell {
    double microseconds, error;
    double weight_bytes;                            /* the weights that a launch touches */
    double default_microseconds, best_microseconds; /* of the candidates, if they were timed */
} bench_cell;

enum { BENCH_MOST_LAUNCHES = 256 };

/* Which cell of a plan to time, and how. */
typedef struct bench_method {
    uint32_t tokens, launches; /* `launches` is the fewest in a CUDA graph; 0 for the default */
    bool zipf, candidates;
} bench_method;

mj_rotation bench_rotation(bench_method method);

/* Captures the launches in a CUDA graph, and gives the median replay's microseconds per launch. */
moejit_status bench_time_launches(mj_timer *timer, mj_enqueue_fn launch, void *data,
                                  uint32_t launches, double *microseconds);

/* Gives each packed expert its own weights. In a new workload, every third expert is the same. */
moejit_status bench_make_experts_differ(const mj_workload *workload, mj_stream stream);

/* Writes the small packed matrix whose rows an expert's weights then repeat. The workload's
 * `pattern_matrix` describes it. */
void bench_expert_pattern(const mj_workload *workload, size_t expert, char *pattern);

moejit_status bench_check_error(double error, double bound);

/* Fails unless the output of the workload's first launch is right. Call bench_make_experts_differ()
 * before that launch. It can't check swizzled scales or scatter-add. */
moejit_status bench_check(const mj_workload *workload, mj_stream stream, double *error);

/* Warms the bucket, checks sampled rows against the reference, and times the plan. */
moejit_status bench_time_cell(moejit_context *context, moejit_plan *plan,
                              const moejit_gemm_desc *desc, bench_method method, bench_cell *cell);

/* The first describes the layer that has this up GEMM. The second plans a layer on the generic
 * family, for one token at a time, to check the timed plan against. */
moejit_layer_desc bench_layer_desc(const moejit_gemm_desc *up);
moejit_status bench_generic_layer(moejit_context *context, moejit_layer_desc desc,
                                  moejit_plan **plan);

moejit_status bench_time_layer(moejit_plan *plan, moejit_plan *generic,
                               const moejit_layer_desc *desc, bench_method method,
                               bench_cell *cell);

/* Prints what first use and each call cost the host. Works in a temporary cache. */
moejit_status bench_costs(const moejit_gemm_desc *desc, const uint32_t *tokens,
                          uint32_t token_count);

/* Prints how fast a compressed-tensors expert of this shape packs, on the GPU and on the CPU. */
moejit_status bench_packing(moejit_context *context, uint32_t n, uint32_t k);
