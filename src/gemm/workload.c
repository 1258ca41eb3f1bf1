/* Allocating and filling the random operands on which a GEMM is timed. */
#include "gemm/workload.h"

#include "formats/random.h"
#include "gemm/candidates.h"
#include "gemm/routing.h"

#include <stdlib.h>
#include <string.h>

enum { NUMBERS_PERIOD = 65521 }; /* a prime, so that no two nearby rows are equal */

static void renumber_experts(mj_workload *w, const bool *used)
{
    int32_t numbers[MOEJIT_MAX_EXPERTS], next = 0;
    for (uint32_t expert = 0; expert < w->shape->desc.experts; expert++) {
        numbers[expert] = next;
        next += used[expert];
    }
    for (uint64_t i = 0; i < w->rows; i++)
        w->ids[i] = numbers[w->ids[i]];
}

/* Chooses how many launches, and how many copies of the weights, it takes to read `cold_bytes`
 * before any weights are read again. */
static void choose_rotation(mj_workload *w, mj_rotation rotation)
{
    bool used[MOEJIT_MAX_EXPERTS] = {0};
    for (uint64_t i = 0; i < w->rows; i++) {
        w->active_experts += !used[w->ids[i]];
        used[w->ids[i]] = true;
    }
    const moejit_gemm_desc *d = &w->shape->desc;
    const mj_extent *weights = &w->extents.weights;
    const uint64_t bytes = w->expert_bytes =
        d->rows ? mj_ceil_div(weights->lines * weights->line_bytes, d->experts)
                : w->shape->layout.expert_bytes;
    const uint64_t launches =
        mj_ceil_div(rotation.cold_bytes, mj_max(w->active_experts, 1) * bytes);
    w->launches =
        (uint32_t)mj_min(mj_max(launches, rotation.fewest_launches), rotation.most_launches);
    w->copies = (uint32_t)mj_min(mj_ceil_div(rotation.cold_bytes, d->experts * bytes), w->launches);
    w->copies = (uint32_t)mj_max(w->copies, 1);

    /* A small batch touches few of a large model's experts. If those alone overflow L2, the others
     * need no weights. */
    const uint32_t touched = w->active_experts * w->launches;
    w->stored_experts = d->experts;
    if (rotation.compacts && !d->rows && w->copies == 1 && touched < d->experts) {
        w->stored_experts = touched;
        renumber_experts(w, used);
    }
}

/* Returns the next piece of one allocation. With a NULL `base` it only adds up the size. */
static void *carve(char *base, uint64_t *used, uint64_t bytes)
{
    const uint64_t start = *used;
    *used += mj_round_up(bytes, 256);
    return base && bytes ? base + start : NULL;
}

static uint64_t stride_of(const mj_operand *operand, const mj_extent *extent)
{
    return mj_round_up(extent->line_bytes, operand->alignment);
}

static uint64_t bytes_of(const mj_operand *operand, const mj_extent *extent)
{
    return mj_or(extent->matrices, 1) * extent->lines * stride_of(operand, extent);
}

static moejit_scales carve_scales(char *base, uint64_t *used, const mj_operand *operand,
                                  const mj_extent *extent, mj_cut cut)
{
    const uint64_t bytes = mj_scales_bytes(operand, extent, cut);
    moejit_scales scales = {.data = carve(base, used, bytes),
                            .bytes = operand->swizzled ? bytes : 0};
    scales.global =
        carve(base, used, operand->recipe == MOEJIT_RECIPE_1X16 ? 4ul * cut.experts : 0);
    return scales;
}

static mj_strided carve_rows(char *base, uint64_t *used, uint64_t rows, uint64_t row_bytes)
{
    const uint64_t stride = mj_round_up(row_bytes, 16);
    return (mj_strided){carve(base, used, rows * stride), stride};
}

static uint64_t unquantized_rows(const mj_workload *w)
{
    const uint32_t routes = w->shape->fusion.routes_per_unquantized_row;
    return routes ? w->rows / routes : 0;
}

