/* The reference for the grouped GEMM: every grouping and format, on the CPU in double precision. */
#include "desc/gemm.h"
#include "reference/dequantize.h"
#include "reference/operand.h"

#include <moejit/reference.h>

#include <stdlib.h>

enum { BATCH = 256 }; /* a row of weights is dequantized once for this many input rows */

typedef struct gemm {
    mj_gemm_shape shape;
    moejit_gemm_args args;
    mj_gemm_params p;
    const mj_grouping *grouping;
    mj_view weight_view, input_view; /* of the current expert */
    moejit_plain plain;              /* its weights, unpacked, if they are packed */
    double *weights;                 /* one dequantized row of them */
    double *inputs;                  /* [BATCH, k] */
    double *sums;                    /* for scatter-add: [destinations, n] */
    bool *summed;                    /* [destinations] */
    size_t destinations;
} gemm;

typedef struct range {
    size_t first, end;
} range;

static size_t read_index(const gemm *g, const void *array, size_t i, int32_t most)
{
    const double value = mj_load_number(array, g->shape.desc.index_type, i);
    return value < 0 ? 0 : value > most ? (size_t)most : (size_t)value;
}

/* The positions of an expert's rows. `before` is the previous expert's range. */
static range rows_of(const gemm *g, size_t expert, range before)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    const size_t rows = (size_t)g->p.rows, capacity = rows / d->experts;
    const size_t offset = g->p.offsets ? read_index(g, g->p.offsets, expert, g->p.rows) : 0;
    const size_t count = g->p.counts ? read_index(g, g->p.counts, expert, g->p.rows) : capacity;
    switch (d->grouping) {
    case MOEJIT_GROUPING_SORTED:
        return (range){offset, read_index(g, g->p.offsets, expert + 1, g->p.rows)};
    case MOEJIT_GROUPING_OFFSETS: return (range){before.end, offset};
    case MOEJIT_GROUPING_LISTS: return (range){offset, mj_min(offset + count, rows)};
    case MOEJIT_GROUPING_SIZES: return (range){before.end, mj_min(before.end + count, rows)};
    default: return (range){expert * capacity, expert * capacity + mj_min(count, capacity)};
    }
}

/* For the K_OFFSETS grouping: the column at which the first `groups` experts' share of K ends. */
static size_t k_cut(const gemm *g, size_t groups)
{
    const size_t end = groups ? read_index(g, g->p.offsets, groups - 1, g->p.k) : 0;
    return end == (size_t)g->p.k ? end : end - end % mj_k_grain(&g->shape);
}

/* Finds the route at a position. Returns false if the list holds no valid route there. */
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

static size_t in_matrix(const gemm *g, size_t row)
{
    return g->grouping->is_batched || g->grouping->cuts_k ? row % (size_t)g->p.batch_rows : row;
}

static void add_to_destination(const gemm *g, size_t row, size_t feature, double value)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    const size_t token = row / d->top_k;
    const double destination = g->args.destinations
                                   ? mj_load_number(g->args.destinations, d->scatter_add, row)
                                   : (double)token;
    if (destination < 0 || destination >= (double)g->destinations)
        return;
    g->sums[(size_t)destination * d->weights.n + feature] += value;
    g->summed[(size_t)destination] = true;
}

