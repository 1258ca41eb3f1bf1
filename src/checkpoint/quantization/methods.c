#include "checkpoint/quantization/scheme.h"

#include "checkpoint/quantization/pattern.h"
#include "util/buffer.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static moejit_status read_bits_and_group(const json_t *config, const char *bits_key,
                                         const char *group_key, mj_scheme *scheme)
{
    int64_t bits = scheme->bits, group = scheme->group;
    MJ_TRY(mj_json_integer(config, bits_key, 1, &bits));
    MJ_TRY(mj_json_integer(config, group_key, -1, &group));
    scheme->bits = (uint32_t)bits;
    scheme->group = group > 0 ? (uint32_t)group : 0;
    return MOEJIT_OK;
}

static moejit_status read_gptq_options(const json_t *options, mj_scheme *scheme)
{
    MJ_TRY(read_bits_and_group(options, "bits", "group_size", scheme));
    MJ_TRY(mj_json_boolean(options, "sym", &scheme->symmetric));
    return mj_json_boolean(options, "desc_act", &scheme->act_order);
}

/* The first pattern that matches overrides the options. "-:" marks modules left unquantized. */
static moejit_status apply_gptq_overrides(const json_t *dynamic, const char *module,
                                          mj_scheme *scheme)
{
    const char *pattern;
    json_t *options;
    json_object_foreach ((json_t *)dynamic, pattern, options) {
        bool matches = false;
        if (strncmp(pattern, "-:", 2) != 0)
            MJ_TRY(mj_pattern_matches(pattern + (strncmp(pattern, "+:", 2) ? 0 : 2), module,
                                      &matches));
        if (matches) {
            MJ_TRY(mj_refuse_unknown_keys(options, "a \"dynamic\" rule",
                                          "bits group_size sym desc_act mse damp_percent"));
            return read_gptq_options(options, scheme);
        }
    }
    return MOEJIT_OK;
}

static moejit_status gptq_scheme(const json_t *config, const char *module, mj_scheme *scheme)
{
    const char *format, *words;
    bool static_groups = false;
    MJ_TRY(mj_read_choice(config,
                          mj_json_get(config, "checkpoint_format") ? "checkpoint_format" : "format",
                          "gptq gptq_v2", &format));
    MJ_TRY(mj_read_choice(config, "pack_dtype", "int32 torch.int32", &words));
    MJ_TRY(mj_json_boolean(config, "static_groups", &static_groups));
    scheme->origin = strcasecmp(format, "gptq_v2") ? MOEJIT_ORIGIN_GPTQ_V1 : MOEJIT_ORIGIN_GPTQ_V2;
    scheme->group = 128;
    MJ_TRY(read_gptq_options(config, scheme));
    MJ_TRY(apply_gptq_overrides(mj_json_get(config, "dynamic"), module, scheme));
    scheme->act_order = scheme->act_order && !static_groups;
    return MOEJIT_OK;
}

static moejit_status awq_scheme(const json_t *config, const char *module, mj_scheme *scheme)
{
    const char *version;
    bool zero_point = true;
    (void)module;
    *scheme = (mj_scheme){.origin = MOEJIT_ORIGIN_AWQ, .bits = 4, .group = 128};
    MJ_TRY(mj_read_choice(config, "version", "gemm", &version));
    MJ_TRY(mj_read_choice(config, "format", "gemm", &version));
    MJ_TRY(mj_read_choice(config, "checkpoint_format", "gemm", &version));
    MJ_TRY(mj_json_boolean(config, "zero_point", &zero_point));
    if (!zero_point)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "AWQ with \"zero_point\": false is not supported");
    MJ_TRY(read_bits_and_group(config, "w_bit", "q_group_size", scheme));
    return read_bits_and_group(config, "bits", "group_size", scheme);
}

static moejit_status fp8_scheme(const json_t *config, const char *module, mj_scheme *scheme)
{
    const char *choice;
    (void)module;
    *scheme = (mj_scheme){.origin = MOEJIT_ORIGIN_FP8, .block_rows = MOEJIT_ALL_ROWS};
    MJ_TRY(mj_read_choice(config, "fmt", "e4m3", &choice));
    MJ_TRY(mj_read_choice(config, "scale_fmt", "float ue8m0", &choice));
    return mj_read_block(config, "weight_block_size", scheme);
}

