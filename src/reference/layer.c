/* The reference for a layer, built from the other references with f32 arrays between them. Those
 * arrays are indexed by route, not by sorted position. */
#include "desc/layer.h"
#include "desc/quantize.h"
#include "util/buffer.h"

#include <moejit/reference.h>

#include <math.h>
#include <stdlib.h>

typedef struct layer {
    mj_layer_shape shape;
    moejit_layer_args args;
    int32_t *experts; /* each route's local expert, or -1 if it has none */
    const float *weights;
    void *sorted;
    mj_buffer allocations; /* the pointers to free */
} layer;

static moejit_status allocate(layer *l, uint64_t bytes, void *pointer)
{
    void *block = calloc(bytes + 1, 1);
    mj_buffer_append(&l->allocations, &block, sizeof block);
    if (!block || l->allocations.failed) {
        free(block);
        return mj_no_memory();
    }
    *(void **)pointer = block;
    return MOEJIT_OK;
}

static moejit_status route_and_sort(layer *l)
{
    const moejit_layer_desc *d = &l->shape.desc;
    const moejit_layer_args *a = &l->args;
    const uint64_t routes = (uint64_t)a->tokens * d->top_k,
                   sorted_bytes = moejit_sorted_bytes(d->experts, d->top_k, a->tokens);
    moejit_route_args route = {sizeof route, a->tokens, a->logits, a->logits_stride, a->correction};
    MJ_TRY(allocate(l, 4 * routes, &l->experts));
    MJ_TRY(allocate(l, 4 * routes, &route.ids));
    MJ_TRY(allocate(l, 4 * routes, &route.weights));
    MJ_TRY(allocate(l, sorted_bytes, &l->sorted));
    if (d->router.scoring)
        MJ_TRY(moejit_reference_route(&l->shape.route, &route));
    l->weights = d->router.scoring ? route.weights : a->weights;

    const mj_ids ids = mj_layer_ids(&l->shape, a, route.ids);
    for (size_t i = 0; i < routes; i++) {
        const double id =
            mj_load_number(ids.data + i / d->top_k * ids.stride, d->id_type, i % d->top_k);
        const int32_t expert = id < 0 || id >= ids.count ? -1
                               : ids.map                 ? ids.map[(size_t)id]
                                                         : (int32_t)id;
        l->experts[i] = (uint32_t)expert < d->experts ? expert : -1;
    }
    return moejit_reference_sort(
        &(moejit_sort_desc){sizeof(moejit_sort_desc), d->experts, d->top_k},
        &(moejit_sort_args){sizeof(moejit_sort_args), a->tokens, l->experts, 0, l->sorted,
                            sorted_bytes});
}

static moejit_status quantize_input(layer *l, int mlp, int linear, moejit_gemm_args *args)
{
    moejit_quantize_desc desc = mj_linear_quantizer(&l->shape, mlp, linear);
    const uint64_t rows = mj_linear_rows(&l->shape, mlp, linear, args->tokens);
    moejit_quantize_args q = {sizeof q, (uint32_t)rows, args->input};
    desc.input_type = MOEJIT_TYPE_F32;
    desc.input_alignment = desc.output_alignment = 0;
    MJ_TRY(allocate(l, rows * desc.k, &q.output));
    MJ_TRY(allocate(l, rows * (desc.k + 4), &q.scales));
    if (desc.given_scale)
        q.scales =
            (void *)mj_given_linear(&l->args, mlp, linear == MJ_GATE ? MJ_UP : linear)->input_scale;
    args->input = q.output;
    args->input_scales.data = q.scales;
    return moejit_reference_quantize(&desc, &q);
}

