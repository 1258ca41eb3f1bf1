/* The block's small tensors, which a host gets as floats: the router's, the shared expert's gate,
 * and the latent norm's weight. */
#include "checkpoint/block/derived.h"

#include "formats/types.h"

#include <stdlib.h>
#include <string.h>

enum { GGML_F32 = 0, GGML_F16 = 1, GGML_BF16 = 30 };

moejit_status mj_as_floats(const mj_stored *stored, uint64_t count, moejit_tensor *floats)
{
    *floats = stored->tensor;
    /* GGUF gives the rows of every type but f32 as bytes. */
    if (stored->ggml_type == GGML_F16 || stored->ggml_type == GGML_BF16) {
        floats->type = stored->ggml_type == GGML_F16 ? MOEJIT_TYPE_F16 : MOEJIT_TYPE_BF16;
        floats->shape[floats->rank - 1] = stored->ggml_columns;
    }
    if (!mj_is_wide_float(floats->type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tensor %s is not bf16, f16 or f32", floats->name);
    if (stored->bytes != count * moejit_type_bits(floats->type) / 8)
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s has %zu bytes; expected %zu numbers",
                       floats->name, (size_t)stored->bytes, (size_t)count);
    return MOEJIT_OK;
}

static const mj_stored *find_stored(const mj_block *block, const char *name, const char *suffix)
{
    return name[0] ? mj_tensors_find(&block->checkpoint->tensors, "%s%s", name, suffix) : NULL;
}

/* `floats` stays absent if there is no such tensor. */
static moejit_status keep_floats(const mj_block *block, const char *name, const char *suffix,
                                 uint64_t count, moejit_tensor *floats)
{
    const mj_stored *stored = find_stored(block, name, suffix);
    if (!stored)
        return MOEJIT_OK;
    MJ_TRY(mj_as_floats(stored, count, floats));
    return mj_tensor_keep(&block->checkpoint->tensors, floats);
}

static const char *name_of(const mj_block *block, uint32_t which)
{
    return which == MJ_DERIVED_ROUTER ? block->router : block->shared_gate;
}

/* Checks a tensor's type and size, if it is there, without reading it. */
static moejit_status check_floats(const mj_block *block, const char *name, const char *suffix,
                                  uint64_t count)
{
    const mj_stored *stored = find_stored(block, name, suffix);
    return stored ? mj_as_floats(stored, count, &(moejit_tensor){0}) : MOEJIT_OK;
}

static bool is_unquantized(const moejit_source *s)
{
    if (s->origin != MOEJIT_ORIGIN_GGUF)
        return s->origin == MOEJIT_ORIGIN_UNQUANTIZED;
    return !s->global_scale.data &&
           (s->ggml_type == GGML_F32 || s->ggml_type == GGML_F16 || s->ggml_type == GGML_BF16);
}

/* Finds the router or the shared expert's gate, and checks its shape. */
static moejit_status find_linear(const mj_block *block, uint32_t which, moejit_source *source)
{
    const moejit_checkpoint *c = block->checkpoint;
    const moejit_checkpoint_info *info = &c->model.info;
    *source = (moejit_source){sizeof *source, .n = which == MJ_DERIVED_ROUTER ? info->experts : 1,
                              .k = info->hidden};
    MJ_TRY(c->container->module(c, name_of(block, which), source));
    if (!is_unquantized(source))
        return moejit_describe(source, 1, &(moejit_matrix){0}) == MOEJIT_OK
                   ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s: %s", name_of(block, which),
                             moejit_last_error());
    moejit_tensor weight;
    MJ_TRY(mj_as_floats(find_stored(block, source->codes.name, ""), (uint64_t)source->n * source->k,
                        &weight));
    if (!weight.rank || weight.shape[weight.rank - 1] != source->k)
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s is not [%u, %u]", weight.name, source->n,
                       source->k);
    return MOEJIT_OK;
}

static moejit_status decode(const mj_block *block, uint32_t which, moejit_tensor *made)
{
    moejit_source source;
    moejit_matrix matrix;
    MJ_TRY(find_linear(block, which, &source));
    MJ_TRY(moejit_describe(&source, 1, &matrix));
    *made = (moejit_tensor){NULL, source.codes.name, MOEJIT_TYPE_F32, 2, {source.n, source.k}};
    moejit_pack_args pack = {sizeof pack, 1, &source, .packed_bytes = moejit_matrix_bytes(&matrix)};
    float *weights = malloc(sizeof(float) * source.n * source.k);
    made->data = weights;
    pack.packed = malloc(pack.packed_bytes);
    mj_arena arena = {0};
    moejit_status status = weights && pack.packed
                               ? mj_source_read(&block->checkpoint->tensors, &source, &arena)
                               : mj_no_memory();
    if (status == MOEJIT_OK)
        status = moejit_pack(&pack);
    if (status == MOEJIT_OK)
        status = moejit_dequantize(&matrix, pack.packed, pack.packed_bytes, weights);
    mj_arena_free(&arena);
    free(pack.packed);
    return status;
}

