/* What each architecture does around its experts: the router, the activation, the shared expert. */
#include "checkpoint/checkpoint.h"

#include "util/numbers.h"

#include <string.h>

/* Named as config.json and GGUF name them. A file's own settings then apply. */
static const struct architecture {
    const char *names;
    moejit_router router;
    uint32_t weights_input;
    moejit_activation activation;
} architectures[] = {
    {"mixtral llama qwen3moe", {MOEJIT_SCORING_SOFTMAX, .normalize = 1}},
    {"qwen2_moe qwen2moe qwen3_moe olmoe", {MOEJIT_SCORING_SOFTMAX}},
    {"deepseek_v3 kimi_k2", {MOEJIT_SCORING_SIGMOID, .normalize = 1}},
    {"deepseek2", {MOEJIT_SCORING_NONE}}, /* which states its scoring */
    {"gpt_oss gpt-oss",
     {MOEJIT_SCORING_SOFTMAX, .normalize = 1},
     0,
     {MOEJIT_CLAMPED_SWIGLU, 1.702f, 1, 7}},
    {"llama4 llama4_text", {MOEJIT_SCORING_SIGMOID}, 1},
};

static moejit_status choose_activation(const mj_block_settings *s, moejit_activation *activation)
{
    static const char *const names[] = {[MOEJIT_SILU] = "silu swish",
                                        [MOEJIT_GELU] = "gelu",
                                        [MOEJIT_GELU_TANH] = "gelu_new gelu_pytorch_tanh",
                                        [MOEJIT_RELU] = "relu",
                                        [MOEJIT_RELU_SQUARED] = "relu2"};
    if (activation->function == MOEJIT_CLAMPED_SWIGLU) {
        activation->limit = s->limit > 0 ? (float)s->limit : activation->limit;
        return MOEJIT_OK;
    }
    if (s->limit > 0)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "swiglu_limit is %g, and only gpt-oss's way of clamping is known", s->limit);
    for (; s->activation && activation->function < MJ_COUNT(names); activation->function++)
        if (mj_is_listed(s->activation, names[activation->function]))
            return MOEJIT_OK;
    return s->activation ? mj_fail(MOEJIT_ERR_UNSUPPORTED, "the activation \"%s\" is not supported",
                                   s->activation)
                         : MOEJIT_OK;
}

static moejit_status choose_functions(const moejit_checkpoint *c, const mj_block_extras *extras,
                                      moejit_layer_desc *desc)
{
    const mj_block_settings *s = &c->block;
    const struct architecture *a = architectures;
    while (a < architectures + MJ_COUNT(architectures) && !mj_is_listed(c->architecture, a->names))
        a++;
    if (a == architectures + MJ_COUNT(architectures))
        return choose_activation(s, &desc->activation);

    moejit_router router = a->router;
    router.scoring =
        (uint32_t)mj_or(router.scoring, s->scoring == MOEJIT_SCORING_SIGMOID ? s->scoring : 0);
    router.normalize = s->has_normalize ? s->normalize : router.normalize;
    router.factor = (float)s->factor;
    if (router.scoring == MOEJIT_SCORING_SIGMOID) {
        router.correction = extras->correction;
        router.groups = (uint32_t)s->groups;
        router.top_groups = (uint32_t)s->top_groups;
    }
    desc->router = router.scoring ? router : desc->router;
    desc->weights_input = a->weights_input;
    desc->activation = a->activation;
    return choose_activation(s, &desc->activation);
}

static moejit_status describe_linear(const moejit_checkpoint *c, const moejit_part_of_layer *part,
                                     uint32_t projection, moejit_linear *linear)
{
    moejit_tensor bias = {.type = c->implied.bias_type};
    MJ_TRY(mj_describe_projection(c, part, projection, &linear->weights));
    if (!c->is_config_only)
        MJ_TRY(mj_find_bias(c, part->layer, projection, &bias));
    linear->bias_type =
        projection % MOEJIT_SHARED == MOEJIT_DOWN && part->rank > 0 ? MOEJIT_TYPE_NONE : bias.type;
    return MOEJIT_OK;
}

/* `first` is MOEJIT_SHARED, or 0. */
static moejit_status describe_mlp(const moejit_checkpoint *c, const moejit_part_of_layer *part,
                                  uint32_t first, moejit_mlp *mlp)
{
    const moejit_status together = describe_linear(c, part, first + MOEJIT_GATE_UP, &mlp->up);
    if (together == MOEJIT_ERR_UNSUPPORTED) {
        char reason[1024] = "";
        mj_append(reason, sizeof reason, "%s", moejit_last_error());
        mlp->gating = MOEJIT_GATING_SEPARATE;
        if (describe_linear(c, part, first + MOEJIT_GATE, &mlp->gate) ||
            describe_linear(c, part, first + MOEJIT_UP, &mlp->up))
            return mj_fail(together, "%s", reason);
    } else {
        MJ_TRY(together);
        mlp->gating =
            c->info.interleaved && !first ? MOEJIT_GATING_INTERLEAVED : MOEJIT_GATING_CONCATENATED;
        mlp->up.weights.interleaved = mlp->gating == MOEJIT_GATING_CONCATENATED;
    }
    return describe_linear(c, part, first + MOEJIT_DOWN, &mlp->down);
}

static moejit_status find_extras(const moejit_checkpoint *c, uint32_t layer,
                                 mj_block_extras *extras)
{
    moejit_router_tensors tensors = {0};
    MJ_TRY(mj_check_place(c, layer, 0));
    *extras = c->implied.extras;
    if (c->is_config_only)
        return MOEJIT_OK;
    MJ_TRY(mj_find_router(c, layer, &tensors));
    *extras = (mj_block_extras){mj_has_shared_expert(c, layer), tensors.shared_gate.data,
                                tensors.correction.data};
    return MOEJIT_OK;
}

moejit_status moejit_checkpoint_layer(const moejit_checkpoint *checkpoint,
                                      const moejit_part_of_layer *part, moejit_layer_desc *desc)
{
    mj_block_extras extras;
    MJ_REQUIRE(part);
    MJ_TRY(find_extras(checkpoint, part->layer, &extras));
    const moejit_checkpoint_info *info = &checkpoint->info;
    moejit_layer_desc all = {
        .experts = info->experts, .top_k = info->top_k, .type = info->activation_type};
    MJ_TRY(choose_functions(checkpoint, &extras, &all));
    MJ_TRY(describe_mlp(checkpoint, part, 0, &all.routed));
    if (extras.shared) {
        MJ_TRY(describe_mlp(checkpoint, part, MOEJIT_SHARED, &all.shared));
        all.shared_gate = extras.shared_gate;
    }
    return mj_write_struct(desc, &all, sizeof all, "moejit_layer_desc");
}
