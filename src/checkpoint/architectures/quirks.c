#include "checkpoint/architectures/quirks.h"

#include "checkpoint/architectures/settings.h"

#include <string.h>

/* Its scores can be negative once corrected, and then an expert that is masked with 0 wins. */
moejit_status mj_axk2_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    (void)model, (void)layer;
    return routing->router.groups
               ? mj_fail(MOEJIT_ERR_UNSUPPORTED,
                         "its router may choose experts outside the groups that it keeps")
               : MOEJIT_OK;
}

static moejit_status average_with_shared(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    uint32_t width;
    MJ_TRY(mj_read_shared_width(model, layer, &width));
    routing->halves_shared = width;
    if (width)
        routing->router.factor = (routing->router.factor != 0 ? routing->router.factor : 1) / 2;
    return MOEJIT_OK;
}

moejit_status mj_cohere2_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    const char *strategy = "average";
    MJ_TRY(mj_read_text(model, "shared_expert_combination_strategy", &strategy));
    if (!strcmp(strategy, "average"))
        return average_with_shared(model, layer, routing);
    return !strcmp(strategy, "sum")
               ? MOEJIT_OK
               : mj_fail(MOEJIT_ERR_UNSUPPORTED,
                         "its shared_expert_combination_strategy, \"%s\", is not known", strategy);
}

moejit_status mj_gguf_cohere2_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    return average_with_shared(model, layer, routing);
}

/* DBRX divides the weights by their p-norm, and its setting is p. */
moejit_status mj_dbrx_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    double p;
    MJ_TRY(mj_read_real(model, (mj_setting){"moe_normalize_expert_weights", 1}, layer, &p));
    routing->router.normalize = p == 1;
    return p == 0 || p == 1
               ? MOEJIT_OK
               : mj_fail(MOEJIT_ERR_UNSUPPORTED, "its router divides by the weights' %g-norm", p);
}

moejit_status mj_deepseek_v2_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    const char *method = "greedy";
    (void)layer;
    MJ_TRY(mj_read_text(model, "topk_method", &method));
    if (!strcmp(method, "greedy"))
        routing->router.groups = routing->router.top_groups = 0;
    else if (strcmp(method, "group_limited_greedy") != 0)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its topk_method, \"%s\", is not known", method);
    if (routing->router.groups)
        routing->router.flags |= MOEJIT_ROUTER_GROUPS_BY_BEST;
    return MOEJIT_OK;
}

moejit_status mj_deepseek_v4_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    const mj_setting setting = {"num_hash_layers hash_layer_count", model->row->gguf ? 0 : 3};
    const char *kind =
        json_string_value(json_array_get(mj_json_get(model->settings, "mlp_layer_types"), layer));
    uint32_t hash_layers;
    (void)routing;
    MJ_TRY(mj_read_count(model, setting, 0, &hash_layers));
    if (kind ? !strcmp(kind, "hash_moe") : layer < hash_layers)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "layer %u chooses its experts by token id", layer);
    return MOEJIT_OK;
}

/* Files from before expert_gating_func existed are DeepSeek-V2's, which uses softmax. llama.cpp
 * makes an exception for early files of GLM-4.7-Flash, which it knows by their sizes. */
moejit_status mj_gguf_deepseek2_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    uint32_t stated, vocabulary, draft_layers;
    (void)layer;
    MJ_TRY(mj_read_count(model, (mj_setting){"expert_gating_func"}, 0, &stated));
    MJ_TRY(mj_read_count(model, (mj_setting){"vocab_size"}, 0, &vocabulary));
    MJ_TRY(mj_read_count(model, (mj_setting){"nextn_predict_layers"}, 0, &draft_layers));
    const uint32_t layers = model->info.layers - draft_layers;
    if (!stated && (layers == 47 || layers == 48) && vocabulary == 154880)
        routing->router.scoring = MOEJIT_SCORING_SIGMOID;
    else if (!stated && routing->router.correction)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the file has no expert_gating_func, which means softmax, but it has "
                       "exp_probs_b, which only its sigmoid models have");
    return MOEJIT_OK;
}

moejit_status mj_laguna_quirk(const mj_model *model, uint32_t layer, mj_routing *routing)
{
    static const char *const keys[] = {"moe_router_logit_softcapping",
                                       "moe_apply_router_weight_on_input"};
    (void)layer, (void)routing;
    for (size_t i = 0; i < MJ_COUNT(keys); i++)
        if (!mj_is_neutral(json_object_get(model->settings, keys[i])))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its config sets %s", keys[i]);
    return MOEJIT_OK;
}
