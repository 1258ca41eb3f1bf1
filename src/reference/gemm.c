#include "kernels/descriptor.h"
#include "reference/decode.h"
#include "util/numbers.h"

#include <moejit/reference.h>

#include <stdlib.h>

enum { BATCH = 256 }; /* rows that share one decoding of the weights */

typedef struct gemm {
    mj_gemm_shape shape;
    mj_gemm_params p;
    moejit_plain plain; /* of the expert in hand, if it is packed */
    double *weights;    /* one row of it */
    double *inputs;     /* [BATCH, k] */
} gemm;

typedef struct range {
    size_t first, end;
} range;

static size_t read_index(const gemm *g, const void *array, size_t i)
{
    const double value = mj_load_number(array, g->shape.desc.index_type, i);
    return value < 0 ? 0 : value > g->p.rows ? (size_t)g->p.rows : (size_t)value;
}

/* `before` is the range of the expert before. */
static range rows_of(const gemm *g, size_t expert, range before)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    const size_t rows = (size_t)g->p.rows, capacity = rows / d->experts;
    const size_t offset = g->p.offsets ? read_index(g, g->p.offsets, expert) : 0;
    const size_t count = g->p.counts ? read_index(g, g->p.counts, expert) : capacity;
    switch (d->grouping) {
    case MOEJIT_GROUPING_SORTED: return (range){offset, read_index(g, g->p.offsets, expert + 1)};
    case MOEJIT_GROUPING_OFFSETS: return (range){before.end, offset};
    case MOEJIT_GROUPING_LISTS: return (range){offset, mj_min(offset + count, rows)};
    case MOEJIT_GROUPING_SIZES: return (range){before.end, mj_min(before.end + count, rows)};
    default: return (range){expert * capacity, expert * capacity + mj_min(count, capacity)};
    }
}

/* False if the list holds no valid route there. */
static bool route_at(const gemm *g, size_t position, size_t *route)
{
    *route = g->p.routes ? (uint32_t)g->p.routes[position] : position;
    return *route < (size_t)g->p.rows;
}

static size_t row_of(const gemm *g, uint32_t order, size_t position, size_t route)
{
    return order == MOEJIT_ROWS_POSITION ? position
           : order == MOEJIT_ROWS_TOKEN  ? route / g->shape.desc.top_k
                                         : route;
}

static void store(const gemm *g, size_t position, size_t route, size_t feature, double value)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    mj_store_number(g->p.output + row_of(g, d->output_rows, position, route) * g->p.output_stride,
                    d->output_type, feature, value);
}

static void load_weights(const gemm *g, size_t expert, size_t feature)
{
    const moejit_matrix *matrix = &g->shape.desc.weights;
    if (matrix->layout != MOEJIT_LAYOUT_ROW_MAJOR) {
        mj_decode_row(&matrix->format, &g->shape.layout, &g->plain, feature, g->weights);
        return;
    }
    const char *row = g->p.weights + expert * g->p.expert_stride + feature * g->p.weight_row_stride;
    for (size_t k = 0; k < matrix->k; k++)
        g->weights[k] = mj_load_number(row, matrix->format.element, k);
}

static double dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void multiply_batch(const gemm *g, size_t expert, range batch)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    const size_t k = d->weights.k;
    size_t route;
    for (size_t position = batch.first; position < batch.end; position++) {
        if (!route_at(g, position, &route))
            continue;
        const char *row =
            g->p.input + row_of(g, d->input_rows, position, route) * g->p.input_stride;
        for (size_t i = 0; i < k; i++)
            g->inputs[(position - batch.first) * k + i] = mj_load_number(row, d->input_type, i);
    }
    for (size_t feature = 0; feature < d->weights.n; feature++) {
        load_weights(g, expert, feature);
        const double bias = d->bias_type ? mj_load_number(g->p.bias + expert * g->p.bias_stride,
                                                          d->bias_type, feature)
                                         : 0;
        for (size_t position = batch.first; position < batch.end; position++) {
            if (!route_at(g, position, &route))
                continue;
            const double sum = dot(g->weights, &g->inputs[(position - batch.first) * k], k);
            store(g, position, route, feature,
                  (sum + bias) * (d->router_weights ? g->p.router_weights[route] : 1));
        }
    }
}

static void clear_rows(const gemm *g, range rows)
{
    size_t route;
    for (size_t position = rows.first; position < rows.end; position++)
        for (size_t feature = 0; route_at(g, position, &route) && feature < g->shape.layout.n;
             feature++)
            store(g, position, route, feature, 0);
}

static moejit_status multiply_rows(const gemm *g, size_t expert, range rows)
{
    const moejit_matrix *matrix = &g->shape.desc.weights;
    if (rows.end <= rows.first || rows.end - rows.first < (size_t)g->p.min_rows)
        return MOEJIT_OK;
    if (matrix->layout != MOEJIT_LAYOUT_ROW_MAJOR)
        MJ_TRY(moejit_unpack(matrix, g->p.weights + expert * g->p.expert_stride, g->p.expert_stride,
                             &g->plain));
    for (size_t first = rows.first; first < rows.end; first += BATCH)
        multiply_batch(g, expert, (range){first, mj_min(first + BATCH, rows.end)});
    return MOEJIT_OK;
}

static moejit_status multiply_blocks(const gemm *g)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    const int32_t stated = *(const int32_t *)g->p.counts;
    const size_t used = stated < 0 ? 0 : mj_min((size_t)stated, (size_t)g->p.slots);
    for (size_t block = 0; block * d->block_rows < used; block++) {
        const range rows = {block * d->block_rows, mj_min((block + 1) * d->block_rows, used)};
        const uint32_t expert = (uint32_t)g->p.block_experts[block];
        if (expert < d->experts)
            MJ_TRY(multiply_rows(g, expert, rows));
        else
            clear_rows(g, rows);
    }
    return MOEJIT_OK;
}

static moejit_status multiply_experts(gemm *g)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    g->weights = calloc(d->weights.k, sizeof(double));
    g->inputs = calloc(d->weights.k * mj_min(BATCH, mj_most_positions(d, (size_t)g->p.rows)),
                       sizeof(double));
    if (!g->weights || !g->inputs)
        return mj_no_memory();
    if (d->weights.layout != MOEJIT_LAYOUT_ROW_MAJOR)
        MJ_TRY(mj_plain_alloc(&g->shape.layout, &g->plain));
    if (d->grouping == MOEJIT_GROUPING_BLOCKS)
        return multiply_blocks(g);

    range rows = {0, 0};
    for (size_t expert = 0; expert < d->experts; expert++) {
        rows = rows_of(g, expert, rows);
        MJ_TRY(multiply_rows(g, expert, rows));
    }
    if (d->grouping == MOEJIT_GROUPING_SORTED)
        clear_rows(g, (range){rows.end, (size_t)g->p.rows});
    return MOEJIT_OK;
}

moejit_status moejit_reference_gemm(const moejit_gemm_desc *desc, const moejit_gemm_args *args)
{
    gemm g = {0};
    moejit_gemm_args a;
    MJ_TRY(mj_gemm_shape_init(&g.shape, desc));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_gemm_args"));
    MJ_TRY(mj_gemm_params_init(&g.shape, &a, &g.p));
    const moejit_status status = g.p.rows ? multiply_experts(&g) : MOEJIT_OK;
    mj_plain_free(&g.plain);
    free(g.inputs);
    free(g.weights);
    return status;
}
