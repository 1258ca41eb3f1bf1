/* Making a case's data, on the host and on the device. */
#include "support/gemm_case.h"

#include "formats/random.h"
#include "gemm/routing.h"

moejit_gemm_desc desc_of_case(const gemm_case *c)
{
    moejit_gemm_desc desc = c->options;
    desc.struct_size = sizeof desc;
    desc.experts = c->experts;
    desc.top_k = (uint32_t)mj_or(c->top_k, 1);
    desc.weights = matrix_of(c->format, c->n, c->k);
    desc.weights.layout = c->row_major                             ? MOEJIT_LAYOUT_ROW_MAJOR
                          : c->column_major                        ? MOEJIT_LAYOUT_COLUMN_MAJOR
                          : moejit_type_bits(desc.input_type) != 8 ? MOEJIT_LAYOUT_PACKED_V1
                          : c->earlier_layout                      ? MOEJIT_LAYOUT_PACKED_8BIT_V1
                                                                   : MOEJIT_LAYOUT_PACKED_8BIT_V2;
    return desc;
}

static void *host_block(gemm_data *data, size_t bytes)
{
    assert_true(data->block_count < MJ_COUNT(data->blocks));
    return data->blocks[data->block_count++] = memset(must_alloc(bytes), UNWRITTEN, bytes);
}

static int32_t draw_id(const gemm_case *c, size_t route, uint64_t *seed)
{
    const int32_t invalid[] = {-1, (int32_t)c->experts, INT32_MAX},
                  any = (int32_t)(mj_random(seed) % c->experts);
    if (c->routing == ROUTE_SKEWED)
        return mj_random(seed) % 4 ? (int32_t)c->experts - 1 : any / 2 * 2;
    if (c->routing == ROUTE_INVALID && (route < c->top_k || mj_random(seed) % 3 == 0))
        return invalid[mj_random(seed) % 3];
    if (c->routing != ROUTE_BY_SIZES)
        return any;
    for (int32_t expert = 0; expert < (int32_t)MJ_COUNT(c->sizes); route -= c->sizes[expert++])
        if (route < c->sizes[expert])
            return expert;
    return -1;
}

static void make_packed(gemm_data *data, uint64_t *seed)
{
    const gemm_case *c = data->c;
    const mj_layout *layout = &data->shape.layout;
    const size_t gap = mj_round_up(c->padding, 16), stride = layout->expert_bytes + gap;
    char *weights = host_block(data, c->experts * stride);
    moejit_plain plain;
    assert_ok(mj_plain_alloc(layout, &plain));
    for (size_t e = 0; e < c->experts; e++) {
        mj_random_plain(&data->desc.weights.format, layout, seed, &plain);
        if (c->edit_weights)
            c->edit_weights(layout, &plain);
        assert_ok(moejit_pack_plain(&data->desc.weights, &plain, weights + e * stride, stride));
    }
    mj_plain_free(&plain);
    data->host.expert_stride = stride;
    data->host.weights = weights;
    data->device.weights = to_device(weights, c->experts * stride - gap, 16);
}

/* Random numbers, or those that `at` gives, with NaN between the lines and the matrices. */
static host_matrix make_matrix(gemm_data *data, const mj_operand *o, mj_extent e, number_fn *at,
                               uint64_t *seed)
{
    const size_t stride = mj_round_up(e.line_bytes + data->c->padding, o->alignment);
    const size_t matrices = mj_or(e.matrices, 1),
                 each = (e.lines + (data->c->padding > 0)) * stride;
    host_matrix m = {{host_block(data, matrices * each), stride, e.matrices ? each : 0},
                     e,
                     (matrices - 1) * each + (e.lines - 1) * stride + e.line_bytes};
    for (size_t i = 0; seed && i < matrices * e.lines; i++) {
        char *line = m.strided.data + i / e.lines * each + i % e.lines * stride;
        mj_random_numbers(line, o->type, e.line_bytes / mj_type_bytes(o->type), seed);
        for (size_t j = 0; at && j < e.length; j++)
            mj_store_number(line, o->type, j, o->by_column ? at(j, i) : at(i, j));
    }
    return m;
}

