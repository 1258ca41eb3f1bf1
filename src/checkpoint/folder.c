/* A Hugging Face folder: config.json and its safetensors. */
#include "checkpoint/checkpoint.h"

#include "checkpoint/files/safetensors.h"
#include "checkpoint/implied.h"
#include "util/files.h"

#include <moejit/sort.h>

#include <stdio.h>
#include <string.h>

/* Multimodal models nest the language model's settings. */
static const json_t *text_config(const json_t *config)
{
    const json_t *nested = mj_json_get(config, "text_config");
    return json_is_object(nested) ? nested : config;
}

/* Architectures spell a size in several ways; the first key present counts. */
static moejit_status read_size(const json_t *config, const char *keys, int64_t most, uint32_t *size)
{
    char key[48];
    int64_t value = 0;
    for (const char *rest = keys; !value && (rest = mj_next_item(rest, ", ", key, sizeof key));)
        MJ_TRY(mj_json_integer(config, key, 1, &value));
    if (!value)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "a Mixture-of-Experts model needs a value for %s%s",
                       strchr(keys, ',') ? "one of " : "", keys);
    if (value > most)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "\"%s\" is %zu, over the limit of %zu", key,
                       (size_t)value, (size_t)most);
    *size = (uint32_t)value;
    return MOEJIT_OK;
}

static moejit_status read_activation_type(const json_t *config, uint32_t *type)
{
    const char *name = "bfloat16";
    MJ_TRY(mj_json_string(config, "torch_dtype", &name));
    MJ_TRY(mj_json_string(config, "dtype", &name));
    MJ_TRY(mj_json_string(text_config(config), "torch_dtype", &name));
    MJ_TRY(mj_json_string(text_config(config), "dtype", &name));
    name += strncmp(name, "torch.", 6) ? 0 : 6;
    *type = !strcmp(name, "float16") || !strcmp(name, "half")    ? MOEJIT_TYPE_F16
            : !strcmp(name, "float32") || !strcmp(name, "float") ? MOEJIT_TYPE_F32
                                                                 : MOEJIT_TYPE_BF16;
    return MOEJIT_OK;
}

static moejit_status read_block(const json_t *config, uint32_t width, mj_block_settings *s)
{
    int64_t groups = 0, top_groups = 0, shared_experts = 1, shared_width = 0;
    MJ_TRY(mj_json_string(config, "hidden_act", &s->activation));
    MJ_TRY(mj_json_boolean(config, "norm_topk_prob", &s->normalize));
    MJ_TRY(mj_json_real(config, "routed_scaling_factor", &s->factor));
    MJ_TRY(mj_json_real(config, "swiglu_limit", &s->limit));
    MJ_TRY(mj_json_integer(config, "n_group", 0, &groups));
    MJ_TRY(mj_json_integer(config, "topk_group", 0, &top_groups));
    MJ_TRY(mj_json_integer(config, "n_shared_experts", 0, &shared_experts));
    MJ_TRY(mj_json_integer(config, "shared_expert_intermediate_size", 0, &shared_width));
    s->has_normalize = mj_json_get(config, "norm_topk_prob");
    s->groups = (uint64_t)groups;
    s->top_groups = (uint64_t)top_groups;
    s->shared_width = (uint64_t)(shared_width ? shared_width : shared_experts * width);
    return MOEJIT_OK;
}

static moejit_status read_model(moejit_checkpoint *c)
{
    const json_t *text = text_config(c->config);
    const char *architecture = "unknown";
    moejit_checkpoint_info *info = &c->info;
    MJ_TRY(mj_json_string(c->config, "model_type", &architecture));
    snprintf(c->architecture, sizeof c->architecture, "%s", architecture);
    info->interleaved = !strcmp(architecture, "gpt_oss");
    MJ_TRY(read_size(text, "num_local_experts, num_experts, n_routed_experts, moe_num_experts",
                     MOEJIT_MAX_EXPERTS, &info->experts));
    MJ_TRY(read_size(text, "num_experts_per_tok, experts_per_token, num_experts_per_token, moe_k",
                     info->experts, &info->top_k));
    MJ_TRY(read_size(text, "num_hidden_layers", MJ_MAX_LAYERS, &info->layers));
    MJ_TRY(read_size(text, "hidden_size", 1 << 23, &info->hidden));
    MJ_TRY(
        read_size(text, "moe_intermediate_size, intermediate_size", 1 << 23, &info->intermediate));
    MJ_TRY(read_block(text, info->intermediate, &c->block));
    MJ_TRY(read_activation_type(c->config, &info->activation_type));
    return c->is_config_only ? mj_imply_blocks(c, text) : MOEJIT_OK;
}

moejit_status mj_folder_open(moejit_checkpoint *c, const char *folder)
{
    char path[PATH_MAX];
    if (!mj_path(path, "%s/config.json", folder))
        return mj_fail(MOEJIT_ERR_IO, "the checkpoint's path is too long");
    MJ_TRY(mj_json_read(path, &c->config));
    const moejit_status status = read_model(c);
    if (status != MOEJIT_OK)
        return mj_fail(status, "%s: %s", path, moejit_last_error());
    MJ_TRY(mj_quantization_read(folder, c->config, &c->quantization));
    if (c->is_config_only)
        return MOEJIT_OK;
    MJ_TRY(mj_safetensors_read_folder(&c->tensors, folder));
    return mj_tensors_sort(&c->tensors);
}
