/* How a layer's router chooses and weights its experts. */
#include "checkpoint/architectures/settings.h"

#include "util/buffer.h"

#include <string.h>

static const char *const scoring_names[] = {[MOEJIT_SCORING_SOFTMAX] = "softmax",
                                            [MOEJIT_SCORING_SIGMOID] = "sigmoid",
                                            [MOEJIT_SCORING_SQRT_SOFTPLUS] = "sqrtsoftplus"};

static uint32_t function_of(uint32_t scoring)
{
    return scoring == MJ_SOFTMAX_OF_CHOSEN ? MOEJIT_SCORING_SOFTMAX : scoring;
}

static moejit_status read_gguf_scoring(const mj_model *model, uint32_t *scoring)
{
    static const uint32_t scorings[] = {0, MOEJIT_SCORING_SOFTMAX, MOEJIT_SCORING_SIGMOID,
                                        MJ_SOFTMAX_OF_CHOSEN, MOEJIT_SCORING_SQRT_SOFTPLUS};
    uint32_t number;
    MJ_TRY(mj_read_count(model, (mj_setting){model->row->scoring_key}, 0, &number));
    if (number >= MJ_COUNT(scorings))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its %s, %u, is not known", model->row->scoring_key,
                       number);
    *scoring = number ? scorings[number] : *scoring;
    return *scoring ? MOEJIT_OK
                    : mj_fail(MOEJIT_ERR_UNSUPPORTED, "the file lacks %s.%s", model->name,
                              model->row->scoring_key);
}

/* Transformers ignores a config's scoring in most architectures, while other engines obey it. Where
 * that makes a difference, the checkpoint is ambiguous. */
static moejit_status read_folder_scoring(const mj_model *model, uint32_t *scoring)
{
    const char *own_key = model->row->scoring_key, *usual = scoring_names[function_of(*scoring)];
    const char *keys =
        own_key ? own_key : "scoring_func score_function score_func moe_router_activation_func";
    const char *name = usual;
    MJ_TRY(mj_read_text(model, keys, &name));
    if (mj_is_listed(name, usual))
        return MOEJIT_OK;
    for (*scoring = 1; own_key && *scoring < MJ_COUNT(scoring_names); ++*scoring)
        if (mj_is_listed(name, scoring_names[*scoring]))
            return MOEJIT_OK;
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "its config names the scoring \"%s\", but this architecture's is %s", name,
                   usual);
}

static moejit_status read_groups(const mj_model *model, uint32_t layer, moejit_router *router)
{
    /* llama.cpp reads the groups of every architecture. */
    const mj_architecture *row = model->row;
    const mj_setting groups = row->gguf ? (mj_setting){"expert_group_count"} : row->groups;
    const mj_setting top = row->gguf ? (mj_setting){"expert_group_used_count"} : row->top_groups;
    MJ_TRY(mj_read_count(model, groups, layer, &router->groups));
    MJ_TRY(mj_read_count(model, top, layer, &router->top_groups));
    if (router->groups <= 1 || router->top_groups == router->groups)
        router->groups = router->top_groups = 0;
    return MOEJIT_OK;
}

static moejit_status check_groups(const mj_model *model, const moejit_router *router)
{
    if (router->groups && (!router->top_groups || router->top_groups > router->groups ||
                           model->info.experts % router->groups))
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "the settings have the router keep %u of %u equal groups of the %u experts",
                       router->top_groups, router->groups, model->info.experts);
    return MOEJIT_OK;
}

static moejit_status read_routing(const mj_model *model, uint32_t layer, bool has_correction,
                                  mj_routing *routing)
{
    const mj_architecture *row = model->row;
    moejit_router *router = &routing->router;
    uint32_t scoring = row->scoring;
    bool normalize, corrects;
    double factor;
    if (row->gap)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s", row->gap);
    MJ_TRY(row->gguf ? read_gguf_scoring(model, &scoring) : read_folder_scoring(model, &scoring));
    MJ_TRY(mj_read_flag(model, row->normalize, &normalize));
    MJ_TRY(mj_read_flag(model, row->correction, &corrects));
    MJ_TRY(mj_read_real(model, row->factor, layer, &factor));
    *router = (moejit_router){.scoring = function_of(scoring),
                              .normalize = normalize || scoring == MJ_SOFTMAX_OF_CHOSEN,
                              .factor = factor == 1 ? 0 : (float)factor};
    router->correction = corrects || (has_correction && mj_has_trait(model, MJ_MAY_CORRECT));
    if (router->correction &&
        (mj_has_trait(model, MJ_CORRECTS_LOGITS) || scoring == MJ_SOFTMAX_OF_CHOSEN))
        router->flags = MOEJIT_ROUTER_CORRECT_LOGITS;
    MJ_TRY(read_groups(model, layer, router));
    if (row->quirk)
        MJ_TRY(row->quirk(model, layer, routing));
    if (router->groups && !router->correction && scoring == MJ_SOFTMAX_OF_CHOSEN)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "it rates groups of experts by their logits");
    return check_groups(model, router);
}

moejit_status mj_read_routing(const mj_model *model, uint32_t layer, bool has_correction,
                              mj_routing *routing)
{
    *routing = (mj_routing){0};
    const moejit_status status = read_routing(model, layer, has_correction, routing);
    if (status == MOEJIT_OK)
        return status;
    *routing = (mj_routing){0};
    if (status != MOEJIT_ERR_UNSUPPORTED)
        return status;
    return mj_fail(status, "moejit runs only the experts of this %s block: %s", model->name,
                   moejit_last_error());
}
