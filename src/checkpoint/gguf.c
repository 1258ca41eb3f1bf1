/* A GGUF file: its metadata, and llama.cpp's names for a block's tensors. */
#include "checkpoint/checkpoint.h"

#include "checkpoint/architectures/settings.h"
#include "checkpoint/files/gguf.h"

#include <stdio.h>
#include <string.h>

static mj_region region_of(const char *name, const char *block)
{
    (void)block;
    if (!strncmp(name, "attn", 4) || (strstr(name, "norm") && !strstr(name, "routed")))
        return MJ_OUTSIDE_BLOCK;
    if (strstr(name, "_exps"))
        return MJ_IN_EXPERTS;
    return !strncmp(name, "ffn_", 4) || strstr(name, "exp") ? MJ_IN_BLOCK : MJ_OUTSIDE_BLOCK;
}

/* A `.scale` multiplies the linear's output, and a stack's has a number for each expert. */
static moejit_status find_source(const moejit_checkpoint *c, const char *name, uint32_t experts,
                                 uint32_t expert, moejit_source *source)
{
    const mj_stored *weight = mj_tensors_find(&c->tensors, "%s.weight", name),
                    *scale = mj_tensors_find(&c->tensors, "%s.scale", name);
    if (!weight)
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s.weight is missing", name);
    /* The shared expert's gate, ffn_gate_inp_shexp, is no part of the router, ffn_gate_inp. */
    MJ_TRY(mj_refuse_other_suffixes(c, name, experts ? "._" : ".",
                                    ".weight .bias .scale .input_scale", "it can't be left out"));
    source->origin = MOEJIT_ORIGIN_GGUF;
    source->ggml_type = weight->ggml_type;
    source->codes = weight->tensor;
    if (scale) {
        const uint32_t count = experts ? experts : 1;
        if (scale->tensor.type != MOEJIT_TYPE_F32 || scale->bytes != count * sizeof(float))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tensor %s is not f32 [%u]", scale->tensor.name,
                           count);
        source->global_scale = (moejit_tensor){(const float *)scale->tensor.data + expert,
                                               scale->tensor.name,
                                               MOEJIT_TYPE_F32,
                                               1,
                                               {1}};
    }
    return experts ? mj_slice_stack(c, weight, expert, &source->codes) : MOEJIT_OK;
}

static moejit_status module_source(const moejit_checkpoint *c, const char *name,
                                   moejit_source *source)
{
    return find_source(c, name, 0, 0, source);
}

static moejit_status stack_source(const moejit_checkpoint *c, const char *name, uint32_t expert,
                                  moejit_source *source)
{
    return find_source(c, name, c->model.info.experts, expert, source);
}

// clang-format off
static const mj_container gguf_container = {
    .roots = "blk.",
    .blocks = ".",
    .routed = (const mj_spelling[]){
        {{"ffn_gate_up_exps", "ffn_down_exps", "ffn_gate_exps", "ffn_up_exps"}, MJ_STACKS},
        {{NULL, "ffn_down.#", "ffn_gate.#", "ffn_up.#"}}, /* the first files of Mixtral */
        {{NULL}}},
    .shared = (const mj_spelling[]){
        {{NULL, "ffn_down_shexp", "ffn_gate_shexp", "ffn_up_shexp"}},
        {{NULL}}},
    .shared_prefixes = ".",
    .routers = "ffn_gate_inp",
    .corrections = "exp_probs_b.bias exp_probs_b",
    .shared_gates = "ffn_gate_inp_shexp",
    .latent_in = "ffn_latent_down ffn_routed_down",
    .latent_out = "ffn_latent_up ffn_routed_up",
    .latent_norm = "ffn_routed_norm.weight",
    .tensors_decide = true,
    .region_of = region_of,
    .module = module_source,
    .stack = stack_source,
};
// clang-format on

/* The architecture's keys about experts that llama.cpp has, and whose meaning the table covers. */
static const char known_expert_keys[] =
    "expert_count expert_used_count expert_shared_count expert_feed_forward_length "
    "expert_shared_feed_forward_length expert_group_count expert_group_used_count "
    "expert_gating_func expert_weights_norm expert_weights_scale expert_latent_length "
    "moe_latent_size moe_every_n_layers interleave_moe_layer_step";

/* Files carry all sorts of harmless notes, so only keys that may change the result are refused. */
static moejit_status take_setting(mj_model *model, const char *key, json_t *value)
{
    const size_t length = strlen(model->name);
    const char *own =
        !strncmp(key, model->name, length) && key[length] == '.' ? key + length + 1 : "";
    if (!strncmp(key, "prism.", 6) || mj_contains_any(key, "hadamard"))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s says that the weights take rotated inputs, which is not supported", key);
    if (!mj_has_trait(model, MJ_UNKNOWN) && mj_contains_any(own, "expert moe_") &&
        !mj_is_listed(own, known_expert_keys) && !mj_is_neutral(value))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the key %s is not known, and may change the result",
                       key);
    return own[0] && json_object_set_nocheck(model->settings, own, value) ? mj_no_memory()
                                                                          : MOEJIT_OK;
}

static moejit_status read_model(json_t *metadata, mj_model *model)
{
    const char *name = "", *key;
    json_t *value;
    MJ_TRY(mj_json_string(metadata, "general.architecture", &name));
    snprintf(model->name, sizeof model->name, "%s", name);
    model->row = mj_architecture_named(name, true);
    model->row = model->row ? model->row : &mj_unknown_architecture;
    model->settings = json_object();
    json_t *tokens = json_object_get(json_object_get(metadata, "tokenizer.ggml.tokens"), "count");
    if (!model->settings || (tokens && json_object_set(model->settings, "vocab_size", tokens)))
        return mj_no_memory();
    json_object_foreach (metadata, key, value)
        MJ_TRY(take_setting(model, key, value));
    model->info.activation_type = MOEJIT_TYPE_BF16;
    return mj_read_gguf_sizes(model);
}

moejit_status mj_gguf_open(moejit_checkpoint *c, const char *path)
{
    c->container = &gguf_container;
    MJ_TRY(mj_gguf_read(&c->tensors, path, &c->config));
    const moejit_status status = read_model(c->config, &c->model);
    return status == MOEJIT_OK ? status : mj_fail(status, "%s: %s", path, moejit_last_error());
}
