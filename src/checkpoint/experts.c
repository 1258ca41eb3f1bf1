/* How architectures name and stack their experts' tensors. */
#include "checkpoint/checkpoint.h"

#include "formats/types.h"
#include "util/numbers.h"

#include <stdio.h>
#include <string.h>

static const char *const projection_names[] = {"gate_up", "down", "gate", "up"};
static const char *const mixtral_names[] = {NULL, "w2", "w1", "w3"};

/* Finds what the names of a layer's expert tensors begin with. */
static bool find_stem(const moejit_checkpoint *c, uint32_t layer, char stem[MJ_NAME_SIZE / 2])
{
    static const char *const roots[] = {"model.", "language_model.model.", "model.language_model.",
                                        ""};
    static const char *const blocks[] = {"block_sparse_moe", "mlp", "feed_forward"};
    for (size_t i = 0; i < MJ_COUNT(roots) * MJ_COUNT(blocks); i++) {
        if (c->is_gguf)
            snprintf(stem, MJ_NAME_SIZE / 2, "blk.%u.ffn_down_exps.", layer);
        else
            snprintf(stem, MJ_NAME_SIZE / 2, "%slayers.%u.%s.experts.", roots[i / MJ_COUNT(blocks)],
                     layer, blocks[i % MJ_COUNT(blocks)]);
        if (mj_tensors_have_prefix(&c->tensors, stem))
            return true;
    }
    return false;
}

bool mj_has_experts(const moejit_checkpoint *checkpoint, uint32_t layer)
{
    char stem[MJ_NAME_SIZE / 2];
    return layer < checkpoint->info.layers && find_stem(checkpoint, layer, stem);
}

typedef struct place {
    const moejit_checkpoint *checkpoint;
    uint32_t layer, expert;
    char stem[MJ_NAME_SIZE / 2];
} place;

static place place_of(const moejit_checkpoint *checkpoint, uint32_t layer, uint32_t expert)
{
    place p = {checkpoint, layer, expert};
    find_stem(checkpoint, layer, p.stem);
    return p;
}

/* A tensor with all the experts' weights, or with `kind` their "blocks", "scales" or "bias". */
static const mj_stored *find_stacked(const place *p, uint32_t projection, const char *kind)
{
    const mj_tensors *tensors = &p->checkpoint->tensors;
    if (p->checkpoint->is_gguf)
        return mj_tensors_find(tensors, "blk.%u.ffn_%s_exps.%s", p->layer,
                               projection_names[projection], kind ? kind : "weight");
    return mj_tensors_find(tensors, "%s%s_proj%s%s", p->stem, projection_names[projection],
                           kind ? "_" : "", kind ? kind : "");
}

static bool is_fused(const place *p)
{
    return find_stacked(p, MOEJIT_GATE_UP, NULL) || find_stacked(p, MOEJIT_GATE_UP, "blocks");
}

static moejit_status slice_expert(const place *p, const mj_stored *stacked, const char *what,
                                  moejit_tensor *slice)
{
    const uint32_t experts = p->checkpoint->info.experts;
    if (!stacked)
        return mj_fail(MOEJIT_ERR_CORRUPT, "layer %u lacks the experts' %s tensor", p->layer, what);
    *slice = stacked->tensor;
    if (slice->rank < 3 || slice->shape[0] != experts)
        return mj_fail(
            MOEJIT_ERR_CORRUPT,
            "tensor %s has %u dimensions, the first of %zu; expected %u experts' matrices",
            slice->name, slice->rank, (size_t)slice->shape[0], experts);
    slice->data = (const char *)slice->data + stacked->bytes / experts * p->expert;
    memmove(slice->shape, slice->shape + 1, --slice->rank * sizeof *slice->shape);
    return MOEJIT_OK;
}

/* Models stack [experts, outputs, inputs] or the transpose. At most one projection is square. */
static bool has_inputs_first(const place *p)
{
    const moejit_checkpoint_info *info = &p->checkpoint->info;
    const bool by_down = info->hidden != info->intermediate;
    const mj_stored *telling = find_stacked(p, by_down ? MOEJIT_DOWN : MOEJIT_GATE_UP, NULL);
    return telling && telling->tensor.shape[1] == (by_down ? info->intermediate : info->hidden);
}

static moejit_status stacked_source(const place *p, uint32_t projection, moejit_source *source)
{
    const mj_stored *blocks = find_stacked(p, projection, "blocks"),
                    *plain = find_stacked(p, projection, NULL);
    if (blocks) {
        source->origin = MOEJIT_ORIGIN_MXFP4;
        MJ_TRY(slice_expert(p, find_stacked(p, projection, "scales"), "scales", &source->scales));
        return slice_expert(p, blocks, "blocks", &source->codes);
    }
    MJ_TRY(slice_expert(p, plain, projection_names[projection], &source->codes));
    if (!p->checkpoint->is_gguf) {
        source->origin =
            has_inputs_first(p) ? MOEJIT_ORIGIN_UNQUANTIZED_KN : MOEJIT_ORIGIN_UNQUANTIZED;
        return MOEJIT_OK;
    }
    source->origin = MOEJIT_ORIGIN_GGUF;
    source->ggml_type = plain->ggml_type;
    if (find_stacked(p, projection, "scale"))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tensor %s is not supported, and can't be left out",
                       find_stacked(p, projection, "scale")->tensor.name);
    return MOEJIT_OK;
}

