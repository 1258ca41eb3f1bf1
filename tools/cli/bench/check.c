/* Checking sampled rows of a workload's first launch, in double on the host. */
#include "cli/bench/bench.h"

#include "formats/plain.h"
#include "reference/dequantize.h"
#include "reference/operand.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLED_ROWS = 12, SAMPLED_FEATURES = 61 };

/* An operand on the device, and the host's copy of the lines last read. */
typedef struct side {
    const mj_operand *operand;
    mj_extent extent;
    mj_strided device;
    mj_scales scales; /* a host copy of all its scales */
    const char *held; /* the device address that `lines` was copied from */
    char *lines, *blocks, *outer;
    double *numbers;
} side;

typedef struct check {
    const mj_workload *w;
    mj_stream stream;
    mj_gemm_params p;
    side weights, input, output;
    moejit_plain plain; /* the unpacked codes and scales of an expert's pattern */
    char *pattern, *bias;
    size_t first_k, k;
    double error, norm; /* sums of squares */
} check;

static moejit_status download(const check *c, void *to, const void *from, uint64_t bytes)
{
    return from ? mj_copy_now(&c->w->context->device, to, from, bytes, c->stream) : MOEJIT_OK;
}

static moejit_status open_side(const check *c, side *s, const moejit_scales *given, mj_cut cut)
{
    const uint64_t bytes = mj_scales_bytes(s->operand, &s->extent, cut);
    s->lines = malloc((s->operand->by_column ? s->extent.lines : 1) * s->device.stride + 1);
    s->numbers = malloc(s->extent.columns * sizeof(double));
    s->blocks = malloc(bytes + 1);
    s->outer = malloc(4ul * cut.experts + 1);
    if (!s->lines || !s->numbers || !s->blocks || !s->outer)
        return mj_no_memory();
    s->scales.outer = given->global ? s->outer : s->scales.outer ? s->blocks : NULL;
    s->scales.blocks = s->blocks;
    MJ_TRY(download(c, s->outer, given->global, 4ul * cut.experts));
    return download(c, s->blocks, given->data, bytes);
}

static void close_side(side *s)
{
    free(s->lines);
    free(s->numbers);
    free(s->blocks);
    free(s->outer);
}

/* Reads one row as doubles. A column-major matrix must be downloaded whole, because each of its
 * lines holds one element of the row. */
static moejit_status read_row(const check *c, side *s, size_t expert, size_t row, size_t first,
                              size_t count)
{
    const bool by_column = s->operand->by_column;
    const char *from = s->device.data + expert * s->device.expert_stride +
                       (by_column ? 0 : row * s->device.stride);
    if (from != s->held)
        MJ_TRY(download(c, s->lines, from, (by_column ? s->extent.lines : 1) * s->device.stride));
    s->held = from;
    const mj_strided host = {s->lines, by_column ? s->device.stride : 0};
    mj_read_row(&(mj_view){s->operand, &host, &s->scales, expert, .first_k = first, .k = count},
                row, s->numbers);
    return MOEJIT_OK;
}

static moejit_status feature_sum(check *c, size_t expert, size_t feature, double *sum)
{
    const mj_gemm_shape *shape = c->w->shape;
    if (shape->packed)
        mj_dequantize_row(&shape->desc.weights.format, &shape->layout, &c->plain, feature,
                          c->weights.numbers);
    else
        MJ_TRY(read_row(c, &c->weights, expert, feature, c->first_k, c->k));
    *sum = 0;
    for (size_t i = 0; i < c->k; i++)
        *sum += c->weights.numbers[i] * c->input.numbers[i];
    return MOEJIT_OK;
}

/* Packed weights repeat a short pattern of rows, so checking every feature is cheap. For weights in
 * place, it checks features that are evenly spaced from the first to the last. */
static moejit_status check_row(check *c, size_t expert, size_t input_row, size_t output_row,
                               float weight)
{
    const mj_workload *w = c->w;
    const moejit_gemm_desc *d = &w->shape->desc;
    const size_t n = d->weights.n,
                 pattern_bytes = w->patterns ? moejit_matrix_bytes(&w->pattern_matrix) : 0;
    const size_t samples = mj_min(w->patterns ? MJ_PATTERN_ROWS : SAMPLED_FEATURES, n);
    MJ_TRY(read_row(c, &c->input, expert, input_row, c->first_k, c->k));
    MJ_TRY(read_row(c, &c->output, expert, output_row, 0, n));
    MJ_TRY(download(c, c->bias, c->p.bias ? c->p.bias + expert * c->p.bias_stride : NULL,
                    c->p.bias_stride));
    if (w->patterns) {
        bench_expert_pattern(w, expert, c->pattern);
        MJ_TRY(moejit_unpack(&w->pattern_matrix, c->pattern, pattern_bytes, &c->plain));
    }
    for (size_t i = 0; i < samples; i++) {
        const size_t first = w->patterns ? i : i * (n - 1) / mj_max(samples - 1, 1);
        double sum;
        MJ_TRY(feature_sum(c, expert, first, &sum));
        for (size_t feature = first; feature < n; feature += w->patterns ? MJ_PATTERN_ROWS : n) {
            const double expected =
                weight *
                (sum + (d->bias_type ? mj_load_number(c->bias, d->bias_type, feature) : 0));
            c->error += pow(c->output.numbers[feature] - expected, 2);
            c->norm += expected * expected;
        }
    }
    return MOEJIT_OK;
}

