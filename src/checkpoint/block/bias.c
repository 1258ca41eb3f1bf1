/* A projection's biases as one array [experts, n], however the checkpoint stores them. */
#include "checkpoint/block/derived.h"

#include "checkpoint/architectures/settings.h"
#include "formats/types.h"
#include "util/numbers.h"

#include <moejit/reference.h>

#include <stdlib.h>
#include <string.h>

/* Where one expert's biases of one projection are: numbers first, first + step, ... of a tensor. */
typedef struct run {
    const mj_stored *stored;
    uint64_t total, first, step;
} run;

moejit_status mj_calls_for_bias(const mj_block *block, uint32_t projection, bool *calls)
{
    const mj_model *model = &block->checkpoint->model;
    const char *key = model->row->shared_bias_key;
    *calls = mj_has_trait(model, MJ_BIASES);
    return projection < MOEJIT_SHARED
               ? MOEJIT_OK
               : mj_read_flag(model, (mj_setting){key ? key : "mlp_bias"}, calls);
}

/* The biases that an exporter left stacked when it gave each expert modules of its own. */
static run find_left_stacked(const mj_block *block, uint32_t projection, uint32_t expert)
{
    const mj_mlp *mlp = &block->routed;
    const uint64_t n = projection == MOEJIT_DOWN ? mlp->inputs : 2ul * mlp->width;
    run found = {mj_tensors_find(&block->checkpoint->tensors, "%sexperts.%s_proj_bias", mlp->prefix,
                                 projection == MOEJIT_DOWN ? "down" : "gate_up"),
                 mlp->experts * n, expert * n, 1};
    if (projection == MOEJIT_GATE || projection == MOEJIT_UP) {
        found.step = mj_has_trait(&block->checkpoint->model, MJ_INTERLEAVED) ? 2 : 1;
        found.first += projection == MOEJIT_GATE ? 0 : found.step == 2 ? 1 : mlp->width;
    }
    return found;
}

static moejit_status find_run(const mj_block *block, uint32_t projection, uint32_t expert, run *r)
{
    const mj_tensors *tensors = &block->checkpoint->tensors;
    const mj_projection_size sizes = mj_size_of_projection(block, projection);
    const bool is_routed = projection < MOEJIT_SHARED;
    char name[MJ_NAME_SIZE];
    mj_name_module(block, projection, expert, name);
    *r = (run){mj_tensors_find(tensors, "%s.bias", name), sizes.n, 0, 1};
    run other = {0};
    if (is_routed && block->routed.spelling->storage != MJ_MODULES) {
        other = *r =
            (run){r->stored, (uint64_t)sizes.experts * sizes.n, (uint64_t)expert * sizes.n, 1};
        other.stored = mj_tensors_find(tensors, "%s_bias", name);
    }
    if (is_routed && !other.stored)
        other = find_left_stacked(block, projection, expert);
    if (r->stored && other.stored)
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensors %s and %s can't both be there",
                       r->stored->tensor.name, other.stored->tensor.name);
    *r = r->stored ? *r : other;
    return MOEJIT_OK;
}

typedef struct gathering {
    const mj_block *block;
    mj_arena arena;
    moejit_tensor *bias;
    char missing[MJ_NAME_SIZE]; /* a module that has no bias */
    const char *nonzero;        /* a tensor that is not all zeros */
} gathering;

/* One projection's biases may differ in type, and f32 holds them all exactly. GPTQ's tools store
 * them as f16, except in the modules that they skip, which keep the model's type. */
static moejit_status widen_to_f32(moejit_tensor *bias)
{
    const uint64_t count = mj_element_count(bias);
    float *wide = calloc(count, sizeof *wide);
    if (!wide)
        return mj_no_memory();
    const moejit_status status =
        moejit_convert(wide, MOEJIT_TYPE_F32, bias->data, bias->type, count);
    free((void *)bias->data);
    bias->data = wide;
    bias->type = MOEJIT_TYPE_F32;
    return status;
}

/* Copies one expert's biases of `projection` to the numbers from `at` on. */
static moejit_status gather_run(gathering *g, uint32_t projection, uint32_t expert, uint64_t at)
{
    moejit_tensor from, *bias = g->bias;
    run r;
    MJ_TRY(find_run(g->block, projection, expert, &r));
    if (!r.stored) {
        mj_name_module(g->block, projection, expert, g->missing);
        return MOEJIT_OK;
    }
    MJ_TRY(mj_as_floats(r.stored, r.total, &from));
    if (!bias->data) {
        bias->name = from.name;
        bias->type = from.type;
        bias->data = calloc(bias->shape[0] * bias->shape[1], moejit_type_bits(from.type) / 8);
        if (!bias->data)
            return mj_no_memory();
    }
    if (from.type != bias->type && bias->type != MOEJIT_TYPE_F32)
        MJ_TRY(widen_to_f32(bias));
    MJ_TRY(mj_tensor_read(&g->block->checkpoint->tensors, &from, &g->arena));
    const size_t size = mj_type_bytes(bias->type), from_size = mj_type_bytes(from.type),
                 n = mj_size_of_projection(g->block, projection).n;
    char *to = (char *)bias->data + at * size;
    for (size_t i = 0; i < n; i++) {
        const char *number = (const char *)from.data + (r.first + i * r.step) * from_size;
        if (from.type == bias->type)
            memcpy(to + i * size, number, size);
        else
            MJ_TRY(moejit_convert(to + i * size, bias->type, number, from.type, 1));
    }
    g->nonzero = mj_all_zero(to, n * size) ? g->nonzero : from.name;
    return MOEJIT_OK;
}

static moejit_status gather_runs(gathering *g, uint32_t projection)
{
    const mj_projection_size sizes = mj_size_of_projection(g->block, projection);
    *g->bias = (moejit_tensor){.rank = 2, .shape = {sizes.experts, sizes.n}};
    for (uint32_t expert = 0; expert < sizes.experts; expert++) {
        const uint64_t at = (uint64_t)expert * sizes.n;
        if (!mj_joins_two(g->block, projection)) {
            MJ_TRY(gather_run(g, projection, expert, at));
            continue;
        }
        MJ_TRY(gather_run(g, projection + MOEJIT_GATE, expert, at));
        MJ_TRY(gather_run(g, projection + MOEJIT_UP, expert, at + sizes.n / 2));
    }
    return MOEJIT_OK;
}

static moejit_status gather(const mj_block *block, uint32_t projection, moejit_tensor *bias)
{
    const mj_model *model = &block->checkpoint->model;
    gathering g = {block, .bias = bias};
    bool is_called_for;
    MJ_TRY(mj_calls_for_bias(block, projection, &is_called_for));
    const moejit_status status = gather_runs(&g, projection);
    mj_arena_free(&g.arena);
    MJ_TRY(status);
    /* AutoGPTQ saves a bias of zeros for modules that have none. */
    if (!is_called_for && !g.nonzero) {
        free((void *)bias->data);
        *bias = (moejit_tensor){0};
        return MOEJIT_OK;
    }
    if (!is_called_for && !mj_has_trait(model, MJ_UNKNOWN))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s can't be left out, but %s has no bias there", g.nonzero,
                       model->name);
    return g.missing[0] ? mj_fail(MOEJIT_ERR_CORRUPT, "the bias of %s is missing", g.missing)
                        : MOEJIT_OK;
}

moejit_status mj_find_bias(const mj_block *block, uint32_t projection, moejit_tensor *bias)
{
    return mj_derive(block, projection, gather, bias);
}