static void store(const gemm *g, size_t position, size_t route, size_t feature, double value)
{
    const mj_operand *o = &g->shape.output;
    const size_t row = row_of(g, g->shape.desc.output_rows, position, route),
                 local = in_matrix(g, row);
    char *matrix = g->p.output.data + row / (size_t)g->p.batch_rows * g->p.output.expert_stride;
    if (g->sums)
        add_to_destination(g, row, feature, value);
    else
        mj_store_number(matrix + (o->by_column ? feature : local) * g->p.output.stride, o->type,
                        o->by_column ? local : feature, value);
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
    const size_t k = g->input_view.k;
    size_t route;
    for (size_t position = batch.first; position < batch.end; position++)
        if (route_at(g, position, &route))
            mj_read_row(&g->input_view, in_matrix(g, row_of(g, d->input_rows, position, route)),
                        &g->inputs[(position - batch.first) * k]);
    for (size_t feature = 0; feature < d->weights.n; feature++) {
        if (g->shape.packed)
            mj_dequantize_row(&d->weights.format, &g->shape.layout, &g->plain, feature, g->weights);
        else
            mj_read_row(&g->weight_view, feature, g->weights);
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

/* Writes zeros for rows that have no valid expert. Under scatter-add such rows add nothing. */
static void clear_rows(const gemm *g, range rows)
{
    size_t route;
    for (size_t position = rows.first; position < rows.end && !g->sums; position++)
        for (size_t feature = 0; route_at(g, position, &route) && feature < g->shape.layout.n;
             feature++)
            store(g, position, route, feature, 0);
}

static moejit_status multiply_rows(gemm *g, size_t expert, range rows)
{
    const mj_strided *weights = &g->p.weights;
    if (rows.end <= rows.first || rows.end - rows.first < (size_t)g->p.min_rows)
        return MOEJIT_OK;
    g->weight_view.expert = g->input_view.expert = expert;
    if (g->shape.packed)
        MJ_TRY(moejit_unpack(&g->shape.desc.weights,
                             weights->data + expert * weights->expert_stride,
                             weights->expert_stride, &g->plain));
    for (size_t first = rows.first; first < rows.end; first += BATCH)
        multiply_batch(g, expert, (range){first, mj_min(first + BATCH, rows.end)});
    return MOEJIT_OK;
}

static moejit_status multiply_blocks(gemm *g)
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

static moejit_status multiply_groups(gemm *g)
{
    range rows = {0, 0};
    for (size_t expert = 0; expert < g->shape.desc.experts; expert++) {
        const size_t rows_before = rows.end - mj_min(rows.first, rows.end);
        rows = rows_of(g, expert, rows);
        if (g->grouping->cuts_rows)
            mj_view_next_rows(&g->input_view, rows_before, rows.first);
        if (g->grouping->cuts_k) {
            const size_t first = k_cut(g, expert), k = mj_max(k_cut(g, expert + 1), first) - first;
            mj_view_next_columns(&g->input_view, first, k);
            mj_view_next_columns(&g->weight_view, first, k);
        }
        MJ_TRY(multiply_rows(g, expert, rows));
    }
    if (g->shape.desc.grouping == MOEJIT_GROUPING_SORTED)
        clear_rows(g, (range){rows.end, (size_t)g->p.rows});
    return MOEJIT_OK;
}

static void add_sums_to_output(const gemm *g)
{
    const size_t n = g->shape.layout.n;
    const uint32_t type = g->shape.output.type;
    for (size_t row = 0; row < g->destinations; row++) {
        char *line = g->p.output.data + row * g->p.output.stride;
        for (size_t i = 0; g->summed[row] && i < n; i++)
            mj_store_number(line, type, i, mj_load_number(line, type, i) + g->sums[row * n + i]);
    }
}

static moejit_status run(gemm *g)
{
    const moejit_gemm_desc *d = &g->shape.desc;
    const size_t k = d->weights.k, longest = mj_or(k, g->args.tokens + 1ul);
    g->grouping = &mj_groupings[d->grouping];
    g->weight_view = (mj_view){&g->shape.weights, &g->p.weights, &g->p.weight_scales, .k = k};
    g->input_view = (mj_view){&g->shape.input, &g->p.input, &g->p.input_scales, .k = k};
    g->weights = calloc(longest, sizeof(double));
    g->inputs =
        calloc(longest * mj_min(BATCH, mj_most_positions(d, (size_t)g->p.rows)), sizeof(double));
    if (d->scatter_add) {
        g->destinations = mj_or(g->args.destination_rows, g->args.tokens);
        g->sums = calloc(g->destinations * d->weights.n, sizeof(double));
        g->summed = calloc(g->destinations, sizeof(bool));
    }
    if (!g->weights || !g->inputs || (d->scatter_add && (!g->sums || !g->summed)))
        return mj_no_memory();
    if (g->shape.packed)
        MJ_TRY(mj_plain_alloc(&g->shape.layout, &g->plain));
    MJ_TRY(d->grouping == MOEJIT_GROUPING_BLOCKS ? multiply_blocks(g) : multiply_groups(g));
    add_sums_to_output(g);
    return MOEJIT_OK;
}

moejit_status moejit_reference_gemm(const moejit_gemm_desc *desc, const moejit_gemm_args *args)
{
    gemm g = {0};
    MJ_TRY(mj_gemm_shape_init(&g.shape, desc));
    MJ_TRY(mj_read_struct(&g.args, sizeof g.args, args, "moejit_gemm_args"));
    MJ_TRY(mj_gemm_params_init(&g.shape, &g.args, &g.p));
    const moejit_status status = g.p.rows ? run(&g) : MOEJIT_OK;
    mj_plain_free(&g.plain);
    free(g.summed);
    free(g.sums);
    free(g.inputs);
    free(g.weights);
    return status;
}
