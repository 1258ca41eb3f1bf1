#include "support/layer_case.h"

#include "formats/random.h"

enum { UNWRITTEN = 0xff };

static void describe_linear(const layer_case *c, const char *format, uint32_t n, uint32_t k,
                            moejit_linear *l)
{
    const uint32_t layout = l->weights.layout;
    l->weights = matrix_of(format, n, k);
    l->weights.layout = layout && !mj_is_packed(layout) ? layout
                        : l->input_type                 ? MOEJIT_LAYOUT_PACKED_8BIT_V2
                                                        : MOEJIT_LAYOUT_PACKED_V1;
    l->config = l->config ? l->config : c->config;
}

static void describe_mlp(const layer_case *c, uint32_t size, uint32_t width, moejit_mlp *m)
{
    const char *other = c->other_format ? c->other_format : c->format;
    describe_linear(c, c->format, m->gating <= MOEJIT_GATING_INTERLEAVED ? 2 * width : width, size,
                    &m->up);
    describe_linear(c, other, size, width, &m->down);
    if (m->gating == MOEJIT_GATING_SEPARATE)
        describe_linear(c, other, width, size, &m->gate);
    m->up.weights.interleaved =
        m->gating == MOEJIT_GATING_CONCATENATED && mj_is_packed(m->up.weights.layout);
}

moejit_layer_desc desc_of_layer(const layer_case *c)
{
    moejit_layer_desc d = c->options;
    d.struct_size = sizeof d;
    d.experts = c->experts;
    d.top_k = c->top_k;
    describe_mlp(c, (uint32_t)mj_or(c->latent, c->hidden), c->width, &d.routed);
    if (c->shared_width)
        describe_mlp(c, c->hidden, c->shared_width, &d.shared);
    if (c->latent) {
        describe_linear(c, c->format, c->latent, c->hidden, &d.latent.in);
        describe_linear(c, c->format, c->hidden, c->latent, &d.latent.out);
    }
    if (c->router_format)
        describe_linear(c, c->router_format,
                        (uint32_t)mj_or(d.global_experts, d.experts) + d.shared_gate, c->hidden,
                        &d.router_linear);
    if (c->second_format) {
        d.mixed.up.format = matrix_of(c->second_format, 1, 1).format;
        d.mixed.up.experts = d.experts / 3;
        d.mixed.down = d.mixed.up;
        if (d.routed.gating == MOEJIT_GATING_SEPARATE)
            d.mixed.gate = d.mixed.up;
    }
    if (c->expression) {
        d.activation.function = MOEJIT_EXPRESSION;
        d.activation.expression = c->expression;
    }
    return d;
}

/* Gives `field`, a pointer in the host's arguments, a buffer, which upload() copies later. */
static void *allocate(layer_data *data, void *field, size_t bytes)
{
    assert_true(data->buffer_count < MJ_COUNT(data->buffers));
    data->buffers[data->buffer_count++] = (buffer){must_alloc(bytes), field, bytes};
    return *(void **)field = data->buffers[data->buffer_count - 1].host;
}

static void upload(layer_data *data)
{
    data->device = data->host;
    for (buffer *b = data->buffers; b < data->buffers + data->buffer_count; b++) {
        void **field = (void **)((char *)&data->device + ((char *)b->device - (char *)&data->host));
        *field = b->device = to_device(b->host, b->bytes, 16);
    }
}

static void make_numbers(layer_data *data, void *field, uint32_t type, size_t count, uint64_t *seed)
{
    if (count)
        mj_random_numbers(allocate(data, field, count * mj_type_bytes(type)), type, count, seed);
}

static void make_packed(layer_data *data, void *field, moejit_matrix matrix, uint32_t experts,
                        uint64_t *seed)
{
    const uint64_t bytes = moejit_matrix_bytes(&matrix);
    char *weights = allocate(data, field, experts * bytes);
    for (size_t e = 0; e < experts; e++)
        assert_ok(mj_random_expert(&matrix, mj_random(seed), weights + e * bytes));
}

/* Returns how many experts it gave the second format. */
static uint32_t make_second(layer_data *data, moejit_matrix matrix, int linear, uint64_t *seed)
{
    const moejit_second_format *second = mj_second_of(&data->shape, linear);
    moejit_second_args *a = (moejit_second_args *)mj_given_second(&data->host, linear);
    int32_t *places = allocate(data, &a->places, 4ul * data->c->experts), counts[2] = {0};
    for (uint32_t e = 0; e < data->c->experts; e++)
        places[e] =
            e % 3 == (uint32_t)linear && e / 3 < second->experts ? -1 - counts[1]++ : counts[0]++;
    matrix.format = second->format;
    make_packed(data, &a->weights, matrix, second->experts, seed);
    return second->experts;
}