static moejit_status modelopt_scheme(const json_t *config, const char *module, mj_scheme *scheme)
{
    static const struct {
        const char *name;
        mj_scheme scheme;
    } algorithms[] = {
        {"FP8", {.origin = MOEJIT_ORIGIN_FP8, .block_rows = MOEJIT_ALL_ROWS}},
        {"FP8_PER_CHANNEL_PER_TOKEN", {.origin = MOEJIT_ORIGIN_FP8}},
        {"FP8_PB_WO", {.origin = MOEJIT_ORIGIN_FP8, .group = 128, .block_rows = 128}},
        {"MXFP8", {.origin = MOEJIT_ORIGIN_FP8, .group = 32}},
        {"NVFP4", {.origin = MOEJIT_ORIGIN_NVFP4_MODELOPT}},
        {"W4A16_NVFP4", {.origin = MOEJIT_ORIGIN_NVFP4_MODELOPT}},
    };
    const json_t *options =
        mj_json_get(config, "quantization") ? mj_json_get(config, "quantization") : config;
    const json_t *layers = mj_json_get(options, "quantized_layers"), *own = NULL;
    /* Mixed precision lists each module, or one above it. */
    char above[512];
    snprintf(above, sizeof above, "%s.", module);
    for (char *dot; !own && (dot = strrchr(above, '.'));) {
        *dot = '\0';
        own = mj_json_get(layers, above);
    }
    const char *name = "";
    MJ_TRY(mj_json_string(own ? own : options, "quant_algo", &name));
    for (size_t i = 0; i < MJ_COUNT(algorithms); i++) {
        if (!strcasecmp(name, algorithms[i].name)) {
            *scheme = algorithms[i].scheme;
            return MOEJIT_OK;
        }
    }
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "ModelOpt's \"quant_algo\": \"%s\" is not supported",
                   name);
}

/* Each method's keys include those that only steered the quantizer, or concern other tensors. */
static const struct method {
    const char *name;
    moejit_status (*scheme)(const json_t *config, const char *module, mj_scheme *scheme);
    uint32_t origin; /* for a method with nothing to read */
    const char *keys;
} methods[] = {
    {"compressed-tensors", mj_config_groups_scheme, 0,
     "quant_method format config_groups ignore kv_cache_scheme quantization_status "
     "global_compression_ratio sparsity_config version producer"},
    {"gptq", gptq_scheme, 0,
     "quant_method method bits group_size desc_act sym static_groups checkpoint_format format "
     "pack_dtype pack_impl dynamic "
     "damp_percent damp_auto_increment true_sequential act_group_aware mse lm_head meta "
     "model_name_or_path model_file_base_name "
     "use_exllama disable_exllama exllama_config use_cuda_fp16 backend dataset tokenizer "
     "batch_size pad_token_id model_seqlen "
     "max_input_length block_name_to_quantize cache_block_outputs "
     "module_name_preceding_first_block modules_in_block_to_quantize "
     "modules_to_not_convert"},
    {"awq", awq_scheme, 0,
     "quant_method method bits w_bit group_size q_group_size zero_point version format "
     "checkpoint_format backend "
     "modules_to_not_convert exllama_config do_fuse fuse_max_seq_len modules_to_fuse meta "
     "pack_dtype sym"},
    {"fp8", fp8_scheme, 0,
     "quant_method activation_scheme fmt scale_fmt weight_block_size modules_to_not_convert "
     "ignored_layers kv_cache_scheme dequantize"},
    {"modelopt", modelopt_scheme, 0,
     "quant_method quant_algo quantization quantized_layers producer config_groups ignore "
     "exclude_modules group_size "
     "kv_cache_scheme kv_cache_quant_algo quant_library"},
    {"mxfp4", NULL, MOEJIT_ORIGIN_MXFP4, "quant_method modules_to_not_convert dequantize"},
    {"hqq", NULL, MOEJIT_ORIGIN_HQQ, "quant_method quant_config skip_modules"},
};

static moejit_status find_method(const char *name, const struct method **method)
{
    char known[128] = "";
    for (*method = methods; *method < methods + MJ_COUNT(methods); ++*method) {
        if (name && !strcasecmp(name, (*method)->name))
            return MOEJIT_OK;
        mj_append(known, sizeof known, " %s", (*method)->name);
    }
    if (!name)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the quantization config has no \"quant_method\"; known:%s", known);
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "the quantization method \"%s\" is not supported; known:%s", name, known);
}

moejit_status mj_quantization_check(const char *method, const json_t *config)
{
    const struct method *found;
    MJ_TRY(find_method(method, &found));
    MJ_TRY(mj_refuse_unknown_keys(config, found->name, found->keys));
    return found->scheme == mj_config_groups_scheme ? mj_config_groups_check(config) : MOEJIT_OK;
}

moejit_status mj_quantization_scheme(const char *method, const json_t *config, const char *module,
                                     mj_scheme *scheme)
{
    const struct method *found;
    MJ_TRY(find_method(method, &found));
    *scheme = (mj_scheme){.origin = found->origin, .symmetric = true};
    const moejit_status status = found->scheme ? found->scheme(config, module, scheme) : MOEJIT_OK;
    return status == MOEJIT_OK
               ? status
               : mj_fail(status, "the quantization config of %s: %s", module, moejit_last_error());
}
