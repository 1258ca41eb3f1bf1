/* compressed-tensors' config: groups of targets, each with its own scheme. */
#include "checkpoint/quantization/scheme.h"

#include <string.h>
#include <strings.h>

static const char formats[] =
    "pack-quantized int-quantized float-quantized naive-quantized nvfp4-pack-quantized "
    "mxfp4-pack-quantized mxfp8-quantized mixed-precision dense";

/* Refuses a "format" that is unknown, or that no kernel decodes. */
static moejit_status check_format(const json_t *object)
{
    const char *format = json_string_value(mj_json_get(object, "format"));
    if (format && mj_is_listed(format, "mxfp6-pack-quantized lut-b"))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the format \"%s\" is not supported: no kernel decodes %s", format,
                       strcasecmp(format, "lut-b") ? "6-bit floats" : "lookup tables");
    return mj_read_choice(object, "format", formats, &format);
}

static moejit_status check(mj_quantization *q)
{
    const json_t *config = q->config;
    const char *choice;
    MJ_TRY(mj_refuse_unknown_keys(
        config, "compressed-tensors",
        "quant_method format config_groups ignore kv_cache_scheme quantization_status "
        "global_compression_ratio sparsity_config version producer",
        mj_notes_if_auto_round(config)));
    MJ_TRY(check_format(config));
    MJ_TRY(mj_read_choice(mj_json_get(config, "sparsity_config"), "format", "dense", &choice));
    if (!json_object_size(mj_json_get(config, "config_groups")) &&
        !mj_json_get(config, "kv_cache_scheme"))
        return mj_fail(MOEJIT_ERR_CORRUPT, "the quantization config has no config_groups");
    return MOEJIT_OK;
}

/* As in compressed-tensors, a module's own name beats a pattern, which beats its class. */
typedef enum rank { NO_MATCH, BY_CLASS, BY_PATTERN, BY_NAME } rank;

static moejit_status rank_target(const mj_query *query, const char *target, rank *found)
{
    bool matches = false;
    if (!strncmp(target, "re:", 3)) {
        MJ_TRY(
            mj_pattern_match(query->quantization->patterns, target + 3, query->module, &matches));
        *found = matches ? BY_PATTERN : NO_MATCH;
    } else if (!strcmp(target, query->module)) {
        *found = BY_NAME;
    } else {
        *found = strcmp(target, "Linear") ? NO_MATCH : BY_CLASS;
    }
    return MOEJIT_OK;
}

/* `found` gets NULL if no group quantizes the module's weights. Among targets of one rank,
 * compressed-tensors takes the first in alphabetical order, and of equal ones the last. */
static moejit_status find_group(const mj_query *query, const json_t **found)
{
    const json_t *groups = mj_json_get(query->config, "config_groups");
    const char *name, *best_target = "";
    json_t *group;
    rank best = NO_MATCH;
    *found = NULL;
    json_object_foreach ((json_t *)groups, name, group) {
        const json_t *targets = mj_json_get(group, "targets");
        /* Where the tensors show that the module is quantized, a lone group must be its. */
        if (json_object_size(groups) == 1 && (query->codes_type || !targets)) {
            *found = group;
            return MOEJIT_OK;
        }
        for (size_t i = 0; i < json_array_size(targets); i++) {
            const char *target = json_string_value(json_array_get(targets, i));
            rank own;
            if (!target)
                return mj_fail(MOEJIT_ERR_CORRUPT, "\"targets\" must be a list of strings");
            MJ_TRY(rank_target(query, target, &own));
            if (own > best || (own && own == best && strcmp(target, best_target) <= 0)) {
                best = own;
                best_target = target;
                *found = group;
            }
        }
    }
    /* The names may have been written under another root, or be those of modules above it. */
    json_object_foreach ((json_t *)groups, name, group) {
        bool is_named = false;
        if (!*found)
            MJ_TRY(mj_note_named(query->quantization->patterns, mj_json_get(group, "targets"),
                                 query->module, &is_named));
        *found = is_named ? group : *found;
    }
    *found = mj_json_get(*found, "weights") ? *found : NULL;
    return MOEJIT_OK;
}

