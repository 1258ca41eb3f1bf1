/* compressed-tensors' config: groups of targets, each with its own scheme. */
#include "checkpoint/quantization/scheme.h"

#include "checkpoint/quantization/pattern.h"

#include <string.h>
#include <strings.h>

static const char formats[] =
    "pack-quantized int-quantized float-quantized naive-quantized nvfp4-pack-quantized "
    "mxfp4-pack-quantized mxfp8-quantized mixed-precision dense";

moejit_status mj_config_groups_check(const json_t *config)
{
    const char *choice;
    MJ_TRY(mj_read_choice(config, "format", formats, &choice));
    MJ_TRY(mj_read_choice(mj_json_get(config, "sparsity_config"), "format", "dense", &choice));
    if (!json_object_size(mj_json_get(config, "config_groups")))
        return mj_fail(MOEJIT_ERR_CORRUPT, "the quantization config has no config_groups");
    return MOEJIT_OK;
}

/* A name beats a pattern, which beats a class such as "Linear". */
static moejit_status rank_targets(const json_t *targets, const char *module, int *rank)
{
    *rank = 0;
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));
        bool matches = false;
        if (!target)
            return mj_fail(MOEJIT_ERR_CORRUPT, "\"targets\" must be a list of strings");
        if (!strncmp(target, "re:", 3))
            MJ_TRY(mj_pattern_matches(target + 3, module, &matches));
        const int own = !strcmp(target, module) ? 3 : matches ? 2 : !strcmp(target, "Linear");
        *rank = own > *rank ? own : *rank;
    }
    return MOEJIT_OK;
}

/* The module's tensors say that it is quantized, so a lone group must be its. */
static moejit_status find_group(const json_t *groups, const char *module, const json_t **found)
{
    const char *name;
    json_t *group;
    int best = 0;
    json_object_foreach ((json_t *)groups, name, group) {
        int rank = 1;
        if (json_object_size(groups) > 1)
            MJ_TRY(rank_targets(mj_json_get(group, "targets"), module, &rank));
        if (rank > best) {
            best = rank;
            *found = group;
        }
    }
    return best ? MOEJIT_OK : mj_fail(MOEJIT_ERR_CORRUPT, "no config group targets it");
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

moejit_status mj_config_groups_scheme(const json_t *config, const char *module, mj_scheme *scheme)
{
    const json_t *group = NULL;
    const char *choice;
    int64_t bits = 8;
    MJ_TRY(find_group(mj_json_get(config, "config_groups"), module, &group));
    MJ_TRY(mj_refuse_unknown_keys(group, "a config group",
                                  "targets weights input_activations output_activations format"));
    MJ_TRY(mj_read_choice(group, "format", formats, &choice));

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
