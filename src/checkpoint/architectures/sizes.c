/* A model's sizes, and which of its layers have experts. */
#include "checkpoint/architectures/settings.h"

#include "util/buffer.h"
#include "util/numbers.h"

#include <moejit/sort.h>

#include <stdio.h>
#include <string.h>

/* Transformers takes most of these spellings as aliases, and the earlier one wins. */
static const char experts_keys[] = "num_local_experts num_experts n_routed_experts moe_num_experts";
static const char top_k_keys[] =
    "num_experts_per_tok experts_per_token num_experts_per_token moe_k "
    "moe_topk moe_top_k top_k_experts expert_used_count";

/* A size that is listed by layer is the largest in its list, since dense layers list 0. */
static moejit_status read_size(const mj_model *model, const char *keys, uint32_t fallback,
                               uint32_t most, uint32_t *size)
{
    char key[MJ_KEY_SIZE] = "";
    *size = 0;
    for (const char *rest = keys; !*size && (rest = mj_next_item(rest, " ", key, sizeof key));) {
        const size_t listed = json_array_size(json_object_get(model->settings, key));
        const size_t count = mj_has_trait(model, MJ_VISION_EXPERTS) ? 1 : mj_or(listed, 1);
        for (uint32_t i = 0; i < count; i++) {
            uint32_t own;
            MJ_TRY(mj_read_count(model, (mj_setting){key}, i, &own));
            *size = (uint32_t)mj_max(*size, own);
        }
    }
    if (*size > most)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "\"%s\" is %u, over the limit of %u", key, *size,
                       most);
    if (!*size && !mj_find_key(model, keys, key))
        *size = fallback;
    if (!*size)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "a Mixture-of-Experts model needs a value above 0 for %s%s",
                       strchr(keys, ' ') ? "one of: " : "", keys);
    return MOEJIT_OK;
}

static moejit_status read_latent(mj_model *model)
{
    MJ_TRY(mj_read_count(model, model->row->latent, 0, &model->info.latent));
    if (model->info.latent > MJ_MAX_WIDTH)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "\"%s\" is %u, over the limit of %d",
                       model->row->latent.keys, model->info.latent, MJ_MAX_WIDTH);
    return MOEJIT_OK;
}

/* Nemotron-H gives each layer one kind of mixer, and lists the kinds in place of a count. */
static size_t count_mixers(const mj_model *model)
{
    return mj_or(json_array_size(json_object_get(model->settings, "layers_block_type")),
                 json_string_length(json_object_get(model->settings, "hybrid_override_pattern")));
}

moejit_status mj_read_folder_sizes(mj_model *model)
{
    const mj_architecture *row = model->row;
    moejit_checkpoint_info *info = &model->info;
    const uint32_t layers =
        (uint32_t)mj_or(mj_min(count_mixers(model), MJ_MAX_LAYERS), row->sizes.layers);
    MJ_TRY(read_size(model, experts_keys, row->sizes.experts, MOEJIT_MAX_EXPERTS, &info->experts));
    MJ_TRY(read_size(model, top_k_keys, row->sizes.top_k, info->experts, &info->top_k));
    MJ_TRY(read_size(model, "num_hidden_layers num_layers n_layers", layers, MJ_MAX_LAYERS,
                     &info->layers));
    MJ_TRY(read_size(model, "d_model hidden_size", row->sizes.hidden, MJ_MAX_WIDTH, &info->hidden));
    MJ_TRY(read_size(model, row->width_keys ? row->width_keys : "moe_intermediate_size",
                     row->sizes.width, MJ_MAX_WIDTH, &info->intermediate));
    return read_latent(model);
}

moejit_status mj_read_gguf_sizes(mj_model *model)
{
    moejit_checkpoint_info *info = &model->info;
    MJ_TRY(read_size(model, "expert_count", 0, MOEJIT_MAX_EXPERTS, &info->experts));
    MJ_TRY(read_size(model, "expert_used_count", 0, info->experts, &info->top_k));
    MJ_TRY(read_size(model, "block_count", 0, MJ_MAX_LAYERS, &info->layers));
    MJ_TRY(read_size(model, "embedding_length", 0, MJ_MAX_WIDTH, &info->hidden));
    return read_latent(model);
}

moejit_status mj_read_top_k(const mj_model *model, uint32_t layer, uint32_t *top_k)
{
    MJ_TRY(mj_read_count(model, (mj_setting){top_k_keys}, layer, top_k));
    *top_k = (uint32_t)mj_or(*top_k, model->info.top_k);
    return MOEJIT_OK;
}