/* The buffers that a GEMM of a layer has besides its operands. */
static void lay_out_links(mj_workload *w, char *base, uint64_t *used)
{
    const mj_gemm_shape *s = w->shape;
    const moejit_matrix *weights = &s->desc.weights;
    const uint64_t size = mj_type_bytes(s->desc.output_type);
    mj_gemm_links *l = &w->links;
    l->gate =
        carve_rows(base, used, s->fusion.gating == MJ_GATE_APART ? w->rows : 0, weights->n * size);
    l->unquantized = carve_rows(base, used, unquantized_rows(w), weights->k * size);
    l->scales.stride = mj_output_scales_stride(s);
    l->scales.data = carve(base, used, s->output.recipe ? mj_or(w->rows * l->scales.stride, 4) : 0);
    l->counter_count = s->fusion.fuses_combine ? mj_counter_count(weights->n, w->tokens)
                                               : s->fusion.layer_type != 0;
    l->counters = carve(base, used, l->counter_count * sizeof *l->counters);
    if (!s->fusion.fuses_combine)
        return;
    l->terms.routed = (mj_strided){w->args.output, w->args.output_stride};
    l->terms.output =
        carve_rows(base, used, w->tokens, (uint64_t)weights->n * mj_type_bytes(s->fusion.sum_type));
}

static uint64_t lay_out(mj_workload *w, char *base)
{
    const mj_gemm_shape *s = w->shape;
    const moejit_gemm_desc *d = &s->desc;
    const mj_extents *e = &w->extents;
    moejit_gemm_args *a = &w->args;
    uint64_t used = 0;
    *a = (moejit_gemm_args){
        .struct_size = sizeof *a,
        .tokens = w->tokens,
        .weight_stride = s->packed ? 0 : stride_of(&s->weights, &e->weights),
        .input_stride = stride_of(&s->input, &e->input),
        .output_stride = stride_of(&s->output, &e->output),
        .workspace_bytes = mj_workspace_of(s, w->tokens).bytes,
    };
    mj_extent stored = e->weights;
    stored.matrices = mj_min(stored.matrices, w->stored_experts);
    w->copy_bytes =
        s->packed ? w->stored_experts * s->layout.expert_bytes : bytes_of(&s->weights, &stored);
    w->output_bytes = bytes_of(&s->output, &e->output);
    w->routing_bytes = mj_routing_layout_of(d, w->tokens).bytes;

    a->weights = carve(base, &used, w->copies * w->copy_bytes);
    a->input = carve(base, &used, bytes_of(&s->input, &e->input));
    a->output = carve(base, &used, w->output_bytes);
    a->weight_scales = carve_scales(base, &used, &s->weights, &e->weights, e->weight_cut);
    a->input_scales = carve_scales(base, &used, &s->input, &e->input, e->input_cut);
    a->bias = carve(base, &used, (uint64_t)d->experts * d->weights.n * mj_type_bytes(d->bias_type));
    a->router_weights = carve(base, &used, d->router_weights * w->rows * 4);
    a->destinations = carve(base, &used, w->rows * mj_type_bytes(d->scatter_add));
    lay_out_links(w, base, &used);
    a->workspace = carve(base, &used, a->workspace_bytes);
    w->routings = carve(base, &used, mj_ceil_div(w->launches, w->copies) * w->routing_bytes);
    return used;
}

/* Uploads `bytes` and repeats them up to `total`. */
static moejit_status tile_bytes(const mj_workload *w, const void *to, const void *from,
                                uint64_t bytes, uint64_t total, mj_stream stream)
{
    MJ_TRY(mj_copy_now(&w->context->device, (void *)to, from, mj_min(bytes, total), stream));
    return mj_repeat(&w->context->device, (void *)to, bytes, total, stream);
}

typedef void draw_fn(void *array, uint32_t type, size_t count, uint64_t *seed);

static moejit_status fill(const mj_workload *w, const void *to, draw_fn *draw, uint32_t type,
                          uint64_t bytes, mj_stream stream)
{
    if (!to)
        return MOEJIT_OK;
    uint64_t seed = bytes;
    const size_t count = mj_min(NUMBERS_PERIOD, bytes / mj_type_bytes(type));
    void *numbers = malloc(4 * count);
    if (!numbers)
        return mj_no_memory();
    draw(numbers, type, count, &seed);
    const moejit_status status =
        tile_bytes(w, to, numbers, count * mj_type_bytes(type), bytes, stream);
    free(numbers);
    return status;
}