static moejit_status read_strategy(const json_t *weights, mj_scheme *scheme)
{
    const char *strategy, *order;
    int64_t group = -1;
    MJ_TRY(
        mj_read_choice(weights, "strategy", "tensor channel group tensor_group block", &strategy));
    MJ_TRY(mj_json_integer(weights, "group_size", -1, &group));
    if (strcasestr(strategy, "group") && group < 1)
        return mj_fail(MOEJIT_ERR_CORRUPT, "the strategy \"%s\" needs a group_size", strategy);
    scheme->group = group > 0 ? (uint32_t)group : 0;
    scheme->block_rows = !strcasecmp(strategy, "tensor") ? MOEJIT_ALL_ROWS : 0;
    MJ_TRY(mj_read_block(weights, "block_structure", scheme));
    scheme->is_block_unstated = !*strategy && !scheme->group;

    scheme->act_order = json_is_true(mj_json_get(weights, "actorder"));
    if (!scheme->act_order) {
        MJ_TRY(mj_read_choice(weights, "actorder", "group dynamic weight static", &order));
        scheme->act_order = !strcasecmp(order, "group") || !strcasecmp(order, "dynamic");
    }
    return MOEJIT_OK;
}

static moejit_status choose_float_origin(int64_t bits, mj_scheme *scheme)
{
    if (bits == 8 && scheme->symmetric) {
        scheme->origin = MOEJIT_ORIGIN_FP8;
    } else if (bits == 4 && scheme->symmetric && (scheme->group == 16 || scheme->group == 32)) {
        scheme->origin =
            scheme->group == 16 ? MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS : MOEJIT_ORIGIN_MXFP4;
        scheme->group = 0;
    } else {
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s %d-bit floats in groups of %u are not supported",
                       scheme->symmetric ? "symmetric" : "asymmetric", (int)bits, scheme->group);
    }
    return MOEJIT_OK;
}

static moejit_status scheme_of(const mj_query *query, mj_scheme *scheme)
{
    const json_t *group = NULL;
    const char *choice;
    int64_t bits = 8;
    MJ_TRY(find_group(query, &group));
    if (!group)
        return mj_fail(MOEJIT_ERR_CORRUPT, "no config group targets its weights");
    MJ_TRY(mj_refuse_unknown_keys(group, "a config group",
                                  "targets weights input_activations output_activations format"));
    MJ_TRY(check_format(group));

    const json_t *weights = mj_json_get(group, "weights");
    MJ_TRY(mj_refuse_unknown_keys(weights, "\"weights\"",
                                  "num_bits type symmetric strategy group_size block_structure "
                                  "actorder observer observer_kwargs scale_dtype zp_dtype"));
    MJ_TRY(mj_json_integer(weights, "num_bits", 1, &bits));
    MJ_TRY(mj_json_boolean(weights, "symmetric", &scheme->symmetric));
    MJ_TRY(read_strategy(weights, scheme));
    MJ_TRY(mj_read_choice(weights, "type", "int float", &choice));
    if (!strcasecmp(choice, "float"))
        return choose_float_origin(bits, scheme);
    if (scheme->block_rows)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "integer weights need the strategy \"group\" or "
                                               "\"channel\", not \"tensor\" or \"block\"");
    scheme->origin = MOEJIT_ORIGIN_COMPRESSED_TENSORS;
    scheme->bits = (uint32_t)bits;
    return MOEJIT_OK;
}

static moejit_status note_skipped(const mj_query *query, bool *skipped)
{
    const json_t *group;
    MJ_TRY(find_group(query, &group));
    *skipped |= !mj_json_get(group, "weights");
    return mj_note_excluded(query, query->config, skipped);
}

const mj_method mj_compressed_tensors_method = {"compressed-tensors", check, scheme_of,
                                                note_skipped};