/* Random numbers in one dense array. */
static void make_array(gemm_data *data, uint32_t type, size_t count, const void **host,
                       const void **device, uint64_t *seed)
{
    const size_t size = mj_type_bytes(type);
    void *numbers = host_block(data, count * size);
    mj_random_numbers(numbers, type, count, seed);
    *host = numbers;
    *device = to_device(numbers, count * size, size);
}

static void make_scales(gemm_data *data, bool of_input, const mj_extent *e, mj_cut cut,
                        uint64_t *seed)
{
    const mj_operand *o = of_input ? &data->shape.input : &data->shape.weights;
    moejit_scales *host = of_input ? &data->host.input_scales : &data->host.weight_scales,
                  *device = of_input ? &data->device.input_scales : &data->device.weight_scales;
    const size_t bytes = mj_scales_bytes(o, e, cut), size = mj_type_bytes(mj_scales_type(o));
    if (!bytes)
        return;
    uint8_t *scales = host_block(data, bytes);
    mj_random_scales(scales, mj_scales_type(o), bytes / size, seed);
    if (data->c->edit_scales)
        data->c->edit_scales(scales, bytes, of_input);
    *host = (moejit_scales){scales, .bytes = o->swizzled ? bytes : 0};
    if (data->c->scales_by_column && o->has_blocks && !o->swizzled) {
        host->row_stride = size;
        host->block_stride = mj_ceil_div(e->rows, mj_recipes[o->recipe].block_rows) * size;
    }
    *device = *host;
    device->data = to_device(scales, bytes, size);
    if (o->recipe == MOEJIT_RECIPE_1X16)
        make_array(data, MOEJIT_TYPE_F32, cut.experts, (const void **)&host->global,
                   (const void **)&device->global, seed);
}

static void make_operands(gemm_data *data, const mj_extents *e, uint64_t *seed)
{
    const mj_gemm_shape *s = &data->shape;
    moejit_gemm_args *h = &data->host, *g = &data->device;
    if (s->packed) {
        make_packed(data, seed);
    } else {
        const host_matrix w = make_matrix(data, &s->weights, e->weights, data->c->weight_at, seed);
        h->weights = w.strided.data;
        h->weight_stride = w.strided.stride;
        h->expert_stride = w.strided.expert_stride;
        g->weights = to_device(h->weights, w.bytes, s->weights.alignment);
    }
    const host_matrix x = make_matrix(data, &s->input, e->input, data->c->input_at, seed);
    h->input = x.strided.data;
    g->input = to_device(h->input, x.bytes, s->input.alignment);
    g->input_stride = h->input_stride = x.strided.stride;
    g->input_expert_stride = h->input_expert_stride = x.strided.expert_stride;
    g->weight_stride = h->weight_stride;
    g->expert_stride = h->expert_stride;
    make_scales(data, false, &e->weights, e->weight_cut, seed);
    make_scales(data, true, &e->input, e->input_cut, seed);
}

/* On the device each array is a buffer of its own, so that each has a guard. */
static void make_routing(gemm_data *data, uint64_t *seed)
{
    const gemm_case *c = data->c;
    const moejit_gemm_desc *d = &data->desc;
    const mj_routing_layout layout = mj_routing_layout_of(d, c->tokens);
    moejit_gemm_args *h = &data->host, *g = &data->device;
    char *block = host_block(data, layout.bytes);
    data->ids = host_block(data, 4 * data->routes);
    for (size_t route = 0; route < data->routes; route++)
        data->ids[route] = draw_id(c, route, seed);
    assert_ok(mj_routing_write(d, c->tokens, data->ids, block));
    mj_routing_bind(d, block, h);

    const size_t size = mj_type_bytes(d->index_type);
    data->count_bytes = (d->block_rows ? 1 : d->experts) * size;
    g->route_slots = h->route_slots;
    g->sorted = to_device(h->sorted, h->sorted ? layout.sorted_bytes : 0, 16);
    g->offsets = to_device(h->offsets, h->offsets ? d->experts * size : 0, size);
    g->counts = to_device(h->counts, h->counts ? data->count_bytes : 0, size);
    g->routes = to_device(h->routes, h->routes ? 4 * mj_or(layout.slots, data->routes) : 0, 4);
    g->block_experts = to_device(h->block_experts, 4 * layout.slots / mj_or(d->block_rows, 1), 4);
}