/* Runs the GEMM for one format of a mixed linear, on the routes of that format's experts. */
static moejit_status multiply_mixed(layer *l, int linear, moejit_gemm_desc desc,
                                    moejit_gemm_args args, bool is_second)
{
    const mj_places places = mj_places_of(&l->shape, &l->args, linear, is_second);
    const size_t routes = (size_t)args.tokens * desc.top_k;
    int32_t *list, *offsets, *counts;
    MJ_TRY(allocate(l, 4 * routes, &list));
    MJ_TRY(allocate(l, 4ul * places.count, &offsets));
    MJ_TRY(allocate(l, 4ul * places.count, &counts));
    for (int32_t place = 0, used = 0; place < (int32_t)places.count; place++) {
        offsets[place] = used;
        for (size_t route = 0; route < routes; route++)
            if (l->experts[route] >= 0 &&
                (places.of_experts[l->experts[route]] ^ places.flip) == place)
                list[used++] = (int32_t)route;
        counts[place] = used - offsets[place];
    }
    if (is_second) {
        desc.weights.format = mj_second_of(&l->shape, linear)->format;
        args.weights = mj_given_second(&l->args, linear)->weights;
        args.expert_stride = 0;
    }
    desc.experts = places.count;
    desc.grouping = MOEJIT_GROUPING_LISTS;
    args.sorted = NULL;
    args.routes = list;
    args.offsets = offsets;
    args.counts = counts;
    return moejit_reference_gemm(&desc, &args);
}

/* Runs one linear's GEMM without its bias and router weights, which finished() applies. */
static moejit_status multiply(layer *l, int mlp, int linear, const float *input, float **output)
{
    moejit_gemm_desc desc = mj_linear_desc(&l->shape, mlp, linear);
    moejit_gemm_args args = mj_linear_args(&l->args, mlp, linear);
    const bool quantized = mj_linear_of(&l->shape, mlp, linear)->input_type;
    MJ_TRY(mj_check_optional(args.bias, desc.bias_type, "bias", 1));
    desc.input_type = quantized ? desc.input_type : MOEJIT_TYPE_F32;
    desc.output_type = MOEJIT_TYPE_F32;
    desc.compute_type = 0;
    desc.input_alignment = desc.output_alignment = desc.bias_type = desc.router_weights = 0;
    args.bias = NULL;
    args.input = input;
    if (mj_is_routed(&l->shape, mlp)) {
        desc.input_rows = linear == MJ_DOWN ? MOEJIT_ROWS_ROUTE : MOEJIT_ROWS_TOKEN;
        desc.output_rows = MOEJIT_ROWS_ROUTE;
        args.sorted = l->sorted;
    }
    if (quantized)
        MJ_TRY(quantize_input(l, mlp, linear, &args));
    MJ_TRY(allocate(l, 4 * mj_linear_rows(&l->shape, mlp, MJ_DOWN, args.tokens) * desc.weights.n,
                    &args.output));
    *output = args.output;
    if (!mj_is_mixed(&l->shape, mlp, linear))
        return moejit_reference_gemm(&desc, &args);
    MJ_TRY(multiply_mixed(l, linear, desc, args, false));
    return multiply_mixed(l, linear, desc, args, true);
}

/* A row's expert, or a negative number if it has none. */
static int32_t expert_of(const layer *l, int mlp, size_t row)
{
    const size_t expert = row / l->args.tokens;
    if (mlp != MJ_ROUTED)
        return 0;
    if (!l->shape.desc.capacity)
        return l->experts[row];
    return (int64_t)(row % l->args.tokens) < l->args.counts[expert] ? (int32_t)expert : -1;
}

/* One output of multiply(), with its router weight and bias applied. `feature` is in the bias's
 * order, which is not the packed order if the weights are interleaved. */
static double finished(const layer *l, int mlp, int linear, const float *products, size_t row,
                       size_t feature)
{
    const moejit_linear *desc = mj_linear_of(&l->shape, mlp, linear);
    const moejit_linear_args *args = mj_given_linear(&l->args, mlp, linear);
    const size_t n = desc->weights.n,
                 stride = mj_or(args->bias_stride, n * mj_type_bytes(desc->bias_type));
    const size_t column =
        desc->weights.interleaved ? feature % (n / 2) * 2 + feature / (n / 2) : feature;
    const double weight = mj_is_routed(&l->shape, mlp) ? l->weights[row] : 1,
                 product = products[row * n + column];
    const double bias =
        args->bias
            ? mj_load_number((const char *)args->bias + (size_t)expert_of(l, mlp, row) * stride,
                             desc->bias_type, feature)
            : 0;
    if (linear == MJ_DOWN)
        return (product + bias) * (l->shape.desc.weights_input ? 1 : weight);
    return product * (l->shape.desc.weights_input ? weight : 1) + bias;
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* Unlike fmin(), it keeps a NaN. */
static double at_most(double x, double limit)
{
    return x > limit ? limit : x;
}

static double softcap(double x, double cap)
{
    return cap != 0 ? cap * tanh(x / cap) : x;
}

static double activate(const mj_activation *a, double x, double up)
{
    const double positive = x < 0 ? 0 : x, capped = at_most(x, a->limit),
                 clamped_up = copysign(at_most(fabs(up), a->limit), up);
    switch (a->function) {
    case MOEJIT_SILU: return x * sigmoid(x) * up;
    case MOEJIT_GELU: return x / 2 * (1 + erf(x / sqrt(2))) * up;
    case MOEJIT_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) * up;
    case MOEJIT_RELU: return positive * up;
    case MOEJIT_RELU_SQUARED: return positive * positive * up;
    case MOEJIT_SILU_THEN_CLAMP: return at_most(x * sigmoid(x), a->limit) * clamped_up;
    case MOEJIT_SOFTCAPPED_SWIGLU: return softcap(x, a->alpha) * sigmoid(x) * softcap(up, a->beta);
    default: return capped * sigmoid(a->alpha * capped) * (clamped_up + a->beta);
    }
}

