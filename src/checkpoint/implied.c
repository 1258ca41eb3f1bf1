#include "checkpoint/implied.h"

#include "checkpoint/pattern.h"
#include "checkpoint/quantization.h"
#include "util/numbers.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

static bool is_llama4(const moejit_checkpoint *c)
{
    return mj_is_listed(c->architecture, "llama4 llama4_text");
}

moejit_status mj_imply_blocks(moejit_checkpoint *c, const json_t *config)
{
    int64_t first = 0, step = 1, shared_experts = 0, shared_width = 0;
    MJ_TRY(mj_json_integer(config, "first_k_dense_replace", 0, &first));
    MJ_TRY(mj_json_integer(config, "decoder_sparse_step", 1, &step));
    MJ_TRY(mj_json_integer(config, "interleave_moe_layer_step", 1, &step));
    MJ_TRY(mj_json_integer(config, "n_shared_experts", 0, &shared_experts));
    MJ_TRY(mj_json_integer(config, "shared_expert_intermediate_size", 0, &shared_width));
    for (int64_t layer = first; layer < c->info.layers; layer++)
        c->implied.has_experts[layer] = (layer + 1) % step == 0;
    const json_t *dense = mj_json_get(config, "mlp_only_layers");
    for (size_t i = 0; i < json_array_size(dense); i++) {
        const double layer = json_number_value(json_array_get(dense, i));
        if (layer >= 0 && layer < MJ_MAX_LAYERS)
            c->implied.has_experts[(size_t)layer] = false;
    }
    c->implied.extras =
        (mj_block_extras){.shared = shared_experts || shared_width || is_llama4(c),
                          .shared_gate = shared_width > 0,
                          .correction = mj_is_listed(c->architecture, "deepseek_v3 kimi_k2")};
    c->implied.shared_name = shared_experts ? "shared_experts" : "shared_expert";
    c->implied.bias_type = c->info.interleaved ? c->info.activation_type : MOEJIT_TYPE_NONE;
    return MOEJIT_OK;
}

/* `projection` is not MOEJIT_GATE_UP. Expert 0 stands for all. */
static void name_module(const moejit_checkpoint *c, uint32_t layer, uint32_t projection,
                        char name[MJ_NAME_SIZE])
{
    static const char *const names[2][MOEJIT_SHARED] = {{"", "down_proj", "gate_proj", "up_proj"},
                                                        {"", "w2", "w1", "w3"}};
    const bool mixtral = mj_is_listed(c->architecture, "mixtral phimoe");
    snprintf(name, MJ_NAME_SIZE, "%smodel.layers.%u.%s.%s.%s",
             mj_json_get(c->config, "text_config") ? "language_model." : "", layer,
             mixtral        ? "block_sparse_moe"
             : is_llama4(c) ? "feed_forward"
                            : "mlp",
             projection >= MOEJIT_SHARED ? c->implied.shared_name : "experts.0",
             names[mixtral][projection % MOEJIT_SHARED]);
}

/* Makers name modules by a pattern after "re:", or by some steps of their path, with wildcards. */
static moejit_status note_match(const char *entry, const char *module, bool *named)
{
    char steps[MJ_NAME_SIZE], path[MJ_NAME_SIZE + 2];
    bool matches = false;
    snprintf(path, sizeof path, ".%s.", module);
    if (entry && !strncmp(entry, "re:", 3))
        MJ_TRY(mj_pattern_matches(entry + 3, module, &matches));
    else if (entry && snprintf(steps, sizeof steps, "*.%s.*", entry) < (int)sizeof steps)
        matches = !fnmatch(steps, path, 0);
    *named |= matches;
    return MOEJIT_OK;
}

static moejit_status note_matches(const json_t *list, const char *module, bool *named)
{
    for (size_t i = 0; i < json_array_size(list) && !*named; i++)
        MJ_TRY(note_match(json_string_value(json_array_get(list, i)), module, named));
    return MOEJIT_OK;
}

/* Only a whole name stands for the class. Patterns are for modules' names. */
static bool targets_all_linears(const json_t *targets)
{
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));
        if (target && !strcmp(target, "Linear"))
            return true;
    }
    return false;
}

/* Some configs list what is quantized. Without such a list, everything is. */
static moejit_status is_targeted(const json_t *options, const char *module, bool *targeted)
{
    const json_t *layers = mj_json_get(options, "quantized_layers"),
                 *groups = layers ? NULL : mj_json_get(options, "config_groups");
    const char *key;
    json_t *value;
    *targeted = !layers && !groups;
    json_object_foreach ((json_t *)layers, key, value)
        MJ_TRY(note_match(key, module, targeted));
    json_object_foreach ((json_t *)groups, key, value) {
        const json_t *targets = mj_json_get(value, "targets");
        *targeted |= !targets || targets_all_linears(targets);
        MJ_TRY(note_matches(targets, module, targeted));
    }
    return MOEJIT_OK;
}

static moejit_status is_quantized(const moejit_checkpoint *c, const char *module, bool *quantized)
{
    static const char *const lists[] = {"ignore", "ignored_layers", "exclude_modules",
                                        "modules_to_not_convert", "skip_modules"};
    const json_t *nested = mj_json_get(c->quantization, "quantization"),
                 *options = nested ? nested : c->quantization;
    const char *rule;
    json_t *value;
    bool skipped = !options;
    for (size_t i = 0; i < MJ_COUNT(lists); i++)
        MJ_TRY(note_matches(mj_json_get(options, lists[i]), module, &skipped));
    json_object_foreach ((json_t *)mj_json_get(options, "dynamic"), rule, value)
        if (!skipped && !strncmp(rule, "-:", 2))
            MJ_TRY(mj_pattern_matches(rule + 2, module, &skipped));
    *quantized = false;
    return skipped ? MOEJIT_OK : is_targeted(options, module, quantized);
}