/* AutoGPTQ saves a bias of zeros for modules that have none. */
static moejit_status module_source(const moejit_checkpoint *c, const char *module,
                                   moejit_source *source)
{
    MJ_TRY(mj_module_source(&c->tensors, &c->quantization, module, source));
    const mj_stored *stored = mj_tensors_find(&c->tensors, "%s.bias", module);
    moejit_tensor bias = stored ? stored->tensor : (moejit_tensor){0};
    mj_arena arena = {0};
    moejit_status status = mj_tensor_read(&c->tensors, &bias, &arena);
    if (status == MOEJIT_OK && stored && (!bias.type || !mj_all_zero(bias.data, stored->bytes)))
        status = mj_fail(MOEJIT_ERR_UNSUPPORTED,
                         "tensor %s is not supported, and can't be left out", bias.name);
    mj_arena_free(&arena);
    return status;
}

static moejit_status find_source(const place *p, uint32_t projection, moejit_source *source)
{
    const moejit_checkpoint *c = p->checkpoint;
    const uint32_t width = c->info.intermediate * (projection == MOEJIT_GATE_UP ? 2 : 1);
    *source = (moejit_source){.struct_size = sizeof *source,
                              .n = projection == MOEJIT_DOWN ? c->info.hidden : width,
                              .k = projection == MOEJIT_DOWN ? width : c->info.hidden};
    if (c->is_gguf || is_fused(p))
        return stacked_source(p, projection, source);

    char module[MJ_NAME_SIZE];
    snprintf(module, sizeof module, "%s0.w", p->stem);
    if (mj_tensors_have_prefix(&c->tensors, module))
        snprintf(module, sizeof module, "%s%u.%s", p->stem, p->expert, mixtral_names[projection]);
    else
        snprintf(module, sizeof module, "%s%u.%s_proj", p->stem, p->expert,
                 projection_names[projection]);
    return module_source(c, module, source);
}

/* The stem of the block that holds the experts, as in "model.layers.0.mlp." or "blk.0.". */
static int block_length(const place *p)
{
    return (int)(strlen(p->stem) - strlen(p->checkpoint->is_gguf ? "ffn_down_exps." : "experts."));
}

/* Finds what the names of the shared expert's modules begin with. */
static bool find_shared_stem(const place *p, char stem[MJ_NAME_SIZE])
{
    static const char *const names[] = {"shared_experts.", "shared_expert.", "ffn_down_shexp."};
    for (size_t i = 0; i < MJ_COUNT(names); i++) {
        snprintf(stem, MJ_NAME_SIZE, "%.*s%s", block_length(p), p->stem, names[i]);
        if (mj_tensors_have_prefix(&p->checkpoint->tensors, stem))
            return true;
    }
    return false;
}

bool mj_has_shared_expert(const moejit_checkpoint *checkpoint, uint32_t layer)
{
    const place p = place_of(checkpoint, layer, 0);
    char stem[MJ_NAME_SIZE];
    return find_shared_stem(&p, stem);
}

static moejit_status shared_source(const place *p, uint32_t projection, moejit_source *source)
{
    const moejit_checkpoint *c = p->checkpoint;
    const uint32_t width = (uint32_t)mj_min(c->block.shared_width, UINT32_MAX);
    char module[MJ_NAME_SIZE];
    *source = (moejit_source){.struct_size = sizeof *source,
                              .n = projection == MOEJIT_DOWN ? c->info.hidden : width,
                              .k = projection == MOEJIT_DOWN ? width : c->info.hidden};
    if (!find_shared_stem(p, module))
        return mj_fail(MOEJIT_ERR_INVALID, "layer %u has no shared expert", p->layer);
    if (!c->is_gguf) {
        mj_append(module, sizeof module, "%s_proj", projection_names[projection]);
        return module_source(c, module, source);
    }
    const mj_stored *stored = mj_tensors_find(&c->tensors, "blk.%u.ffn_%s_shexp.weight", p->layer,
                                              projection_names[projection]);
    if (!stored)
        return mj_fail(MOEJIT_ERR_CORRUPT, "layer %u lacks the shared expert's %s tensor", p->layer,
                       projection_names[projection]);
    source->origin = MOEJIT_ORIGIN_GGUF;
    source->ggml_type = stored->ggml_type;
    source->codes = stored->tensor;
    return MOEJIT_OK;
}

