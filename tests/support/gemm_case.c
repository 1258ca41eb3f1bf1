#include "support/gemm_case.h"

#include "formats/random.h"
#include "ops/routing.h"

enum { MAX_CONFIGS = 24, UNWRITTEN = 0xff };

moejit_gemm_desc desc_of_case(const gemm_case *c)
{
    moejit_gemm_desc desc = c->options;
    desc.struct_size = sizeof desc;
    desc.experts = c->experts;
    desc.top_k = (uint32_t)mj_or(c->top_k, 1);
    desc.weights = matrix_of(c->format, c->n, c->k);
    desc.weights.layout = c->row_major ? MOEJIT_LAYOUT_ROW_MAJOR : MOEJIT_LAYOUT_PACKED_V1;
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

static void make_weights(gemm_data *data, const mj_layout *layout, uint64_t *seed)
{
    const gemm_case *c = data->c;
    moejit_gemm_args *h = &data->host;
    const size_t row_bytes = 2ul * c->k;
    h->weight_row_stride = c->row_major ? row_bytes + c->padding : 0;
    h->expert_stride = c->row_major ? c->n * h->weight_row_stride
                                    : layout->expert_bytes + mj_round_up(c->padding, 16);
    const size_t bytes = c->experts * h->expert_stride;
    char *weights = host_block(data, bytes);
    moejit_plain plain;
    assert_ok(mj_plain_alloc(layout, &plain));
    for (size_t e = 0; e < c->experts; e++) {
        mj_random_plain(&data->desc.weights.format, layout, seed, &plain);
        if (c->edit_weights)
            c->edit_weights(layout, &plain);
        for (size_t row = 0; c->row_major && row < c->n; row++)
            memcpy(weights + e * h->expert_stride + row * h->weight_row_stride,
                   (char *)plain.codes + row * row_bytes, row_bytes);
        if (!c->row_major)
            assert_ok(moejit_pack_plain(&data->desc.weights, &plain, weights + e * h->expert_stride,
                                        h->expert_stride));
    }
    mj_plain_free(&plain);
    h->weights = weights;
    data->device.weights = to_device(weights, bytes - c->padding, data->desc.weight_alignment);
}

/* Random numbers in rows `stride` apart, on the host and on the device. */
static void make_numbers(gemm_data *data, uint32_t type, size_t rows, size_t columns, size_t stride,
                         size_t alignment, const void **host, const void **device, uint64_t *seed)
{
    char *numbers = host_block(data, rows * stride);
    for (size_t row = 0; row < rows; row++)
        mj_random_numbers(numbers + row * stride, type, columns, seed);
    for (size_t i = 0; host == &data->host.input && data->c->input_at && i < rows * columns; i++)
        mj_store_number(numbers + i / columns * stride, type, i % columns,
                        data->c->input_at(i / columns, i % columns));
    *host = numbers;
    *device = to_device(numbers, (rows - 1) * stride + columns * mj_type_bytes(type), alignment);
}

/* On the device each array is a buffer of its own, so that each has a guard. */
static void make_routing(gemm_data *data, uint64_t *seed)
{
    const gemm_case *c = data->c;
    const moejit_gemm_desc *d = &data->desc;
    const mj_routing_layout layout = mj_routing_layout_of(d, c->tokens);
    moejit_gemm_args *h = &data->host, *g = &data->device;
    char *block = host_block(data, layout.bytes);
    data->ids = host_block(data, 4 * data->rows);
    for (size_t route = 0; route < data->rows; route++)
        data->ids[route] = draw_id(c, route, seed);
    assert_ok(mj_routing_write(d, c->tokens, data->ids, block));
    mj_routing_bind(d, block, h);

    const size_t size = mj_type_bytes(d->index_type);
    data->count_bytes = (d->block_rows ? 1 : d->experts) * size;
    g->route_slots = h->route_slots;
    g->sorted = to_device(h->sorted, h->sorted ? layout.sorted_bytes : 0, 16);
    g->offsets = to_device(h->offsets, h->offsets ? d->experts * size : 0, size);
    g->counts = to_device(h->counts, h->counts ? data->count_bytes : 0, size);
    g->routes = to_device(h->routes, h->routes ? 4 * mj_or(layout.slots, data->rows) : 0, 4);
    g->block_experts = to_device(h->block_experts, 4 * layout.slots / mj_or(d->block_rows, 1), 4);
}

void make_data(const gemm_case *c, gemm_data *data)
{
    mj_gemm_shape shape;
    const moejit_gemm_desc given = desc_of_case(c);
    uint64_t seed = c->seed;
    assert_ok(mj_gemm_shape_init(&shape, &given));
    *data = (gemm_data){.c = c, .desc = shape.desc, .rows = (size_t)c->tokens * shape.desc.top_k};
    const moejit_gemm_desc *d = &data->desc;
    moejit_gemm_args *h = &data->host, *g = &data->device;
    *h = (moejit_gemm_args){.struct_size = sizeof *h,
                            .tokens = c->tokens,
                            .min_rows = c->min_rows,
                            .input_stride =
                                (size_t)c->k * mj_type_bytes(d->input_type) + c->padding};

    make_weights(data, &shape.layout, &seed);
    make_numbers(data, d->input_type, d->input_rows == MOEJIT_ROWS_TOKEN ? c->tokens : data->rows,
                 c->k, h->input_stride, d->input_alignment, &h->input, &g->input, &seed);
    if (d->bias_type) {
        h->bias_stride = (c->n + 1ul) * mj_type_bytes(d->bias_type);
        make_numbers(data, d->bias_type, c->experts, c->n, h->bias_stride,
                     mj_type_bytes(d->bias_type), &h->bias, &g->bias, &seed);
    }
    if (d->router_weights)
        make_numbers(data, MOEJIT_TYPE_F32, 1, data->rows, 4 * data->rows, 4,
                     (const void **)&h->router_weights, (const void **)&g->router_weights, &seed);
    make_routing(data, &seed);

    moejit_gemm_desc exact = *d;
    exact.output_type = MOEJIT_TYPE_F32;
    exact.output_alignment = 0;
    h->output = data->expected = host_block(data, 4 * data->rows * c->n);
    assert_ok(moejit_reference_gemm(&exact, h));

    g->struct_size = sizeof *g;
    g->tokens = c->tokens;
    g->min_rows = c->min_rows;
    g->expert_stride = h->expert_stride;
    g->weight_row_stride = h->weight_row_stride;
    g->input_stride = h->input_stride;
    g->bias_stride = h->bias_stride;
    g->output_stride = (size_t)c->n * mj_type_bytes(d->output_type) + c->padding;
    data->output_bytes = data->rows * g->output_stride - c->padding;
    data->output = host_block(data, data->rows * g->output_stride);
    g->output = to_device(NULL, data->output_bytes, d->output_alignment);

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

void poison_output(const gemm_data *data)
{
    assert_ok(mj_fill(&gpu->device, data->device.output, UNWRITTEN, data->output_bytes, NULL));
    assert_ok(mj_fill(&gpu->device, data->device.workspace, UNWRITTEN, data->device.workspace_bytes,
                      NULL));
    assert_ok(moejit_copy(gpu, NULL, NULL, 0));
}

static bool is_unwritten(const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (((const uint8_t *)bytes)[i] != UNWRITTEN)
            return false;
    return true;
}

void check_output(gemm_data *data, const char *config)
{
    const gemm_case *c = data->c;
    const uint32_t type = data->desc.output_type;
    const double bound = mj_error_bound(data->desc.input_type, type);
    double error = 0, norm = 0;
    from_device(data->output, data->device.output, data->output_bytes);
    for (size_t row = 0; row < data->rows; row++) {
        const char *got = (const char *)data->output + row * data->device.output_stride;
        const float *expected = data->expected + row * c->n;
        const size_t written = is_unwritten(expected, 4ul * c->n) ? 0 : c->n,
                     written_bytes = written * mj_type_bytes(type);
        if (!is_unwritten(got + written_bytes, data->device.output_stride - written_bytes))
            fail_with("%s wrote where it must not, in row %zu", config, row);
        double row_error = 0, row_norm = 0;
        for (size_t i = 0; i < written; i++) {
            const double value = mj_load_number(got, type, i);
            if (!isnan(value) != !isnan(expected[i]))
                fail_with("%s gives %g at [%zu, %zu], not %g", config, value, row, i, expected[i]);
            row_error += isnan(value) ? 0 : pow(value - expected[i], 2);
            row_norm += isnan(value) ? 0 : pow(expected[i], 2);
        }
        /* One wrong row would hide in the whole. A row is a small sample, so it gets some slack. */
        if ((written >= 16 || row_norm == 0) && !(sqrt(row_error) <= 4 * bound * sqrt(row_norm)))
            fail_with("%s has an error of %.2e in row %zu", config, sqrt(row_error / row_norm),
                      row);
        error += row_error;
        norm += row_norm;
    }
    if (!(sqrt(error) <= bound * sqrt(norm)))
        fail_with("%s has an error of %.2e, over %.0e", config, sqrt(error / norm), bound);
}

void check_config(gemm_data *data, const char *config)
{
    moejit_plan *plan;
    moejit_gemm_desc desc = data->desc;
    desc.config = config;
    assert_ok(moejit_gemm_plan(gpu, &desc, &plan));
    poison_output(data);
    assert_ok(moejit_gemm(plan, &data->device));
    check_output(data, config);
    if (!on_fake) { /* where nothing races */
        void *again = must_alloc(data->output_bytes);
        poison_output(data);
        assert_ok(moejit_gemm(plan, &data->device));
        from_device(again, data->device.output, data->output_bytes);
        assert_memory_equal(again, data->output, data->output_bytes);
        free(again);
    }
    moejit_plan_destroy(plan);
}

size_t configs_of_case(const gemm_case *c, bool every_candidate, char configs[][MOEJIT_CONFIG_SIZE])
{
    static const char *const families[] = {"generic", "skinny", "ampere", "hopper"};
    moejit_gemm_desc desc = desc_of_case(c);
    size_t count = 0;
    for (size_t i = 0; i < (c->options.config ? 1 : MJ_COUNT(families)); i++) {
        desc.config = c->options.config ? c->options.config : families[i];
        if (moejit_gemm_supported(gpu, &desc) == MOEJIT_OK)
            snprintf(configs[count++], MOEJIT_CONFIG_SIZE, "%s", desc.config);
    }
    if (c->options.config || !every_candidate)
        return count;

    moejit_plan *plan;
    desc.config = NULL;
    assert_ok(moejit_gemm_plan(gpu, &desc, &plan));
    for (uint32_t i = 0; moejit_plan_candidate(plan, c->tokens, i, configs[count]) == MOEJIT_OK &&
                         configs[count][0];
         i++)
        count++;
    moejit_plan_destroy(plan);
    return count;
}

void check_case(const gemm_case *c, bool every_candidate)
{
    char configs[MAX_CONFIGS][MOEJIT_CONFIG_SIZE];
    const size_t count = configs_of_case(c, every_candidate, configs);
    if (!count) {
        print_message("SKIPPED: %s\n", moejit_last_error());
        skip();
    }
    gemm_data data;
    make_data(c, &data);
    for (size_t i = 0; i < count; i++)
        check_config(&data, configs[i]);
    free_data(&data);
}

void precompile_cases(const gemm_case *cases, size_t count, bool every_candidate)
{
    moejit_plan **plans = must_alloc(count * MAX_CONFIGS * sizeof(moejit_plan *));
    uint32_t used = 0;
    for (const gemm_case *c = cases; c < cases + count && !on_fake; c++) {
        char configs[MAX_CONFIGS][MOEJIT_CONFIG_SIZE];
        moejit_gemm_desc desc = desc_of_case(c);
        const uint32_t bound = 1u << (32 - __builtin_clz(2 * c->tokens - 1)) >> 1;
        desc.buckets = &bound;
        desc.bucket_count = 1;
        for (size_t i = configs_of_case(c, every_candidate, configs); i-- > 0;) {
            desc.config = configs[i];
            assert_ok(moejit_gemm_plan(gpu, &desc, &plans[used++]));
        }
    }
    /* Each test reports its own kernel's error. */
    moejit_compile(&(moejit_compile_args){
        .struct_size = sizeof(moejit_compile_args), .plan_count = used, .plans = plans});
    for (uint32_t i = 0; i < used; i++)
        moejit_plan_destroy(plans[i]);
    free(plans);
}
