/* GPTQ and AWQ, as AutoGPTQ, AutoAWQ, GPTQModel, AutoRound and Transformers write them. */
#include "checkpoint/quantization/scheme.h"

#include <string.h>
#include <strings.h>

const char mj_gptqmodel_notes[] = "method meta lm_head pack_dtype pack_impl activation";

/* Transformers' AwqConfig inherits from its GPTQConfig, so both methods have these. Most only
 * steered calibration or choose a kernel. */
static const char common_keys[] =
    "quant_method bits group_size desc_act sym static_groups checkpoint_format format dynamic "
    "damp_percent damp_auto_increment true_sequential act_group_aware mse model_name_or_path "
    "model_file_base_name use_exllama disable_exllama exllama_config use_cuda_fp16 backend dataset "
    "tokenizer batch_size pad_token_id model_seqlen max_input_length block_name_to_quantize "
    "cache_block_outputs module_name_preceding_first_block modules_in_block_to_quantize "
    "modules_to_not_convert";

static const char rule_keys[] =
    "bits group_size sym desc_act static_groups mse damp_percent act_group_aware fallback hessian "
    "gptaq foem smooth smoother calibration";

/* The first rule that matches counts. One that starts with "-:" leaves a module unquantized, so it
 * is passed over where the module's tensors show otherwise. */
static moejit_status find_rule(const mj_query *query, const char **rule, const json_t **options)
{
    const char *key;
    json_t *value;
    *rule = "";
    *options = NULL;
    json_object_foreach ((json_t *)mj_json_get(query->config, "dynamic"), key, value) {
        const bool skips = !strncmp(key, "-:", 2), has_sign = skips || !strncmp(key, "+:", 2);
        bool matches = false;
        if (!skips || !query->codes_type)
            MJ_TRY(mj_pattern_match(query->quantization->patterns, key + (has_sign ? 2 : 0),
                                    query->module, &matches));
        if (matches) {
            *rule = key;
            *options = value;
            break;
        }
    }
    return MOEJIT_OK;
}

moejit_status mj_find_dynamic_options(const mj_query *query, const char *known,
                                      const json_t **options)
{
    const char *rule;
    MJ_TRY(find_rule(query, &rule, options));
    return *options ? mj_refuse_unknown_keys(*options, "a \"dynamic\" rule", known) : MOEJIT_OK;
}

moejit_status mj_note_dynamically_skipped(const mj_query *query, bool *skipped)
{
    const char *rule;
    const json_t *options;
    MJ_TRY(find_rule(query, &rule, &options));
    *skipped |= !strncmp(rule, "-:", 2);
    return MOEJIT_OK;
}

static moejit_status note_skipped(const mj_query *query, bool *skipped)
{
    const json_t *chosen = mj_json_get(query->config, "modules_in_block_to_quantize");
    bool is_chosen = mj_json_is_blank(chosen);
    MJ_TRY(mj_note_named(query->quantization->patterns, chosen, query->module, &is_chosen));
    *skipped |= !is_chosen;
    MJ_TRY(mj_note_dynamically_skipped(query, skipped));
    return mj_note_excluded(query, query->config, skipped);
}

static moejit_status check_common(const json_t *config, const char *method, const char *own_keys)
{
    const char *choice;
    MJ_TRY(mj_refuse_unknown_keys(config, method, common_keys, own_keys, mj_gptqmodel_notes,
                                  mj_notes_if_auto_round(config)));
    MJ_TRY(mj_read_choice(config, "data_type", "int int_sym int_asym", &choice));
    return mj_read_choice(config, "pack_dtype", "int32 torch.int32", &choice);
}

static moejit_status check_gptq(mj_quantization *q)
{
    return check_common(q->config, "gptq", "");
}

static moejit_status read_gptq_options(const json_t *options, mj_scheme *scheme,
                                       bool *static_groups)
{
    MJ_TRY(mj_read_bits_and_group(options, "bits", "group_size", scheme));
    MJ_TRY(mj_json_boolean(options, "sym", &scheme->symmetric));
    MJ_TRY(mj_json_boolean(options, "static_groups", static_groups));
    return mj_json_boolean(options, "desc_act", &scheme->act_order);
}

static moejit_status choose_gptq_origin(const json_t *config, mj_scheme *scheme)
{
    const char *key = mj_json_get(config, "checkpoint_format") ? "checkpoint_format" : "format",
               *format;
    MJ_TRY(mj_read_choice(config, key, "gptq gptq_v2 gptq_p", &format));
    scheme->origin =
        mj_is_listed(format, "gptq_v2 gptq_p") ? MOEJIT_ORIGIN_GPTQ_V2 : MOEJIT_ORIGIN_GPTQ_V1;
    /* A width that is a power of two is a single plane, which is the layout of version 2. */
    if (!strcasecmp(format, "gptq_p") && scheme->bits & (scheme->bits - 1))
        scheme->origin = MOEJIT_ORIGIN_GPTQ_PLANES;
    /* GPTQModel has 5, 6 and 7 bits only in planes, and AutoRound has them only as a stream. */
    else if (scheme->bits >= 5 && scheme->bits <= 7 && mj_json_get(config, "pack_dtype") &&
             !*mj_notes_if_auto_round(config))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "GPTQModel writes %u bits only in the format \"gptq_p\", so it is unclear "
                       "whether these codes are in bit planes",
                       scheme->bits);
    return MOEJIT_OK;
}

static moejit_status gptq_scheme(const mj_query *query, mj_scheme *scheme)
{
    const json_t *config = query->config, *overrides;
    bool static_groups = false;
    scheme->group = 128;
    scheme->scale_type = MOEJIT_TYPE_F16;
    MJ_TRY(mj_find_dynamic_options(query, rule_keys, &overrides));
    MJ_TRY(read_gptq_options(config, scheme, &static_groups));
    MJ_TRY(read_gptq_options(overrides, scheme, &static_groups));
    scheme->act_order = scheme->act_order && !static_groups;

    return choose_gptq_origin(config, scheme);
}

static moejit_status check_awq(mj_quantization *q)
{
    return check_common(
        q->config, "awq",
        "w_bit q_group_size zero_point version do_fuse fuse_max_seq_len modules_to_fuse");
}

/* The tools store zero points even where "zero_point" is false, so those are always used. */
static moejit_status awq_scheme(const mj_query *query, mj_scheme *scheme)
{
    const json_t *config = query->config, *overrides;
    const char *layout;
    *scheme = (mj_scheme){
        .origin = MOEJIT_ORIGIN_AWQ, .bits = 4, .group = 128, .scale_type = MOEJIT_TYPE_F16};
    MJ_TRY(mj_read_choice(config, "version", "gemm", &layout));
    MJ_TRY(mj_read_choice(config, "format", "gemm", &layout));
    MJ_TRY(mj_read_choice(config, "checkpoint_format", "gemm", &layout));
    MJ_TRY(mj_find_dynamic_options(query, rule_keys, &overrides));
    MJ_TRY(mj_read_bits_and_group(config, "w_bit", "q_group_size", scheme));
    MJ_TRY(mj_read_bits_and_group(config, "bits", "group_size", scheme));
    return mj_read_bits_and_group(overrides, "bits", "group_size", scheme);
}

const mj_method mj_gptq_method = {"gptq", check_gptq, gptq_scheme, note_skipped},
                mj_awq_method = {"awq", check_awq, awq_scheme, note_skipped};