static bool is_left_out(mj_setting setting)
{
    return !setting.keys && setting.fallback == 0;
}

moejit_status mj_read_shared_width(const mj_model *model, uint32_t layer, uint32_t *width)
{
    const mj_architecture *row = model->row;
    uint32_t count = !is_left_out(row->shared_width), each = model->info.intermediate;
    if (!is_left_out(row->shared_experts))
        MJ_TRY(mj_read_count(model, row->shared_experts, layer, &count));
    if (!is_left_out(row->shared_width))
        MJ_TRY(mj_read_count(model, row->shared_width, layer, &each));
    /* An unknown architecture may state either of the two, and its tensors must then agree. */
    if (mj_has_trait(model, MJ_UNKNOWN))
        *width =
            each ? each : (uint32_t)mj_min((uint64_t)count * model->info.intermediate, INT32_MAX);
    else
        *width = (uint32_t)mj_min((uint64_t)count * each, INT32_MAX);
    return MOEJIT_OK;
}

static bool lists_layer(const json_t *list, uint32_t layer)
{
    char number[16], item[16];
    snprintf(number, sizeof number, "%u", layer);
    for (const char *rest = json_string_value(list);
         rest && (rest = mj_next_item(rest, ", ", item, sizeof item));)
        if (!strcmp(item, number))
            return true;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_number_value(json_array_get(list, i)) == layer)
            return true;
    return false;
}

static bool entry_is(const json_t *list, size_t index, const char *text)
{
    const char *entry = json_string_value(json_array_get(list, index));
    return entry && !strcmp(entry, text);
}

/* Returns false where the config has no list of the layers with experts. */
static bool read_listed_sparsity(const json_t *settings, uint32_t layer, bool *is_sparse)
{
    const json_t *kinds = mj_json_get(settings, "mlp_layer_types"),
                 *mixers = mj_json_get(settings, "layers_block_type"),
                 *pattern = mj_json_get(settings, "hybrid_override_pattern"),
                 *numbers = mj_json_get(settings, "moe_layers"),
                 *flags = mj_json_get(settings, "moe_layer_freq");
    bool has_moe_mixers = false;
    for (size_t i = 0; i < json_array_size(mixers); i++)
        has_moe_mixers |= entry_is(mixers, i, "moe");
    numbers = numbers ? numbers : mj_json_get(settings, "moe_layers_enum");
    if (kinds)
        *is_sparse = layer < json_array_size(kinds) && !entry_is(kinds, layer, "dense");
    else if (has_moe_mixers)
        *is_sparse = entry_is(mixers, layer, "moe");
    else if (pattern)
        *is_sparse =
            layer < json_string_length(pattern) && json_string_value(pattern)[layer] == 'E';
    else if (numbers)
        *is_sparse = lists_layer(numbers, layer);
    else if (json_is_array(flags))
        *is_sparse = !mj_is_neutral(json_array_get(flags, layer));
    else
        return false;
    return true;
}

moejit_status mj_read_sparsity(const mj_model *model, uint32_t layer, bool *is_sparse)
{
    if (read_listed_sparsity(model->settings, layer, is_sparse))
        return MOEJIT_OK;
    const json_t *dense = mj_json_get(model->settings, "mlp_only_layers");
    const mj_setting first_setting = {
        "first_k_dense_replace num_dense_layers dense_mlp_idx moe_layer_start_index",
        dense ? 0 : model->row->dense_layers};
    const mj_setting step_setting = {
        "decoder_sparse_step interleave_moe_layer_step moe_layer_interval"};
    uint32_t first, step, period, offset;
    double last;
    MJ_TRY(mj_read_count(model, first_setting, 0, &first));
    MJ_TRY(mj_read_real(model, (mj_setting){"moe_layer_end_index"}, 0, &last));
    MJ_TRY(mj_read_count(model, step_setting, 0, &step));
    MJ_TRY(mj_read_count(model, (mj_setting){"moe_layer_freq expert_layer_period"}, 0, &period));
    MJ_TRY(mj_read_count(model, (mj_setting){"expert_layer_offset"}, 0, &offset));
    *is_sparse = layer >= first && (last <= 0 || layer <= last) && !lists_layer(dense, layer) &&
                 (layer + 1) % mj_or(step, 1) == 0 && layer % mj_or(period, 1) == offset;
    return MOEJIT_OK;
}