/* Draws scales for i8 codes, 128 times smaller than usual. The scaled numbers are then near 1, as
 * in the other types, and gate times up stays within f16's range. */
static void draw_small_scales(void *array, uint32_t type, size_t count, uint64_t *seed)
{
    mj_random_scales(array, type, count, seed);
    for (size_t i = 0; i < count; i++) {
        if (type == MOEJIT_TYPE_E8M0)
            ((uint8_t *)array)[i] -= 7;
        else
            ((float *)array)[i] /= 128;
    }
}

static moejit_status fill_scales(const mj_workload *w, const moejit_scales *scales,
                                 const mj_operand *operand, const mj_extent *extent, mj_cut cut,
                                 mj_stream stream)
{
    MJ_TRY(fill(w, scales->global, mj_random_scales, MOEJIT_TYPE_F32, 4ul * cut.experts, stream));
    return fill(w, scales->data,
                operand->type == MOEJIT_TYPE_I8 ? draw_small_scales : mj_random_scales,
                mj_scales_type(operand), mj_scales_bytes(operand, extent, cut), stream);
}

/* Sends the rows to destinations 0 to tokens - 1 in turn. */
static moejit_status fill_destinations(const mj_workload *w, mj_stream stream)
{
    const uint64_t size = mj_type_bytes(w->shape->desc.scatter_add);
    if (!size)
        return MOEJIT_OK;
    char *tokens = malloc(w->tokens * size);
    for (uint64_t token = 0; tokens && token < w->tokens; token++)
        memcpy(tokens + token * size, &token, size);
    const moejit_status status = tokens ? tile_bytes(w, w->args.destinations, tokens,
                                                     w->tokens * size, w->rows * size, stream)
                                        : mj_no_memory();
    free(tokens);
    return status;
}

static moejit_status fill_expert(const mj_workload *w, const char *to, const char *pattern,
                                 const mj_layout *small, mj_stream stream)
{
    const mj_layout *big = &w->shape->layout;

    const uint64_t strip_bytes = (uint64_t)big->units * big->unit_bytes;
    MJ_TRY(
        tile_bytes(w, to, pattern, small->strips * strip_bytes, big->strips * strip_bytes, stream));
    if (big->factors_at)
        MJ_TRY(tile_bytes(w, to + big->factors_at, pattern + small->factors_at,
                          4ul * MJ_PATTERN_ROWS, 4ul * MJ_STRIP * big->strips, stream));
    if (big->columns_at)
        MJ_TRY(tile_bytes(w, to + big->columns_at, pattern + small->columns_at, 4ul * big->k,
                          4ul * big->k, stream));
    return MOEJIT_OK;
}

static moejit_status fill_packed(mj_workload *w, mj_stream stream)
{
    const uint32_t experts = w->stored_experts;
    const uint64_t stride = w->shape->layout.expert_bytes;
    char *weights = (char *)w->args.weights;
    mj_layout small;
    w->pattern_matrix = w->shape->desc.weights;
    w->pattern_matrix.n = MJ_PATTERN_ROWS;
    MJ_TRY(mj_matrix_layout(&w->pattern_matrix, &small));
    w->patterns = malloc(MJ_PATTERNS * small.expert_bytes);
    if (!w->patterns)
        return mj_no_memory();
    for (uint32_t i = 0; i < mj_min(MJ_PATTERNS, experts); i++) {
        MJ_TRY(mj_random_expert(&w->pattern_matrix, i, w->patterns + i * small.expert_bytes));
        MJ_TRY(fill_expert(w, weights + i * stride, w->patterns + i * small.expert_bytes, &small,
                           stream));
    }
    MJ_TRY(mj_repeat(&w->context->device, weights, MJ_PATTERNS * stride, experts * stride, stream));
    return mj_repeat(&w->context->device, weights, experts * stride, w->copies * stride * experts,
                     stream);
}

