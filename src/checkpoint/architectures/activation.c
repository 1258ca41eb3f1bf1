/* A layer's activation and its clamps. */
#include "checkpoint/architectures/settings.h"

#include "util/buffer.h"

#include <math.h>

/* Transformers' names, and Kimi-K3's. */
static const char *const function_names[] = {
    [MOEJIT_SILU] = "silu swish",
    [MOEJIT_GELU] = "gelu gelu_python",
    [MOEJIT_GELU_TANH] = "gelu_new gelu_pytorch_tanh gelu_python_tanh gelu_fast gelu_accurate",
    [MOEJIT_RELU] = "relu",
    [MOEJIT_RELU_SQUARED] = "relu2",
    [MOEJIT_SOFTCAPPED_SWIGLU] = "situ"};

static const char describe_it[] =
    "Describe the layer yourself: moejit_checkpoint_matrix() and moejit_checkpoint_load() give its "
    "weights, and a moejit_layer_desc says the rest (in Python, pass activation= to "
    "load_experts())";

static bool clamps(uint32_t function)
{
    return function == MOEJIT_CLAMPED_SWIGLU || function == MOEJIT_SILU_THEN_CLAMP;
}

static bool row_reads(const mj_architecture *row, const char *key)
{
    const char *lists[] = {row->limit.keys, row->shared_limit.keys, row->alpha.keys, row->beta.keys,
                           row->function_keys};
    for (size_t i = 0; i < MJ_COUNT(lists); i++)
        if (lists[i] && mj_is_listed(key, lists[i]))
            return true;
    return false;
}

/* Models clamp in three different ways, so a limit that the row does not expect can be neither
 * applied nor ignored. With no row, the same goes for any key that looks as if it bore on the
 * experts' function. */
static moejit_status refuse_unread_keys(const mj_model *model)
{
    const bool is_unknown = mj_has_trait(model, MJ_UNKNOWN);
    const char *key;
    json_t *value;
    json_object_foreach (model->settings, key, value) {
        const bool bears = mj_contains_any(key, "swiglu_limit swiglu_clamp") ||
                           (is_unknown && mj_contains_any(key, "glu_ clamp _situ mlp_gate mlp_up "
                                                               "_on_input before_ffn expert_act "
                                                               "moe_act ffn_act act_limit"));
        if (bears && !mj_is_neutral(value) && !row_reads(model->row, key))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                           "\"%s\" is set, but moejit does not know what the architecture \"%s\" "
                           "does with it. %s",
                           key, model->name, describe_it);
    }
    return MOEJIT_OK;
}

static moejit_status read_function(const mj_model *model, uint32_t *function)
{
    const mj_architecture *row = model->row;
    const char *name = NULL;
    MJ_TRY(mj_read_text(model, row->function_keys ? row->function_keys : "hidden_act", &name));
    *function = row->function;
    if (!name && mj_has_trait(model, MJ_UNKNOWN))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "moejit does not know the architecture \"%s\", and the checkpoint does not "
                       "name its activation. %s",
                       model->name, describe_it);
    if (!name || (clamps(row->function) && mj_is_listed(name, function_names[MOEJIT_SILU])))
        return MOEJIT_OK;
    for (*function = 0; *function < MJ_COUNT(function_names) && !clamps(row->function); ++*function)
        if (function_names[*function] && mj_is_listed(name, function_names[*function]) &&
            (*function != MOEJIT_SOFTCAPPED_SWIGLU || row->alpha.keys))
            return MOEJIT_OK;
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the activation \"%s\" is not supported for %s. %s",
                   name, model->name, describe_it);
}

/* Gives 0 for no limit. */
static moejit_status read_limit(const mj_model *model, mj_setting setting, uint32_t layer,
                                float *limit)
{
    char key[MJ_KEY_SIZE] = "";
    double value = 0;
    /* An empty list means no limit, and so does Infinity, which is read as one. */
    if (!mj_find_key(model, setting.keys, key) ||
        !mj_json_is_blank(json_object_get(model->settings, key)))
        MJ_TRY(mj_read_real(model, setting, layer, &value));
    if (value < 0)
        return mj_fail(MOEJIT_ERR_CORRUPT, "\"%s\" is %g; a limit can't be negative", key, value);
    *limit = value < 0x1p127 ? (float)value : 0;
    return MOEJIT_OK;
}

moejit_status mj_read_activation(const mj_model *model, uint32_t layer, moejit_activation *a,
                                 float *shared_limit)
{
    const mj_architecture *row = model->row;
    double alpha, beta;
    float shared;
    *a = (moejit_activation){0};
    *shared_limit = 0;
    MJ_TRY(refuse_unread_keys(model));
    MJ_TRY(read_function(model, &a->function));
    if (a->function < MOEJIT_CLAMPED_SWIGLU)
        return MOEJIT_OK;

    MJ_TRY(mj_read_real(model, row->alpha, layer, &alpha));
    MJ_TRY(mj_read_real(model, row->beta, layer, &beta));
    MJ_TRY(read_limit(model, row->limit, layer, &a->limit));
    MJ_TRY(read_limit(model, row->shared_limit, layer, &shared));
    a->alpha = (float)alpha;
    a->beta = (float)beta;
    if (shared != a->limit)
        *shared_limit = shared != 0 ? shared : INFINITY;
    if (clamps(a->function) && alpha == 0 && beta == 0 && a->limit == 0 && shared == 0)
        a->function = MOEJIT_SILU;
    return MOEJIT_OK;
}
