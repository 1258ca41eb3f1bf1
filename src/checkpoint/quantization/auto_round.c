/* AutoRound's own config. Its tensors are in the layout of another tool, which "packing_format" and
 * "data_type" name, and "extra_config" overrides the options of single modules. */
#include "checkpoint/quantization/scheme.h"

#include <string.h>
#include <strings.h>

#define MODULE_KEYS                                                                                \
    "bits group_size sym data_type act_bits act_group_size act_sym act_data_type act_dynamic"

const char mj_auto_round_notes[] = MODULE_KEYS
    " autoround_version provider model_free amp batch_size dataset enable_minmax_tuning "
    "enable_norm_bias_tuning enable_quanted_input gradient_accumulate_steps train_bs iters lr "
    "minmax_lr low_gpu_mem_usage nsamples seqlen scale_dtype regex_config supported_types "
    "quant_block_list to_quant_block_names block_name_to_quantize static_attention_dtype "
    "static_attention_granularity static_kv_dtype static_kv_granularity "
    "attention_input_activations";

const char *mj_notes_if_auto_round(const json_t *config)
{
    const char *provider = json_string_value(mj_json_get(config, "provider"));
    return mj_json_get(config, "autoround_version") || (provider && !strcmp(provider, "auto-round"))
               ? mj_auto_round_notes
               : "";
}

/* "extra_config" may list every expert of a model, so its few patterns are set apart once. */
static moejit_status check(mj_quantization *q)
{
    const char *key;
    json_t *options;
    MJ_TRY(mj_refuse_unknown_keys(q->config, "auto-round", mj_auto_round_notes,
                                  "quant_method packing_format backend extra_config fmt "
                                  "activation_scheme modules_to_not_convert"));
    q->pattern_overrides = json_object();
    if (!q->pattern_overrides)
        return mj_no_memory();
    json_object_foreach ((json_t *)mj_json_get(q->config, "extra_config"), key, options)
        if ((mj_is_pattern(key) || strchr(key, '*')) && *key != '*' &&
            json_object_set(q->pattern_overrides, key, options))
            return mj_no_memory();
    return MOEJIT_OK;
}

static bool leaves_unquantized(const json_t *options)
{
    return json_number_value(mj_json_get(options, "bits")) >= 16;
}

/* An override that leaves a module unquantized is passed over where its tensors show otherwise. */
static bool applies(const mj_query *query, const json_t *options)
{
    return options && !(query->codes_type && leaves_unquantized(options));
}

/* A key is a module's name, some steps of that name, or a pattern that is searched for in it. */
static moejit_status find_overrides(const mj_query *query, const json_t **overrides)
{
    const json_t *extra = mj_json_get(query->config, "extra_config");
    const char *key;
    json_t *options;
    for (const char *steps = query->module; steps; steps = strchr(steps, '.')) {
        steps += *steps == '.';
        *overrides = mj_find_by_path(extra, steps);
        if (applies(query, *overrides))
            return MOEJIT_OK;
    }
    *overrides = NULL;
    json_object_foreach (query->quantization->pattern_overrides, key, options) {
        bool matches = false;
        if (applies(query, options) && !mj_json_is_blank(options))
            MJ_TRY(mj_pattern_search(query->quantization->patterns, key, query->module, &matches));
        if (matches) {
            *overrides = options;
            break;
        }
    }
    return MOEJIT_OK;
}

static moejit_status read_options(const json_t *options, mj_scheme *scheme, const char **data_type,
                                  int64_t *activation_bits)
{
    const bool is_block = json_is_array(mj_json_get(options, "group_size"));
    if (is_block)
        MJ_TRY(mj_read_block(options, "group_size", scheme));
    else if (mj_json_get(options, "group_size"))
        scheme->block_rows = 0;
    MJ_TRY(mj_read_bits_and_group(options, "bits", is_block ? "" : "group_size", scheme));
    MJ_TRY(mj_json_boolean(options, "sym", &scheme->symmetric));
    MJ_TRY(mj_json_integer(options, "act_bits", 1, activation_bits));
    return mj_json_string(options, "data_type", data_type);
}

