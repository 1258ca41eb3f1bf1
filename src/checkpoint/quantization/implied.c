/* The format that a config implies for a module whose tensors are not at hand. */
#include "checkpoint/quantization/quantization.h"

#include "checkpoint/quantization/pattern.h"
#include "checkpoint/quantization/scheme.h"
#include "util/numbers.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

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

static moejit_status is_quantized(const mj_quantization *q, const char *module, bool *quantized)
{
    static const char *const lists[] = {"ignore", "ignored_layers", "exclude_modules",
                                        "modules_to_not_convert", "skip_modules"};
    const json_t *nested = mj_json_get(q->config, "quantization"),
                 *options = nested ? nested : q->config;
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

static uint32_t usual_scale_type(const mj_scheme *s, uint32_t model_type)
{
    if (s->origin == MOEJIT_ORIGIN_FP8)
        return MOEJIT_TYPE_F32;
    return s->origin == MOEJIT_ORIGIN_COMPRESSED_TENSORS ? model_type : MOEJIT_TYPE_F16;
}

/* Spells the format that the origin's importer would find. */
static void spell_format(const mj_scheme *s, uint32_t k, uint32_t scale_type, char *name,
                         size_t size)
{
    const bool fp8 = s->origin == MOEJIT_ORIGIN_FP8, hqq = s->origin == MOEJIT_ORIGIN_HQQ,
               grouped = s->group && s->group < k;
    const uint32_t scale = fp8 && s->group == 32 ? MOEJIT_TYPE_E8M0 : scale_type;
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

moejit_status mj_implied_format(const mj_quantization *q, const char *module, uint32_t k,
                                uint32_t model_type, uint32_t scale_type, moejit_format *format)
{
    char name[MOEJIT_FORMAT_NAME_SIZE] = "";
    bool quantized;
    mj_scheme scheme;
    MJ_TRY(is_quantized(q, module, &quantized));
    if (!quantized)
        return moejit_format_parse(moejit_type_name(model_type), format);
    MJ_TRY(mj_quantization_scheme(q->method, q->config, module, &scheme));
    if (scheme.origin == MOEJIT_ORIGIN_HQQ)
        MJ_TRY(read_hqq_options(q->config, &scheme));
    scale_type = (uint32_t)mj_or(scale_type, usual_scale_type(&scheme, model_type));
    spell_format(&scheme, k, scale_type, name, sizeof name);
    return moejit_format_parse(name, format);
}