/* With the weights at hand, these come from their tensors. */
static moejit_status read_hqq_options(const json_t *config, mj_scheme *scheme)
{
    const json_t *options = mj_json_get(mj_json_get(config, "quant_config"), "weight_quant_params");
    int64_t bits = 0, group = 0;
    MJ_TRY(mj_json_integer(options, "nbits", 1, &bits));
    MJ_TRY(mj_json_integer(options, "group_size", 1, &group));
    scheme->bits = (uint32_t)bits;
    scheme->group = (uint32_t)group;
    return bits ? MOEJIT_OK
                : mj_fail(MOEJIT_ERR_UNSUPPORTED,
                          "the config has no quant_config.weight_quant_params.nbits, so only the "
                          "weights can say what HQQ made of them");
}

static uint32_t usual_scale_type(const moejit_checkpoint *c, const mj_scheme *s)
{
    if (s->origin == MOEJIT_ORIGIN_FP8)
        return MOEJIT_TYPE_F32;
    return s->origin == MOEJIT_ORIGIN_COMPRESSED_TENSORS ? c->info.activation_type
                                                         : MOEJIT_TYPE_F16;
}

/* Spells the format that the origin's importer would find. */
static void spell_format(const moejit_checkpoint *c, const mj_scheme *s, uint32_t k, char *name,
                         size_t size)
{
    const bool fp8 = s->origin == MOEJIT_ORIGIN_FP8, hqq = s->origin == MOEJIT_ORIGIN_HQQ,
               grouped = s->group && s->group < k;
    const uint32_t scale = fp8 && s->group == 32
                               ? MOEJIT_TYPE_E8M0
                               : (uint32_t)mj_or(c->implied.scale_type, usual_scale_type(c, s));
    if (s->origin == MOEJIT_ORIGIN_MXFP4 || s->origin == MOEJIT_ORIGIN_NVFP4_MODELOPT ||
        s->origin == MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS) {
        mj_append(name, size, "%s", s->origin == MOEJIT_ORIGIN_MXFP4 ? "mxfp4" : "nvfp4");
        return;
    }
    if (fp8)
        mj_append(name, size, "e4m3");
    else
        mj_append(name, size, "int%u", s->bits);
    if (grouped)
        mj_append(name, size, "-g%u%s", s->group, s->act_order ? "-actorder" : "");
    mj_append(name, size, "-%s",
              grouped || hqq || scale == MOEJIT_TYPE_E8M0 ? moejit_type_name(scale) : "row");
    if (hqq || (!fp8 && !s->symmetric))
        mj_append(name, size, "-%s", hqq ? "fzp" : "zp");
}

static moejit_status imply_format(const moejit_checkpoint *c, uint32_t layer, uint32_t projection,
                                  moejit_matrix *matrix)
{
    char module[MJ_NAME_SIZE], name[MOEJIT_FORMAT_NAME_SIZE] = "";
    bool quantized;
    mj_scheme scheme;
    name_module(c, layer, projection, module);
    MJ_TRY(is_quantized(c, module, &quantized));
    if (!quantized)
        return moejit_format_parse(moejit_type_name(c->info.activation_type), &matrix->format);
    MJ_TRY(mj_quantization_scheme(c->method, c->quantization, module, &scheme));
    if (scheme.origin == MOEJIT_ORIGIN_HQQ)
        MJ_TRY(read_hqq_options(c->quantization, &scheme));
    spell_format(c, &scheme, matrix->k, name, sizeof name);
    return moejit_format_parse(name, &matrix->format);
}

moejit_status mj_imply_projection(const moejit_checkpoint *c, const moejit_part_of_layer *part,
                                  uint32_t projection, moejit_matrix *matrix)
{
    const uint32_t own = projection % MOEJIT_SHARED, first = projection - own;
    const uint64_t whole = first ? c->block.shared_width : c->info.intermediate;
    moejit_range width = {0, (uint32_t)mj_min(whole, INT32_MAX)};
    *matrix = (moejit_matrix){.layout = MOEJIT_LAYOUT_PACKED_V1, c->info.hidden, width.count};
    MJ_TRY(imply_format(c, part->layer, first + MOEJIT_DOWN, matrix));
    if (part->rank || part->ranks > 1)
        MJ_TRY(moejit_shard(matrix, part->rank, part->ranks, &width));
    if (width.count < matrix->k && matrix->format.flags & MOEJIT_FORMAT_ACT_ORDER)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "weights in act-order can't be sliced among ranks");
    matrix->k = width.count;
    if (own == MOEJIT_DOWN)
        return MOEJIT_OK;

    matrix->n = width.count * (own == MOEJIT_GATE_UP ? 2 : 1);
    matrix->k = c->info.hidden;
    moejit_matrix gate = *matrix;
    MJ_TRY(imply_format(c, part->layer, first + MOEJIT_GATE, &gate));
    MJ_TRY(imply_format(c, part->layer, first + (own == MOEJIT_GATE ? own : MOEJIT_UP), matrix));
    if (own == MOEJIT_GATE_UP && memcmp(&gate, matrix, sizeof gate) != 0)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "gate and up differ in format");
    return MOEJIT_OK;
}