/* Runs gate, up, the activation and down. `products` gets down's output from multiply(). */
static moejit_status run_mlp(layer *l, int mlp, const float *input, float **products)
{
    const uint32_t gating = mj_mlp_of(&l->shape, mlp)->gating;
    const size_t width = l->shape.widths[mlp],
                 rows = mj_linear_rows(&l->shape, mlp, MJ_DOWN, l->args.tokens);
    float *gate = NULL, *up = NULL, *hidden = NULL;
    if (gating == MOEJIT_GATING_SEPARATE)
        MJ_TRY(mj_blame(multiply(l, mlp, MJ_GATE, input, &gate), mlp, MJ_GATE));
    MJ_TRY(mj_blame(multiply(l, mlp, MJ_UP, input, &up), mlp, MJ_UP));
    MJ_TRY(allocate(l, 4 * rows * width, &hidden));
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < width && expert_of(l, mlp, row) >= 0; i++) {
            const size_t first = gating == MOEJIT_GATING_INTERLEAVED ? 2 * i : i;
            const size_t second =
                gate ? i : first + (gating == MOEJIT_GATING_INTERLEAVED ? 1 : width);
            hidden[row * width + i] = (float)activate(
                &l->shape.activations[mlp],
                gate ? finished(l, mlp, MJ_GATE, gate, row, i)
                     : finished(l, mlp, MJ_UP, up, row, first),
                gating == MOEJIT_GATING_NONE ? 1 : finished(l, mlp, MJ_UP, up, row, second));
        }
    }
    return mj_blame(multiply(l, mlp, MJ_DOWN, hidden, products), mlp, MJ_DOWN);
}

/* One feature of an output row: the sum of down's outputs over the row's routes. */
static double routed_sum(const layer *l, const float *products, size_t row, size_t feature)
{
    const size_t slots = l->shape.desc.unreduced ? 1 : l->shape.desc.top_k;
    double sum = 0;
    for (size_t route = row * slots; route < (row + 1) * slots; route++)
        if (expert_of(l, MJ_ROUTED, route) >= 0)
            sum += finished(l, MJ_ROUTED, MJ_DOWN, products, route, feature);
    return sum;
}

/* Runs latent.in or the router's linear. */
static moejit_status project(layer *l, int mlp, const float *input, float **rows)
{
    const size_t size = l->shape.widths[mlp];
    MJ_TRY(mj_blame(multiply(l, mlp, MJ_UP, input, rows), mlp, MJ_UP));
    for (size_t i = 0; i < l->args.tokens * size; i++)
        (*rows)[i] = (float)finished(l, mlp, MJ_UP, *rows, i / size, i % size);
    return MOEJIT_OK;
}

static moejit_status make_logits(layer *l, const float *input)
{
    moejit_layer_args *a = &l->args;
    float *logits;
    MJ_TRY(project(l, MJ_ROUTER, input, &logits));
    a->logits = logits;
    a->shared_logits = logits + l->shape.route.experts;
    a->logits_stride = a->shared_logits_stride = l->shape.widths[MJ_ROUTER] * sizeof *logits;
    return MOEJIT_OK;
}

/* Sums routed.down's outputs for each token, applies the norm if there is one, and runs latent.out.
 * `products` gets its output from multiply(). */
