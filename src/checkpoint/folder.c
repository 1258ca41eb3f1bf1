/* A Hugging Face folder: config.json and its safetensors. */
#include "checkpoint/checkpoint.h"

#include "checkpoint/architectures/settings.h"
#include "checkpoint/files/safetensors.h"
#include "util/files.h"

#include <stdio.h>
#include <string.h>

static mj_region region_of(const char *name, const char *block)
{
    char first[MJ_KEY_SIZE] = "";
    mj_next_item(name, ".", first, sizeof first);
    /* JetMoE's attention has experts of its own. */
    if (mj_contains_any(first, "attn attention norm"))
        return MJ_OUTSIDE_BLOCK;
    if ((!strcmp(first, "experts") || strstr(name, ".experts.")) && !strstr(name, "correction"))
        return MJ_IN_EXPERTS;
    if ((block[0] && !strncmp(name, block, strlen(block))) ||
        mj_contains_any(name, "expert share") ||
        mj_is_listed(first, "block_sparse_moe moe gate router"))
        return MJ_IN_BLOCK;
    return MJ_OUTSIDE_BLOCK;
}

static moejit_status module_source(const moejit_checkpoint *c, const char *name,
                                   moejit_source *source)
{
    return mj_module_source(&c->tensors, &c->quantization, name, source);
}

static moejit_status stack_source(const moejit_checkpoint *c, const char *name, uint32_t expert,
                                  moejit_source *source)
{
    return mj_find_in_stack(&c->tensors, name, c->model.info.experts, expert, source);
}

// clang-format off
static const mj_container folder_container = {
    .roots = "model.layers. model.language_model.layers. language_model.model.layers. "
             "language_model.layers. model.language_model.model.layers. model.text_model.layers. "
             "thinker.model.layers. model.llm.layers. model.decoder.layers. backbone.layers. "
             "language_model.backbone.layers. language_model.model.blocks. transformer.blocks. layers.",
    .blocks = "mlp. block_sparse_moe. feed_forward. ffn. mixer. moe. .",
    .routed = (const mj_spelling[]){
        {{"experts.#.gate_up_proj", "experts.#.down_proj", "experts.#.gate_proj", "experts.#.up_proj"}},
        {{NULL, "experts.#.w2", "experts.#.w1", "experts.#.w3"}},
        {{"experts.gate_up_proj", "experts.down_proj", "experts.gate_proj", "experts.up_proj"}, MJ_STACKS},
        {{NULL}}},
    .shared = (const mj_spelling[]){
        {{"gate_up_proj", "down_proj", "gate_proj", "up_proj"}},
        {{NULL, "down_proj", "linear_gate", "up_proj"}},
        {{NULL, "w2", "w1", "w3"}},
        {{"input_linear", "output_linear"}},
        {{NULL}}},
    .shared_prefixes = "shared_experts. shared_expert. shared_mlp. /shared_mlp. /share_expert.",
    .routers = "gate.wg router.gate router.layer gate router",
    .corrections = "gate.e_score_correction_bias e_score_correction_bias gate.expert_bias expert_bias "
                   "moe_statics.e_score_correction_bias gate.moe_statics.e_score_correction_bias "
                   "experts.e_score_correction_bias router_bias /moe.router.expert_bias",
    .shared_gates = "shared_expert_gate",
    .latent_in = "fc1_latent_proj routed_expert_down_proj",
    .latent_out = "fc2_latent_proj routed_expert_up_proj",
    .latent_norm = "routed_expert_norm.weight",
    .region_of = region_of,
    .module = module_source,
    .stack = stack_source,
};
// clang-format on

/* Multimodal models nest the language model's config, sometimes twice. */
static const json_t *language_config(const json_t *config)
{
    static const char *const keys[] = {"thinker_config", "text_config", "llm_config",
                                       "language_config"};
    for (size_t i = 0; i < MJ_COUNT(keys); i++)
        if (json_is_object(mj_json_get(config, keys[i])))
            config = mj_json_get(config, keys[i]);
    return config;
}

static moejit_status read_activation_type(const json_t *config, uint32_t *type)
{
    const char *name = "bfloat16";
    MJ_TRY(mj_json_string(config, "torch_dtype", &name));
    MJ_TRY(mj_json_string(config, "dtype", &name));
    MJ_TRY(mj_json_string(language_config(config), "torch_dtype", &name));
    MJ_TRY(mj_json_string(language_config(config), "dtype", &name));
    name += strncmp(name, "torch.", 6) ? 0 : 6;
    *type = !strcmp(name, "float16") || !strcmp(name, "half")    ? MOEJIT_TYPE_F16
            : !strcmp(name, "float32") || !strcmp(name, "float") ? MOEJIT_TYPE_F32
                                                                 : MOEJIT_TYPE_BF16;
    return MOEJIT_OK;
}

static moejit_status read_model(const json_t *config, mj_model *model)
{
    const json_t *language = language_config(config);
    const char *outer = "unknown", *inner = "";
    MJ_TRY(mj_json_string(config, "model_type", &outer));
    MJ_TRY(mj_json_string(language, "model_type", &inner));
    snprintf(model->name, sizeof model->name, "%s", outer);
    model->row = mj_architecture_named(inner, false);
    model->row = model->row ? model->row : mj_architecture_named(outer, false);
    model->row = model->row ? model->row : &mj_unknown_architecture;

    /* DBRX keeps its block's settings in an object of their own. */
    json_t *nested = json_object_get(language, "ffn_config");
    model->settings = json_object();
    if (!model->settings || json_object_update(model->settings, (json_t *)language) ||
        (json_is_object(nested) && json_object_update_missing(model->settings, nested)))
        return mj_no_memory();
    MJ_TRY(mj_read_folder_sizes(model));
    return read_activation_type(config, &model->info.activation_type);
}

moejit_status mj_folder_open(moejit_checkpoint *c, const char *folder)
{
    char path[PATH_MAX];
    c->container = &folder_container;
    if (!mj_path(path, "%s/config.json", folder))
        return mj_fail(MOEJIT_ERR_IO, "the checkpoint's path is too long");
    MJ_TRY(mj_json_read(path, &c->config));
    const moejit_status status = read_model(c->config, &c->model);
    if (status != MOEJIT_OK)
        return mj_fail(status, "%s: %s", path, moejit_last_error());
    MJ_TRY(mj_quantization_read(folder, c->config, &c->quantization));
    if (c->is_config_only)
        return MOEJIT_OK;
    MJ_TRY(mj_safetensors_read_folder(&c->tensors, folder));
    return mj_tensors_sort(&c->tensors);
}
