/* Gives each expert weights of its own, so that the benchmark's check sees a wrong one.
 *
 * A workload's packed experts are copies of three patterns, because drawing and packing hundreds
 * would take seconds. Here each expert instead takes its own selection of those patterns' strips.
 * Weights that are read in place differ already. */
#include "cli/bench/bench.h"

#include <stdlib.h>
#include <string.h>

enum { PATTERN_STRIPS = MJ_PATTERN_ROWS / MJ_STRIP, ALL_STRIPS = MJ_PATTERNS * PATTERN_STRIPS };

static uint64_t strip_bytes(const mj_workload *w)
{
    return (uint64_t)w->shape->layout.units * w->shape->layout.unit_bytes;
}

static bool has_copied_experts(const mj_workload *w)
{
    return w->patterns && w->shape->desc.experts > MJ_PATTERNS;
}

void bench_expert_pattern(const mj_workload *w, size_t expert, char *pattern)
{
    const uint64_t bytes = moejit_matrix_bytes(&w->pattern_matrix), strip = strip_bytes(w);
    memcpy(pattern, w->patterns + expert % MJ_PATTERNS * bytes, bytes);
    if (!has_copied_experts(w))
        return;

    uint32_t unused[ALL_STRIPS];
    for (uint32_t i = 0; i < ALL_STRIPS; i++)
        unused[i] = i;
    /* This number's digits, in bases 15, 14 and so on, pick the strips. The factor is a large
     * prime, so no two experts pick the same sequence, and neighbours differ in most places. */
    uint64_t digits = expert * 100003ul;
    for (uint32_t i = 0, left = ALL_STRIPS; i < PATTERN_STRIPS; i++, digits /= left--) {
        const uint32_t pick = unused[digits % left];
        unused[digits % left] = unused[left - 1];
        memcpy(pattern + i * strip,
               w->patterns + pick / PATTERN_STRIPS * bytes + pick % PATTERN_STRIPS * strip, strip);
    }
}

static moejit_status rewrite_experts(const mj_workload *w, char *pattern, mj_stream stream)
{
    const mj_device *device = &w->context->device;
    const uint64_t period = PATTERN_STRIPS * strip_bytes(w),
                   bytes = w->shape->layout.strips * strip_bytes(w);
    char *weights = (char *)w->args.weights;
    for (uint32_t expert = 0; expert < w->shape->desc.experts; expert++) {
        char *strips = weights + expert * w->expert_bytes;
        bench_expert_pattern(w, expert, pattern);
        MJ_TRY(mj_copy_now(device, strips, pattern, mj_min(period, bytes), stream));
        MJ_TRY(mj_repeat(device, strips, period, bytes, stream));
    }
    return mj_repeat(device, weights, w->copy_bytes, w->copies * w->copy_bytes, stream);
}

moejit_status bench_make_experts_differ(const mj_workload *w, mj_stream stream)
{
    if (!has_copied_experts(w))
        return MOEJIT_OK;
    char *pattern = malloc(moejit_matrix_bytes(&w->pattern_matrix));
    const moejit_status status = pattern ? rewrite_experts(w, pattern, stream) : mj_no_memory();
    free(pattern);
    return status;
}