static moejit_status choose_integer_origin(const json_t *config, int64_t activation_bits,
                                           mj_scheme *scheme)
{
    /* Early releases wrote the packing as "backend", which is now the name of a kernel. */
    const char *backend = json_string_value(mj_json_get(config, "backend")), *packing;
    const bool is_early = !mj_json_get(config, "packing_format") && backend && strchr(backend, ':');
    MJ_TRY(mj_read_choice(config, is_early ? "backend" : "packing_format",
                          "auto_round auto_round:gptqmodel auto_round:auto_gptq auto_round:gptq "
                          "auto_round:auto_awq auto_round:awq",
                          &packing));
    /* With quantized activations, AutoRound stores zero points one too low in any packing. */
    const bool is_v2 =
        mj_is_listed(packing, "auto_round auto_round:gptqmodel") && activation_bits > 8;
    scheme->origin = strcasestr(packing, "awq") ? MOEJIT_ORIGIN_AWQ
                     : is_v2                    ? MOEJIT_ORIGIN_GPTQ_V2
                                                : MOEJIT_ORIGIN_GPTQ_V1;
    scheme->symmetric = scheme->symmetric && scheme->origin != MOEJIT_ORIGIN_AWQ;
    scheme->scale_type = MOEJIT_TYPE_F16;
    return MOEJIT_OK;
}

static moejit_status choose_float_origin(const char *data_type, mj_scheme *scheme)
{
    const bool is_mx = mj_is_listed(data_type, "mx_fp mx_fp4 mx_fp8 mx_fp_rceil") &&
                       scheme->group == 32 && !scheme->block_rows,
               is_nv = mj_is_listed(data_type, "nv_fp nv_fp4") && scheme->group == 16;
    if (scheme->bits == 8 && (is_mx || mj_is_listed(data_type, "fp fp8 fp8_sym")))
        *scheme = (mj_scheme){.origin = MOEJIT_ORIGIN_FP8,
                              .group = scheme->group,
                              .block_rows = scheme->block_rows,
                              .is_block_unstated = !scheme->group};
    else if (scheme->bits == 4 && (is_mx || is_nv))
        *scheme = (mj_scheme){.origin = is_mx ? MOEJIT_ORIGIN_MXFP4
                                              : MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS};
    else
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the \"data_type\" \"%s\", of %u bits in groups of %u, is not supported",
                       data_type, scheme->bits, scheme->group);
    return MOEJIT_OK;
}

static moejit_status scheme_of(const mj_query *query, mj_scheme *scheme)
{
    const json_t *overrides;
    const char *data_type = "int";
    int64_t activation_bits = 16;
    *scheme = (mj_scheme){.bits = 4, .group = 128, .symmetric = true};
    MJ_TRY(find_overrides(query, &overrides));
    if (overrides)
        MJ_TRY(mj_refuse_unknown_keys(overrides, "\"extra_config\"", MODULE_KEYS,
                                      "scale_dtype in_blocks fixed_by_user"));
    MJ_TRY(read_options(query->config, scheme, &data_type, &activation_bits));
    MJ_TRY(read_options(overrides, scheme, &data_type, &activation_bits));
    return mj_is_listed(data_type, "int int_sym int_asym")
               ? choose_integer_origin(query->config, activation_bits, scheme)
               : choose_float_origin(data_type, scheme);
}

/* The blocks that were quantized are a list, or one string with commas. */
static moejit_status is_in_blocks(const mj_query *query, bool *inside)
{
    const json_t *blocks = mj_json_get(query->config, "block_name_to_quantize");
    const char *rest = json_string_value(blocks);
    char block[MJ_NAME_SIZE];
    *inside = mj_json_is_blank(blocks);
    if (!rest)
        return mj_note_named(query->quantization->patterns, blocks, query->module, inside);
    while (!*inside && (rest = mj_next_item(rest, ", ", block, sizeof block)))
        *inside = mj_has_steps(query->module, block);
    return MOEJIT_OK;
}

static moejit_status note_skipped(const mj_query *query, bool *skipped)
{
    const json_t *overrides;
    bool inside;
    MJ_TRY(find_overrides(query, &overrides));
    MJ_TRY(is_in_blocks(query, &inside));
    *skipped |= mj_json_get(overrides, "bits") ? leaves_unquantized(overrides)
                                               : !inside || leaves_unquantized(query->config);
    return mj_note_excluded(query, query->config, skipped);
}

const mj_method mj_auto_round_method = {"auto-round", check, scheme_of, note_skipped};