static void make_linear(layer_data *data, int mlp, int linear, uint64_t *seed)
{
    const moejit_gemm_desc d = mj_linear_desc(&data->shape, mlp, linear);
    moejit_linear_args *a = (moejit_linear_args *)mj_given_linear(&data->host, mlp, linear);
    mj_gemm_shape s;
    assert_ok(mj_gemm_shape_init(&s, &d));
    if (s.packed) {
        const uint32_t seconds =
            mj_is_mixed(&data->shape, mlp, linear) ? make_second(data, d.weights, linear, seed) : 0;
        make_packed(data, &a->weights, d.weights, d.experts - seconds, seed);
    } else {
        const mj_extents e = mj_extents_of(&s, 1);
        const size_t bytes = mj_scales_bytes(&s.weights, &e.weights, e.weight_cut);
        const uint32_t type = mj_scales_type(&s.weights);
        make_numbers(data, &a->weights, s.weights.type,
                     (size_t)d.experts * d.weights.n * d.weights.k, seed);
        if (bytes)
            mj_random_scales(allocate(data, &a->weight_scales.data, bytes), type,
                             bytes / mj_type_bytes(type), seed);
    }
    make_numbers(data, &a->bias, d.bias_type, d.bias_type ? (size_t)d.experts * d.weights.n : 0,
                 seed);
    if (d.input_scaling.recipe == MOEJIT_RECIPE_TENSOR && linear != MJ_GATE)
        *(float *)allocate(data, &a->input_scale, 4) = linear == MJ_UP ? 0.01f : 0.3f;
}

static void make_ids(layer_data *data, uint32_t named, uint64_t *seed)
{
    const layer_case *c = data->c;
    const size_t routes = (size_t)c->tokens * c->top_k,
                 size = mj_type_bytes(data->shape.desc.id_type);
    const int64_t invalid[] = {-1, named, size == 8 ? 1ll << 32 : INT32_MAX};
    char *ids = allocate(data, &data->host.ids, routes * size);
    for (size_t i = 0; i < routes; i++) {
        const bool is_invalid = c->invalid_ids && (i < c->top_k || mj_random(seed) % 3 == 0);
        const int64_t id =
            is_invalid ? invalid[mj_random(seed) % 3] : (int64_t)(mj_random(seed) % named);
        memcpy(ids + i * size, &id, size);
    }
    float *weights = allocate(data, &data->host.weights, 4 * routes);
    for (size_t i = 0; i < routes; i++) /* positive, or two routes to one expert could cancel */
        weights[i] = (float)mj_uniform(seed, 0.1, 1);
}

static void make_routing(layer_data *data, uint64_t *seed)
{
    const moejit_layer_desc *d = &data->shape.desc;
    const uint32_t named = (uint32_t)mj_or(d->global_experts, d->experts), tokens = data->c->tokens;
    const uint32_t logit_rows = mj_makes_logits(&data->shape) ? 0 : tokens;
    moejit_layer_args *h = &data->host;
    if (d->capacity) {
        int32_t *counts = allocate(data, &h->counts, 4ul * d->experts);
        for (uint32_t e = 1; e < d->experts; e++)
            counts[e] = (int32_t)(e == 1 ? tokens : mj_random(seed) % tokens);
    } else if (d->router.scoring) {
        make_numbers(data, &h->logits, d->router.logits_type, (size_t)logit_rows * named, seed);
        make_numbers(data, &h->correction, MOEJIT_TYPE_F32, d->router.correction ? named : 0, seed);
    } else {
        make_ids(data, named, seed);
    }
    make_numbers(data, &h->shared_logits, d->router.logits_type, d->shared_gate ? logit_rows : 0,
                 seed);
    if (d->global_experts) { /* the odd ones are here, in reverse */
        int32_t *map = allocate(data, &h->expert_map, 4ul * named);
        for (uint32_t id = 0; id < named; id++)
            map[id] = id % 2 && id / 2 < d->experts ? (int32_t)(d->experts - 1 - id / 2) : -1;
    }
}