/* The weight of the router or of the shared expert's gate, decoded if it is quantized. */
static moejit_status find_weight(const mj_block *block, uint32_t which, moejit_tensor *weight)
{
    moejit_source source;
    if (!name_of(block, which)[0])
        return MOEJIT_OK;
    MJ_TRY(find_linear(block, which, &source));
    if (!is_unquantized(&source))
        return mj_derive(block, which, decode, weight);
    return keep_floats(block, source.codes.name, "", (uint64_t)source.n * source.k, weight);
}

/* sigmoid(0) is 1/2, so a gate of zeros gives the shared expert that weight. */
static moejit_status make_zero_gate(const mj_block *block, uint32_t which, moejit_tensor *made)
{
    const uint32_t hidden = block->checkpoint->model.info.hidden;
    (void)which;
    *made = (moejit_tensor){calloc(hidden, sizeof(float)), NULL, MOEJIT_TYPE_F32, 1, {hidden}};
    return made->data ? MOEJIT_OK : mj_no_memory();
}

/* AutoGPTQ saves a bias of zeros for modules that have none. */
static moejit_status refuse_bias(const mj_block *block, const char *module, uint32_t count)
{
    moejit_tensor bias = {0};
    MJ_TRY(keep_floats(block, module, ".bias", count, &bias));
    if (!bias.data || !strcmp(bias.name, block->correction) ||
        mj_all_zero(bias.data, mj_tensor_bytes(&bias)))
        return MOEJIT_OK;
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tensor %s can't be left out, but %s has no bias there",
                   bias.name, block->checkpoint->model.name);
}

moejit_status mj_check_router(const mj_block *block, const mj_routing *routing)
{
    const moejit_checkpoint *c = block->checkpoint;
    const char *missing = NULL;
    moejit_source source;
    if (c->is_config_only)
        return MOEJIT_OK;
    if (block->shared_gate[0]) {
        MJ_TRY(find_linear(block, MJ_DERIVED_SHARED_GATE, &source));
        MJ_TRY(refuse_bias(block, block->shared_gate, 1));
    }
    MJ_TRY(check_floats(block, block->latent_norm, "", c->model.info.latent));
    if (!routing->router.scoring)
        return MOEJIT_OK;
    const bool has_bias = mj_has_trait(&c->model, MJ_BIASES);
    if (!block->router[0])
        missing = "a router";
    else if (has_bias && !mj_tensors_find(&c->tensors, "%s.bias", block->router))
        missing = "a bias in its router";
    else if (routing->router.correction && !block->correction[0])
        missing = "a correction of its router's scores, such as e_score_correction_bias";
    if (missing)
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s calls for %s, but %s%s has none", c->model.name,
                       missing, block->layer_prefix, block->name);
    if (block->correction[0] && !routing->router.correction)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s can't be left out, but the router of %s has no correction",
                       block->correction, c->model.name);
    MJ_TRY(find_linear(block, MJ_DERIVED_ROUTER, &source));
    MJ_TRY(check_floats(block, block->correction, "", c->model.info.experts));
    return has_bias ? check_floats(block, block->router, ".bias", c->model.info.experts)
                    : refuse_bias(block, block->router, c->model.info.experts);
}

moejit_status mj_find_router(const mj_block *block, const mj_routing *routing,
                             moejit_router_tensors *t)
{
    const mj_model *model = &block->checkpoint->model;
    const uint32_t experts = model->info.experts;
    MJ_TRY(find_weight(block, MJ_DERIVED_ROUTER, &t->weight));
    if (mj_has_trait(model, MJ_BIASES | MJ_UNKNOWN))
        MJ_TRY(keep_floats(block, block->router, ".bias", experts, &t->bias));
    MJ_TRY(keep_floats(block, block->correction, "", experts, &t->correction));
    if (t->correction.data) /* ERNIE's is [1, experts] */
        t->correction = (moejit_tensor){
            t->correction.data, t->correction.name, t->correction.type, 1, {experts}};
    MJ_TRY(keep_floats(block, block->latent_norm, "", model->info.latent, &t->latent_norm));
    return routing->halves_shared
               ? mj_derive(block, MJ_DERIVED_SHARED_GATE, make_zero_gate, &t->shared_gate)
               : find_weight(block, MJ_DERIVED_SHARED_GATE, &t->shared_gate);
}