static moejit_status project_out(layer *l, const float *routed, float **products)
{
    const size_t size = l->shape.widths[MJ_LATENT];
    float *sums;
    MJ_TRY(allocate(l, 4 * size * l->args.tokens, &sums));
    for (size_t token = 0; token < l->args.tokens; token++) {
        float *row = sums + token * size;
        double squares = 0;
        for (size_t i = 0; i < size; i++) {
            row[i] = (float)routed_sum(l, routed, token, i);
            squares += (double)row[i] * row[i];
        }
        const double rms = sqrt(squares / (double)size + l->shape.desc.latent.norm_epsilon);
        for (size_t i = 0; i < size && mj_has_norm(&l->shape); i++)
            row[i] = (float)(row[i] / rms * l->args.latent.norm_weight[i]);
    }
    return mj_blame(multiply(l, MJ_LATENT, MJ_DOWN, sums, products), MJ_LATENT, MJ_DOWN);
}

static void combine(const layer *l, float *const products[MJ_MLPS_AND_LATENT])
{
    const moejit_layer_desc *d = &l->shape.desc;
    const moejit_layer_args *a = &l->args;
    const size_t slots = d->unreduced ? 1 : d->top_k;
    for (size_t row = 0; row < mj_linear_rows(&l->shape, MJ_ROUTED, MJ_DOWN, a->tokens) / slots;
         row++) {
        const double gate = d->shared_gate
                                ? sigmoid(mj_load_number((const char *)a->shared_logits +
                                                             row * a->shared_logits_stride,
                                                         d->router.logits_type, 0))
                                : 1;
        for (size_t i = 0;
             i < l->shape.hidden && (!d->capacity || expert_of(l, MJ_ROUTED, row) >= 0); i++) {
            double sum = products[MJ_LATENT]
                             ? finished(l, MJ_LATENT, MJ_DOWN, products[MJ_LATENT], row, i)
                             : routed_sum(l, products[MJ_ROUTED], row, i);
            if (products[MJ_SHARED])
                sum += gate * finished(l, MJ_SHARED, MJ_DOWN, products[MJ_SHARED], row, i);
            mj_store_number((char *)a->output + row * a->output_stride, d->type, i, sum);
        }
    }
}

static moejit_status run(layer *l)
{
    const mj_layer_shape *s = &l->shape;
    const size_t rows = mj_linear_rows(s, MJ_ROUTED, MJ_UP, l->args.tokens);
    float *input, *products[MJ_MLPS_AND_LATENT] = {0};
    int32_t routes;
    MJ_TRY(mj_count_routes(l->args.tokens, s->desc.capacity ? s->desc.experts : s->desc.top_k,
                           &routes));
    MJ_TRY(allocate(l, 4 * rows * s->hidden, &input));
    for (size_t row = 0; row < rows; row++)
        MJ_TRY(moejit_convert(input + row * s->hidden, MOEJIT_TYPE_F32,
                              (const char *)l->args.input + row * l->args.input_stride,
                              s->desc.type, s->hidden));
    if (mj_makes_logits(s))
        MJ_TRY(make_logits(l, input));
    if (!s->desc.capacity)
        MJ_TRY(route_and_sort(l));
    float *routed_input = input;
    if (mj_has_latent(s))
        MJ_TRY(project(l, MJ_LATENT, input, &routed_input));
    MJ_TRY(run_mlp(l, MJ_ROUTED, routed_input, &products[MJ_ROUTED]));
    if (mj_has_latent(s))
        MJ_TRY(project_out(l, products[MJ_ROUTED], &products[MJ_LATENT]));
    if (s->widths[MJ_SHARED])
        MJ_TRY(run_mlp(l, MJ_SHARED, input, &products[MJ_SHARED]));
    combine(l, products);
    return MOEJIT_OK;
}

moejit_status moejit_reference_layer(const moejit_layer_desc *desc, const moejit_layer_args *args)
{
    layer l = {0};
    MJ_TRY(mj_layer_shape_init(&l.shape, desc));
    MJ_TRY(mj_layer_args_init(&l.shape, &l.args, args));
    if (l.shape.desc.activation.function == MOEJIT_EXPRESSION)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the reference can't run an activation that is a CUDA expression");
    const moejit_status status = l.args.tokens ? run(&l) : MOEJIT_OK;
    for (size_t i = 0; i < l.allocations.size / sizeof(void *); i++)
        free(((void **)l.allocations.data)[i]);
    mj_buffer_free(&l.allocations);
    return status;
}
