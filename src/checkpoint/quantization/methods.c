/* The table of quantization methods, and those whose configs have next to nothing to say. */
#include "checkpoint/quantization/scheme.h"

static moejit_status note_excluded(const mj_query *query, bool *skipped)
{
    return mj_note_excluded(query, query->config, skipped);
}

static moejit_status check_mxfp4(mj_quantization *q)
{
    return mj_refuse_unknown_keys(q->config, "mxfp4",
                                  "quant_method modules_to_not_convert dequantize");
}

static moejit_status mxfp4_scheme(const mj_query *query, mj_scheme *scheme)
{
    (void)query;
    scheme->origin = MOEJIT_ORIGIN_MXFP4;
    return MOEJIT_OK;
}

static moejit_status check_hqq(mj_quantization *q)
{
    return mj_refuse_unknown_keys(q->config, "hqq", "quant_method quant_config skip_modules");
}

static moejit_status hqq_scheme(const mj_query *query, mj_scheme *scheme)
{
    *scheme = (mj_scheme){.origin = MOEJIT_ORIGIN_HQQ, .scale_type = MOEJIT_TYPE_F16};
    if (query->codes_type)
        return MOEJIT_OK;
    const json_t *options =
        mj_json_get(mj_json_get(query->config, "quant_config"), "weight_quant_params");
    const bool is_ternary = json_real_value(mj_json_get(options, "nbits")) == 1.58;
    scheme->bits = is_ternary ? 2 : 0;
    MJ_TRY(mj_read_bits_and_group(options, is_ternary ? "" : "nbits", "group_size", scheme));
    return scheme->bits ? MOEJIT_OK
                        : mj_fail(MOEJIT_ERR_UNSUPPORTED,
                                  "it has no quant_config.weight_quant_params.nbits, so only the "
                                  "weights can say what HQQ made of them");
}

static const mj_method mxfp4_method = {"mxfp4", check_mxfp4, mxfp4_scheme, note_excluded},
                       hqq_method = {"hqq", check_hqq, hqq_scheme, note_excluded};

static const mj_method *const methods[] = {
    &mj_auto_round_method, &mj_awq_method,      &mj_compressed_tensors_method,
    &mj_fbgemm_method,     &mj_fp8_method,      &mj_gptq_method,
    &hqq_method,           &mj_modelopt_method, &mxfp4_method,
};

moejit_status mj_find_method(const char *name, const mj_method **method)
{
    char known[256] = "";
    for (size_t i = 0; i < MJ_COUNT(methods); i++) {
        *method = methods[i];
        if (name && mj_is_listed(name, methods[i]->names))
            return MOEJIT_OK;
        mj_append(known, sizeof known, " %s", methods[i]->names);
    }
    if (!name)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the quantization config has no \"quant_method\"; known:%s", known);
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "the quantization method \"%s\" is not supported; known:%s", name, known);
}

moejit_status mj_quantization_scheme(const mj_query *query, mj_scheme *scheme)
{
    *scheme = (mj_scheme){.symmetric = true};
    moejit_status status = query->quantization->reader->scheme(query, scheme);
    if (status == MOEJIT_OK && scheme->bits > 8)
        status = mj_fail(MOEJIT_ERR_UNSUPPORTED,
                         "%u-bit integers are not supported: only 1 to 8 bits", scheme->bits);
    return status == MOEJIT_OK ? status
                               : mj_fail(status, "the quantization config of %s: %s", query->module,
                                         moejit_last_error());
}
