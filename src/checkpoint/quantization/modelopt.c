/* NVIDIA's ModelOpt, whose "quant_algo" names a format. Its "config_groups" only repeat that. */
#include "checkpoint/quantization/scheme.h"

static const char option_keys[] =
    "quant_algo quantized_layers group_size ignore exclude_modules kv_cache_scheme "
    "kv_cache_quant_algo kv_cache_quantized_layers kv_cache_schema_version "
    "kv_cache_deployment_supported";

/* hf_quant_config.json nests the options, and config.json does not. */
static const json_t *options_of(const json_t *config)
{
    const json_t *nested = mj_json_get(config, "quantization");
    return nested ? nested : config;
}

moejit_status mj_modelopt_scheme(const json_t *options, const char *key, mj_scheme *scheme)
{
    enum { F32 = MOEJIT_TYPE_F32 };
    /* Names that differ only in the type of the activations store the same weights. */
    static const struct {
        const char *names;
        int64_t group_size; /* that the format has, if it has groups */
        mj_scheme scheme;
    } algorithms[] = {
        {"FP8", 0, {MOEJIT_ORIGIN_FP8, .block_rows = MOEJIT_ALL_ROWS, .scale_type = F32}},
        {"FP8_PER_CHANNEL_PER_TOKEN", 0, {MOEJIT_ORIGIN_FP8, .scale_type = F32}},
        {"FP8_PB_WO", 128, {MOEJIT_ORIGIN_FP8, .group = 128, .block_rows = 128, .scale_type = F32}},
        {"MXFP8", 32, {MOEJIT_ORIGIN_FP8, .group = 32}},
        {"MXFP4 W4A16_MXFP4 W4A8_MXFP4_FP8", 32, {MOEJIT_ORIGIN_MXFP4}},
        {"NVFP4 W4A16_NVFP4 W4A8_NVFP4_FP8", 16, {MOEJIT_ORIGIN_NVFP4_MODELOPT}},
        {"W8A16", 0, {MOEJIT_ORIGIN_COMPRESSED_TENSORS, 8, .scale_type = F32, .symmetric = true}},
    };
    const char *name = "";
    MJ_TRY(mj_json_string(options, key, &name));
    for (size_t i = 0; i < MJ_COUNT(algorithms); i++) {
        if (!mj_is_listed(name, algorithms[i].names))
            continue;
        int64_t group = algorithms[i].group_size;
        if (group)
            MJ_TRY(mj_json_integer(options, "group_size", 1, &group));
        if (group != algorithms[i].group_size)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                           "%s in groups of %d is not supported, only in groups of %d", name,
                           (int)group, (int)algorithms[i].group_size);
        *scheme = algorithms[i].scheme;
        return MOEJIT_OK;
    }
    if (mj_is_listed(name, "MIXED_PRECISION"))
        return mj_fail(MOEJIT_ERR_CORRUPT, "\"quantized_layers\" does not list it");
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "ModelOpt's \"%s\": \"%s\" is not supported", key, name);
}

/* "pre_quant_scale" and "lora_rank" come only with algorithms that are refused by their
 * "quant_algo", which tells the user more. */
static moejit_status check(mj_quantization *q)
{
    const json_t *options = options_of(q->config);
    MJ_TRY(
        mj_refuse_unknown_keys(q->config, "modelopt", option_keys,
                               "quant_method quantization producer config_groups quant_library"));
    return options == q->config ? MOEJIT_OK
                                : mj_refuse_unknown_keys(options, "modelopt", option_keys,
                                                         "pre_quant_scale lora_rank");
}

static moejit_status scheme_of(const mj_query *query, mj_scheme *scheme)
{
    const json_t *options = options_of(query->config),
                 *own = mj_find_by_path(mj_json_get(options, "quantized_layers"), query->module);
    return mj_modelopt_scheme(own ? own : options, "quant_algo", scheme);
}

/* Mixed precision lists what is quantized. With no algorithm, only the KV cache is. */
static moejit_status note_skipped(const mj_query *query, bool *skipped)
{
    const json_t *options = options_of(query->config),
                 *layers = mj_json_get(options, "quantized_layers");
    if (json_object_size(layers)) {
        *skipped |= !mj_find_by_path(layers, query->module);
        return MOEJIT_OK;
    }
    *skipped |= !mj_json_get(options, "quant_algo");
    return mj_note_excluded(query, options, skipped);
}

const mj_method mj_modelopt_method = {"modelopt modelopt_fp4 modelopt_fp8 modelopt_mixed", check,
                                      scheme_of, note_skipped};