static moejit_status check_route(check *c, uint64_t route)
{
    const mj_workload *w = c->w;
    const moejit_gemm_desc *d = &w->shape->desc;
    const int32_t expert = w->ids[route];
    uint64_t start = 0, count = 0, before = 0;
    for (uint64_t other = 0; other < w->rows; other++) {
        start += w->ids[other] < expert;
        count += w->ids[other] == expert;
        before += w->ids[other] == expert && other < route;
    }
    if (d->rows) { /* The experts divide K, so each route is a column of it. */
        const uint64_t grain = mj_k_grain(w->shape), end = start + count;
        c->first_k = start / grain * grain;
        c->k = (end == w->rows ? end : end / grain * grain) - c->first_k;
        return check_row(c, (size_t)expert, route % d->rows, route % d->rows, 1);
    }
    const uint64_t rows[] = {[MOEJIT_ROWS_TOKEN] = route / d->top_k,
                             [MOEJIT_ROWS_ROUTE] = route,
                             [MOEJIT_ROWS_POSITION] =
                                 before + (w->extents.input.matrices ? 0 : start)};
    float weight = 1;
    MJ_TRY(download(c, &weight, c->p.router_weights ? c->p.router_weights + route : NULL, 4));
    return check_row(c, (size_t)expert, rows[d->input_rows], rows[d->output_rows], weight);
}

static moejit_status check_samples(check *c)
{
    const mj_workload *w = c->w;
    const mj_gemm_shape *shape = w->shape;
    const moejit_gemm_args args = mj_workload_args(w, 0, c->stream);
    MJ_TRY(mj_gemm_params_init(shape, &args, &c->p));
    c->weights = (side){&shape->weights, w->extents.weights, c->p.weights, c->p.weight_scales};
    c->input = (side){&shape->input, w->extents.input, c->p.input, c->p.input_scales};
    c->output = (side){&shape->output, w->extents.output, c->p.output};
    MJ_TRY(open_side(c, &c->weights, &args.weight_scales, w->extents.weight_cut));
    MJ_TRY(open_side(c, &c->input, &args.input_scales, w->extents.input_cut));
    MJ_TRY(open_side(c, &c->output, &(moejit_scales){0}, (mj_cut){0}));
    c->bias = malloc(c->p.bias_stride + 1);
    if (!c->bias)
        return mj_no_memory();
    mj_layout pattern;
    if (shape->packed) {
        MJ_TRY(mj_matrix_layout(&w->pattern_matrix, &pattern));
        MJ_TRY(mj_plain_alloc(&pattern, &c->plain));
        c->pattern = malloc(pattern.expert_bytes);
        if (!c->pattern)
            return mj_no_memory();
    }

    const uint64_t samples = mj_min(SAMPLED_ROWS, w->rows);
    for (uint64_t i = 0; i < samples; i++)
        MJ_TRY(check_route(c, i * (w->rows - 1) / mj_max(samples - 1, 1)));
    /* Also check the highest expert, whose weights lie at the largest offsets. */
    uint64_t furthest = 0;
    for (uint64_t route = 0; route < w->rows; route++)
        furthest = w->ids[route] > w->ids[furthest] ? route : furthest;
    return check_route(c, furthest);
}

moejit_status bench_check(const mj_workload *workload, mj_stream stream, double *error)
{
    check c = {workload, stream, .k = workload->shape->desc.weights.k};
    const moejit_status status = check_samples(&c);
    close_side(&c.weights);
    close_side(&c.input);
    close_side(&c.output);
    mj_plain_free(&c.plain);
    free(c.pattern);
    free(c.bias);
    MJ_TRY(status);
    *error = sqrt(c.error / c.norm);
    return bench_check_error(*error, mj_gemm_error_bound(workload->shape));
}

moejit_status bench_check_error(double error, double bound)
{
    if (!(error <= bound))
        return mj_fail(MOEJIT_ERR_DRIVER,
                       "the output is wrong: its error of %.2e is over the bound of %.1e", error,
                       bound);
    return MOEJIT_OK;
}