static moejit_status fill_routings(const mj_workload *w, mj_stream stream)
{
    const moejit_gemm_desc *d = &w->shape->desc;
    const uint64_t rounds = mj_ceil_div(w->launches, w->copies);
    const uint64_t shift = w->stored_experts < d->experts ? w->active_experts : d->top_k;
    char *routings = calloc(rounds, w->routing_bytes);
    int32_t *ids = malloc(w->rows * sizeof *ids);
    moejit_status status = routings && ids ? MOEJIT_OK : mj_no_memory();
    for (uint64_t round = 0; round < rounds && status == MOEJIT_OK; round++) {
        for (uint64_t i = 0; i < w->rows; i++)
            ids[i] = (int32_t)(((uint64_t)w->ids[i] + round * shift) % w->stored_experts);
        status = mj_routing_write(d, w->tokens, ids, routings + round * w->routing_bytes);
    }
    if (status == MOEJIT_OK)
        status = mj_copy_now(&w->context->device, w->routings, routings, rounds * w->routing_bytes,
                             stream);
    free(ids);
    free(routings);
    return status;
}

moejit_status mj_workload_create(mj_workload *w, const moejit_context *context,
                                 const mj_gemm_shape *shape, uint32_t tokens, mj_rotation rotation,
                                 mj_stream stream)
{
    const moejit_gemm_desc *d = &shape->desc;
    *w = (mj_workload){
        .context = context, .shape = shape, .tokens = tokens, .rows = (uint64_t)tokens * d->top_k};
    w->ids = calloc(w->rows, sizeof *w->ids);
    if (!w->ids)
        return mj_no_memory();
    (rotation.route ? rotation.route : mj_random_routing)(w->ids, tokens, d->experts, d->top_k);
    w->extents = mj_extents_of(shape, tokens);
    choose_rotation(w, rotation);
    MJ_TRY(mj_context_borrow(context, lay_out(w, NULL), (void **)&w->memory));
    lay_out(w, w->memory);

    const mj_extents *e = &w->extents;
    const moejit_gemm_args *a = &w->args;
    MJ_TRY(shape->packed ? fill_packed(w, stream)
                         : fill(w, a->weights, mj_random_numbers, shape->weights.type,
                                w->copies * w->copy_bytes, stream));
    MJ_TRY(fill(w, a->input, mj_random_numbers, d->input_type, bytes_of(&shape->input, &e->input),
                stream));
    MJ_TRY(fill_scales(w, &a->weight_scales, &shape->weights, &e->weights, e->weight_cut, stream));
    MJ_TRY(fill_scales(w, &a->input_scales, &shape->input, &e->input, e->input_cut, stream));
    MJ_TRY(fill(w, a->bias, mj_random_numbers, d->bias_type,
                (uint64_t)d->experts * d->weights.n * mj_type_bytes(d->bias_type), stream));
    MJ_TRY(fill(w, a->router_weights, mj_random_numbers, MOEJIT_TYPE_F32, 4 * w->rows, stream));
    MJ_TRY(fill(w, w->links.gate.data, mj_random_numbers, d->output_type,
                w->rows * w->links.gate.stride, stream));
    MJ_TRY(fill(w, w->links.unquantized.data, mj_random_numbers, d->output_type,
                unquantized_rows(w) * w->links.unquantized.stride, stream));
    MJ_TRY(mj_fill(&context->device, w->links.counters, 0,
                   w->links.counter_count * sizeof *w->links.counters, stream));
    MJ_TRY(fill(w, shape->output.has_blocks ? NULL : w->links.scales.data, mj_random_scales,
                MOEJIT_TYPE_F32, 4, stream));
    MJ_TRY(fill_destinations(w, stream));
    return fill_routings(w, stream);
}

void mj_workload_destroy(mj_workload *w)
{
    if (w->context)
        mj_context_return(w->context, w->memory);
    free(w->patterns);
    free(w->ids);
    *w = (mj_workload){0};
}

moejit_gemm_args mj_workload_args(const mj_workload *w, size_t launch, mj_stream stream)
{
    const moejit_gemm_desc *d = &w->shape->desc;
    const char *routing = w->routings + launch / w->copies * w->routing_bytes;
    moejit_gemm_args args = w->args;
    args.stream = stream;
    args.weights = (const char *)args.weights + launch % w->copies * w->copy_bytes;
    mj_routing_bind(d, routing, &args);
    return args;
}