/* The first of the block's tensors with one of these names. GGUF gives 16-bit floats as bytes. */
static moejit_status find_floats(const place *p, const char *names, uint64_t count,
                                 moejit_tensor *found)
{
    enum { GGML_F16 = 1, GGML_BF16 = 30 };
    const mj_stored *stored = NULL;
    char name[48];
    while (!stored && (names = mj_next_item(names, " ", name, sizeof name)))
        stored = mj_tensors_find(&p->checkpoint->tensors, "%.*s%s", block_length(p), p->stem, name);
    *found = stored ? stored->tensor : (moejit_tensor){0};
    if (stored && p->checkpoint->is_gguf &&
        (stored->ggml_type == GGML_F16 || stored->ggml_type == GGML_BF16)) {
        found->type = stored->ggml_type == GGML_F16 ? MOEJIT_TYPE_F16 : MOEJIT_TYPE_BF16;
        found->shape[found->rank - 1] = stored->ggml_columns;
    }
    if (stored && !mj_is_wide_float(found->type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tensor %s is quantized; a router's must be floats",
                       found->name);
    if (stored && stored->bytes != count * moejit_type_bits(found->type) / 8)
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s has %zu bytes; expected %zu numbers",
                       found->name, (size_t)stored->bytes, (size_t)count);
    return MOEJIT_OK;
}

moejit_status mj_find_router(const moejit_checkpoint *checkpoint, uint32_t layer,
                             moejit_router_tensors *t)
{
    const place p = place_of(checkpoint, layer, 0);
    const uint64_t experts = checkpoint->info.experts, hidden = checkpoint->info.hidden;
    MJ_TRY(find_floats(&p, "gate.weight router.weight ffn_gate_inp.weight", experts * hidden,
                       &t->weight));
    MJ_TRY(find_floats(&p, "gate.bias router.bias ffn_gate_inp.bias", experts, &t->bias));
    MJ_TRY(
        find_floats(&p, "gate.e_score_correction_bias exp_probs_b.bias", experts, &t->correction));
    return find_floats(&p, "shared_expert_gate.weight ffn_gate_inp_shexp.weight", hidden,
                       &t->shared_gate);
}

static moejit_status refuse_half_of_fused(const place *p, uint32_t projection)
{
    if ((projection == MOEJIT_GATE || projection == MOEJIT_UP) && is_fused(p))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "layer %u stores gate and up as one tensor: ask for MOEJIT_GATE_UP",
                       p->layer);
    return MOEJIT_OK;
}

static moejit_status check_same_order(const mj_tensors *tensors, moejit_tensor gate,
                                      moejit_tensor up)
{
    if (!gate.data || !up.data || mj_tensor_bytes(&gate) != mj_tensor_bytes(&up))
        return MOEJIT_OK;
    mj_arena arena = {0};
    moejit_status status = mj_tensor_read(tensors, &gate, &arena);
    if (status == MOEJIT_OK)
        status = mj_tensor_read(tensors, &up, &arena);
    if (status == MOEJIT_OK && memcmp(gate.data, up.data, mj_tensor_bytes(&gate)) != 0)
        status =
            mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s and %s differ, so gate and up must be loaded apart",
                    gate.name, up.name);
    mj_arena_free(&arena);
    return status;
}

moejit_status mj_find_expert(const moejit_checkpoint *checkpoint, uint32_t layer,
                             uint32_t projection, uint32_t index, mj_expert *expert)
{
    const place p = place_of(checkpoint, layer, index);
    const bool shared = projection >= MOEJIT_SHARED;
    moejit_status (*find)(const place *, uint32_t, moejit_source *) =
        shared ? shared_source : find_source;
    MJ_TRY(refuse_half_of_fused(&p, projection));
    projection %= MOEJIT_SHARED;
    expert->count = projection == MOEJIT_GATE_UP && (shared || !is_fused(&p)) ? 2 : 1;
    if (expert->count == 1)
        return find(&p, projection, &expert->parts[0]);
    MJ_TRY(find(&p, MOEJIT_GATE, &expert->parts[0]));
    MJ_TRY(find(&p, MOEJIT_UP, &expert->parts[1]));
    return check_same_order(&checkpoint->tensors, expert->parts[0].group_index,
                            expert->parts[1].group_index);
}

moejit_status mj_find_bias(const moejit_checkpoint *checkpoint, uint32_t layer, uint32_t projection,
                           moejit_tensor *bias)
{
    const place p = place_of(checkpoint, layer, 0);
    const moejit_checkpoint_info *info = &checkpoint->info;
    const uint32_t n = projection == MOEJIT_DOWN
                           ? info->hidden
                           : info->intermediate * (projection == MOEJIT_GATE_UP ? 2 : 1);
    MJ_TRY(refuse_half_of_fused(&p, projection));
    if (projection == MOEJIT_GATE_UP &&
        (find_stacked(&p, MOEJIT_GATE, "bias") || find_stacked(&p, MOEJIT_UP, "bias")))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "layer %u stores the biases of gate and up apart: ask for each", layer);

    const mj_stored *stored =
        projection < MOEJIT_SHARED ? find_stacked(&p, projection, "bias") : NULL;
    *bias = stored ? stored->tensor : (moejit_tensor){0};

    if (stored && (!mj_is_wide_float(bias->type) || bias->rank != 2 ||
                   bias->shape[0] != info->experts || bias->shape[1] != n))
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s is %s [%zu, %zu]; expected floats [%u, %u]",
                       bias->name, moejit_type_name(bias->type), (size_t)bias->shape[0],
                       (size_t)bias->shape[1], info->experts, n);
    return MOEJIT_OK;
}
