/* The method "fp8", which DeepSeek, Transformers, vLLM, GPTQModel and AutoRound write, and its kin.
 * A model's routed experts may be in a 4-bit format while its other linears are in FP8. */
#include "checkpoint/quantization/scheme.h"

#include <strings.h>

static const char keys[] =
    "quant_method activation_scheme fmt scale_fmt weight_block_size expert_dtype dequantize "
    "modules_to_convert modules_to_not_convert ignored_layers kv_cache_scheme";
static const char gptqmodel_keys[] =
    "weight_scale_semantics weight_scale_method bits group_size format checkpoint_format dynamic";
static const char modelopt_keys[] = "quant_algo moe_quant_algo quantized_layers group_size "
                                    "config_groups ignore producer kv_cache_quant_algo";

/* GPTQModel uses DeepSeek's name "weight_scale_inv" for scales that divide where DeepSeek's
 * multiply. Its other keys are accepted only along with one that shows this. */
static bool is_from_gptqmodel(const json_t *config)
{
    return mj_json_get(config, "weight_scale_semantics") ||
           mj_json_get(config, "weight_scale_method");
}

/* ModelOpt keeps the config of an FP8 model, and adds which of its modules it has quantized anew.
 */
static bool is_requantized(const json_t *config)
{
    return mj_json_get(config, "quantized_layers") || mj_json_get(config, "moe_quant_algo");
}

static moejit_status check(mj_quantization *q)
{
    const json_t *config = q->config;
    const bool gptqmodel = is_from_gptqmodel(config);
    const char *auto_round_notes = mj_notes_if_auto_round(config), *choice;
    MJ_TRY(mj_refuse_unknown_keys(config, "fp8", keys, gptqmodel ? gptqmodel_keys : "",
                                  gptqmodel ? mj_gptqmodel_notes : "",
                                  is_requantized(config) ? modelopt_keys : "", auto_round_notes,
                                  *auto_round_notes ? "extra_config" : ""));
    MJ_TRY(mj_read_choice(config, "fmt", "e4m3 float8_e4m3fn", &choice));
    MJ_TRY(mj_read_choice(config, "format", "fp8 e4m3 float8_e4m3fn", &choice));
    MJ_TRY(mj_read_choice(config, "scale_fmt", "float ue8m0", &choice));
    MJ_TRY(mj_read_choice(config, "weight_scale_semantics", "inverse", &choice));
    MJ_TRY(mj_read_choice(config, "weight_scale_method", "tensor row block", &choice));

    /* DeepSeek-V4 states its experts' type among the model's own settings. */
    MJ_TRY(mj_read_choice(mj_json_get(config, "expert_dtype") ? config : q->model, "expert_dtype",
                          "fp8 fp4", &choice));
    q->has_fp4_experts = !strcasecmp(choice, "fp4");
    return MOEJIT_OK;
}

static bool has_power_scales(const json_t *config)
{
    const char *format = json_string_value(mj_json_get(config, "scale_fmt"));
    return format && !strcasecmp(format, "ue8m0");
}

/* "ue8m0" means powers of two, which DeepSeek-V3.2 still stores as f32. DeepSeek-V4, and the
 * releases of Transformers that write "expert_dtype", store them as bytes. */
static uint32_t usual_scale_type(const mj_query *query)
{
    const bool as_bytes =
        has_power_scales(query->config) &&
        (query->quantization->has_fp4_experts || mj_json_get(query->config, "expert_dtype"));
    return as_bytes ? MOEJIT_TYPE_E8M0 : MOEJIT_TYPE_F32;
}

static moejit_status scheme_of(const mj_query *query, mj_scheme *scheme)
{
    const json_t *config = query->config, *layers = mj_json_get(config, "quantized_layers"),
                 *own = mj_find_by_path(layers, query->module), *overrides;
    /* Tools that convert FP4 experts to FP8 leave the config's claim behind. */
    const bool may_be_fp4 =
        mj_is_routed_expert(query->module) && query->codes_type != MOEJIT_TYPE_E4M3;
    if (own)
        return mj_modelopt_scheme(own, "quant_algo", scheme);
    if (may_be_fp4 && !layers && mj_json_get(config, "moe_quant_algo"))
        return mj_modelopt_scheme(config, "moe_quant_algo", scheme);
    if (may_be_fp4 && query->quantization->has_fp4_experts) {
        scheme->origin = MOEJIT_ORIGIN_MXFP4;
        scheme->scale_type = usual_scale_type(query);
        return MOEJIT_OK;
    }

    MJ_TRY(mj_find_dynamic_options(query, "", &overrides));
    scheme->origin = is_from_gptqmodel(config) ? MOEJIT_ORIGIN_FP8_DIVIDED : MOEJIT_ORIGIN_FP8;
    scheme->scale_type = usual_scale_type(query);
    scheme->group = strcasecmp(query->quantization->method, "mxfp8") ? 0 : 32;
    MJ_TRY(mj_read_block(config, "weight_block_size", scheme));
    scheme->is_block_unstated = !scheme->group;
    const bool is_mx =
        has_power_scales(config) || !strcasecmp(query->quantization->method, "mxfp8");
    if (is_mx && scheme->group == 32)
        scheme->scale_type = MOEJIT_TYPE_E8M0;
    return MOEJIT_OK;
}

/* What ModelOpt's "ignore" lists stays in FP8, so that list does not count. */
static moejit_status note_skipped(const mj_query *query, bool *skipped)
{
    static const char *const lists[] = {"modules_to_not_convert", "ignored_layers"};
    for (size_t i = 0; i < MJ_COUNT(lists); i++)
        MJ_TRY(mj_note_named(query->quantization->patterns, mj_json_get(query->config, lists[i]),
                             query->module, skipped));
    return mj_note_dynamically_skipped(query, skipped);
}

static moejit_status check_fbgemm(mj_quantization *q)
{
    return mj_refuse_unknown_keys(q->config, "fbgemm_fp8",
                                  "quant_method activation_scale_ub modules_to_not_convert");
}

static moejit_status fbgemm_scheme(const mj_query *query, mj_scheme *scheme)
{
    (void)query;
    scheme->origin = MOEJIT_ORIGIN_FP8;
    return MOEJIT_OK;
}

const mj_method mj_fp8_method = {"fp8 mxfp8", check, scheme_of, note_skipped},
                mj_fbgemm_method = {"fbgemm_fp8", check_fbgemm, fbgemm_scheme, note_skipped};