void make_layer(const layer_case *c, layer_data *data)
{
    layer_case builtin = *c;
    uint64_t seed = c->seed;
    builtin.expression = NULL;
    const moejit_layer_desc reference = desc_of_layer(&builtin), *d = &data->shape.desc;
    *data = (layer_data){c, .desc = desc_of_layer(c)};
    assert_ok(mj_layer_shape_init(&data->shape, &reference));
    assert_ok(moejit_layer_plan(gpu, &data->desc, &data->plan));

    const size_t size = mj_type_bytes(d->type), stride = c->hidden * size + c->padding;
    moejit_layer_args *h = &data->host, *g = &data->device;
    *h = (moejit_layer_args){sizeof *h, c->tokens, .input_stride = stride, .output_stride = stride};
    for (int i = 0; i < MJ_LINEAR_SETS * MJ_LINEARS; i++)
        if (mj_has_linear(&data->shape, i / MJ_LINEARS, i % MJ_LINEARS))
            make_linear(data, i / MJ_LINEARS, i % MJ_LINEARS, &seed);
    make_numbers(data, &h->input, d->type,
                 mj_linear_rows(&data->shape, MJ_ROUTED, MJ_UP, c->tokens) * stride / size, &seed);
    make_routing(data, &seed);
    make_numbers(data, &h->latent.norm_weight, MOEJIT_TYPE_F32,
                 mj_has_norm(&data->shape) ? c->latent : 0, &seed);
    upload(data);

    data->rows = (size_t)c->tokens * (d->capacity ? d->experts : d->unreduced ? d->top_k : 1);
    data->output_bytes = data->rows * stride;
    data->output = must_alloc(data->output_bytes);
    h->output = data->expected =
        memset(must_alloc(data->output_bytes), UNWRITTEN, data->output_bytes);
    assert_ok(moejit_reference_layer(&reference, h));
    g->output = to_device(NULL, data->output_bytes, 16);
    g->workspace_bytes = moejit_plan_workspace_bytes(data->plan, c->tokens);
    g->workspace = to_device(NULL, g->workspace_bytes, 16);
}

void free_layer(layer_data *data)
{
    for (size_t i = 0; i < data->buffer_count; i++)
        free(data->buffers[i].host);
    free(data->expected);
    free(data->output);
    moejit_plan_destroy(data->plan);
    assert_int_equal(release_device_memory(NULL), 0);
}

void poison_layer(const layer_data *data, const moejit_layer_args *args)
{
    assert_ok(mj_fill(&gpu->device, args->output, UNWRITTEN, data->output_bytes, NULL));
    assert_ok(mj_fill(&gpu->device, args->workspace, UNWRITTEN, args->workspace_bytes, NULL));
    assert_ok(moejit_copy(gpu, NULL, NULL, 0));
}

void check_layer(layer_data *data, const void *output)
{
    const uint32_t type = data->shape.desc.type;
    const size_t stride = data->host.output_stride;
    const double bound = mj_layer_error_bound(&data->shape.desc);
    double error = 0, norm = 0;
    from_device(data->output, output, data->output_bytes);
    for (size_t row = 0; row < data->rows; row++) {
        double row_error = 0, row_norm = 0;
        for (size_t i = 0; i < stride / mj_type_bytes(type); i++) {
            const double value = mj_load_number(data->output + row * stride, type, i),
                         expected = mj_load_number(data->expected + row * stride, type, i);
            if (!isnan(value) != !isnan(expected))
                fail_with("[%zu, %zu] is %g, not %g", row, i, value, expected);
            row_error += isnan(value) ? 0 : pow(value - expected, 2);
            row_norm += isnan(value) ? 0 : pow(expected, 2);
        }
        if (!(sqrt(row_error) <= 4 * bound * sqrt(row_norm)))
            fail_with("row %zu has an error of %.2e", row, sqrt(row_error / row_norm));
        error += row_error;
        norm += row_norm;
    }
    if (!(sqrt(error) <= bound * sqrt(norm)) || norm == 0)
        fail_with("the error is %.2e, over %.1e", sqrt(error / norm), bound);
}

void precompile_layers(const layer_case *cases, size_t count)
{
    moejit_plan **plans = must_alloc(count * sizeof(moejit_plan *));
    for (size_t first = 0; first < count && !on_fake;
         first++) { /* the cases of each size at once */
        uint32_t used = 0;
        for (const layer_case *c = cases + first; c < cases + count; c++) {
            const moejit_layer_desc desc = desc_of_layer(c);
            if (c->tokens == cases[first].tokens &&
                moejit_layer_plan(gpu, &desc, &plans[used]) == MOEJIT_OK)
                used++;
        }
        /* Each test reports its own kernel's error. */
        moejit_compile(&(moejit_compile_args){sizeof(moejit_compile_args), used, plans,
                                              &cases[first].tokens, 1});
        while (used)
            moejit_plan_destroy(plans[--used]);
    }
    free(plans);
}