/* Some destinations have many rows, some none, and some are out of range. */
static void make_destinations(gemm_data *data, mj_extent *output, uint64_t *seed)
{
    const size_t size = mj_type_bytes(data->desc.scatter_add),
                 count = mj_or(data->c->destinations, data->c->tokens);
    *output = mj_extent_of(&data->shape.output, 0, count, data->c->n);
    if (!data->c->destinations)
        return;
    char *destinations = host_block(data, data->routes * size);
    for (size_t i = 0; i < data->routes; i++) {
        const int64_t destination =
            (int64_t)(mj_random(seed) % (count + 3) * (mj_random(seed) % 4 > 0)) - (i % 7 == 6);
        memcpy(destinations + i * size, &destination, size);
    }
    data->host.destinations = destinations;
    data->device.destinations = to_device(destinations, data->routes * size, size);
    data->host.destination_rows = data->device.destination_rows = count;
}

char *output_at(const gemm_data *data, const void *output, size_t row, size_t feature)
{
    const host_matrix *m = &data->initial;
    const size_t local = row % m->extent.rows, size = mj_type_bytes(data->desc.output_type);
    return (char *)output + row / m->extent.rows * m->strided.expert_stride +
           (data->shape.output.by_column ? feature * m->strided.stride + local * size
                                         : local * m->strided.stride + feature * size);
}

static void make_outputs(gemm_data *data, mj_extent extent, uint64_t *seed)
{
    const size_t n = data->c->n;
    moejit_gemm_desc exact = data->desc;
    moejit_gemm_args *g = &data->device;
    if (exact.scatter_add)
        make_destinations(data, &extent, seed);
    data->initial =
        make_matrix(data, &data->shape.output, extent, NULL, exact.scatter_add ? seed : NULL);
    data->rows = mj_or(extent.matrices, 1) * extent.rows;
    data->output_bytes = data->initial.bytes;
    data->output = host_block(data, data->output_bytes);
    g->output = to_device(data->initial.strided.data, data->output_bytes, exact.output_alignment);
    g->output_stride = data->initial.strided.stride;
    g->output_expert_stride = data->initial.strided.expert_stride;

    data->host.output = data->expected = host_block(data, 4 * data->rows * n);
    for (size_t i = 0; exact.scatter_add && i < data->rows * n; i++)
        data->expected[i] = (float)mj_load_number(
            output_at(data, data->initial.strided.data, i / n, i % n), exact.output_type, 0);
    exact.output_type = MOEJIT_TYPE_F32;
    exact.output_alignment = exact.output_layout = 0;
    assert_ok(moejit_reference_gemm(&exact, &data->host));
}

void make_data(const gemm_case *c, gemm_data *data)
{
    const moejit_gemm_desc given = desc_of_case(c);
    uint64_t seed = c->seed;
    *data = (gemm_data){.c = c};
    assert_ok(mj_gemm_shape_init(&data->shape, &given));
    const moejit_gemm_desc *d = memcpy(&data->desc, &data->shape.desc, sizeof *d);
    const mj_extents extents = mj_extents_of(&data->shape, c->tokens);
    moejit_gemm_args *h = &data->host, *g = &data->device;
    *g = *h =
        (moejit_gemm_args){.struct_size = sizeof *h, .tokens = c->tokens, .min_rows = c->min_rows};
    data->routes = (size_t)c->tokens * d->top_k;

    make_operands(data, &extents, &seed);
    if (d->bias_type) {
        g->bias_stride = h->bias_stride = (c->n + 1ul) * mj_type_bytes(d->bias_type);
        make_array(data, d->bias_type, c->experts * (c->n + 1ul) - 1, &h->bias, &g->bias, &seed);
    }
    if (d->router_weights)
        make_array(data, MOEJIT_TYPE_F32, data->routes, (const void **)&h->router_weights,
                   (const void **)&g->router_weights, &seed);
    make_routing(data, &seed);
    make_outputs(data, extents.output, &seed);

    moejit_plan *plan;
    assert_ok(moejit_gemm_plan(gpu, d, &plan));
    g->workspace_bytes = moejit_plan_workspace_bytes(plan, c->tokens);
    g->workspace = to_device(NULL, g->workspace_bytes, 16);
    moejit_plan_destroy(plan);
}

void free_data(gemm_data *data)
{
    for (size_t i = 0; i < data->block_count; i++)
        free(data->blocks[i]);
    assert_int_equal(release_device_memory(NULL), 0);
}
