/* Checking a layer's arguments. */
#include "desc/layer.h"

const moejit_linear_args *mj_given_linear(const moejit_layer_args *a, int mlp, int linear)
{
    if (mlp == MJ_ROUTER)
        return &a->router_linear;
    if (mlp == MJ_LATENT)
        return linear == MJ_DOWN ? &a->latent.out : &a->latent.in;
    const moejit_mlp_args *m = mlp == MJ_ROUTED ? &a->routed : &a->shared;
    return linear == MJ_GATE ? &m->gate : linear == MJ_UP ? &m->up : &m->down;
}

const moejit_second_args *mj_given_second(const moejit_layer_args *a, int linear)
{
    return linear == MJ_GATE ? &a->mixed.gate : linear == MJ_UP ? &a->mixed.up : &a->mixed.down;
}

mj_places mj_places_of(const mj_layer_shape *s, const moejit_layer_args *a, int linear,
                       bool is_second)
{
    const uint32_t seconds = mj_second_of(s, linear)->experts;
    return (mj_places){mj_given_second(a, linear)->places, is_second ? -1 : 0,
                       is_second ? seconds : s->desc.experts - seconds};
}

moejit_gemm_args mj_linear_args(const moejit_layer_args *a, int mlp, int linear)
{
    const moejit_linear_args *l = mj_given_linear(a, mlp, linear);
    return (moejit_gemm_args){.struct_size = sizeof(moejit_gemm_args),
                              .tokens = a->tokens,
                              .weights = l->weights,
                              .weight_stride = l->weight_stride,
                              .expert_stride = l->expert_stride,
                              .weight_scales = l->weight_scales,
                              .bias = l->bias,
                              .bias_stride = l->bias_stride,
                              .counts = a->counts,
                              .stream = a->stream};
}

static moejit_status check_linear(const mj_layer_shape *s, const moejit_layer_args *a, int mlp,
                                  int linear)
{
    const moejit_linear_args *l = mj_given_linear(a, mlp, linear);
    const bool exists = mj_has_linear(s, mlp, linear);
    MJ_TRY(mj_check_optional(l->weights, exists, "weights", 1));
    if (mlp == MJ_ROUTED) {
        const moejit_second_args *second = mj_given_second(a, linear);
        const bool is_mixed = mj_is_mixed(s, mlp, linear);
        MJ_TRY(mj_check_optional(second->weights, is_mixed, "weights of its second format", 16));
        MJ_TRY(mj_check_optional(second->places, is_mixed, "places", 4));
    }
    return mj_check_optional(l->input_scale,
                             exists && linear != MJ_GATE &&
                                 mj_linear_of(s, mlp, linear)->input_recipe == MOEJIT_RECIPE_TENSOR,
                             "input_scale", 4);
}

static moejit_status bind_routing(const mj_layer_shape *s, moejit_layer_args *a)
{
    const moejit_layer_desc *d = &s->desc;
    const uint32_t id_bytes = mj_type_bytes(d->id_type),
                   logit_bytes = mj_type_bytes(d->router.logits_type);
    const bool has_ids = !d->router.scoring && !d->capacity, has_logits = !mj_makes_logits(s);
    MJ_TRY(mj_check_optional(a->ids, has_ids, "ids", id_bytes));
    MJ_TRY(mj_check_optional(a->weights, has_ids, "weights", 4));
    MJ_TRY(mj_check_optional(a->logits, has_logits && d->router.scoring, "logits", logit_bytes));
    MJ_TRY(mj_check_optional(a->correction, d->router.correction, "correction", 4));
    MJ_TRY(mj_check_optional(a->shared_logits, has_logits && d->shared_gate, "shared_logits",
                             logit_bytes));
    MJ_TRY(mj_check_optional(a->expert_map, d->global_experts, "expert_map", 4));
    MJ_TRY(mj_check_optional(a->counts, d->capacity, "counts", 4));
    MJ_TRY(mj_resolve_stride(a->ids_stride, (uint64_t)d->top_k * id_bytes, id_bytes, "ids_stride",
                             &a->ids_stride));
    MJ_TRY(mj_resolve_stride(a->logits_stride, (uint64_t)s->route.experts * logit_bytes,
                             logit_bytes, "logits_stride", &a->logits_stride));
    return mj_resolve_stride(a->shared_logits_stride, logit_bytes, logit_bytes,
                             "shared_logits_stride", &a->shared_logits_stride);
}

moejit_status mj_layer_args_init(const mj_layer_shape *s, moejit_layer_args *a,
                                 const moejit_layer_args *args)
{
    const moejit_layer_desc *d = &s->desc;
    const uint64_t row_bytes = (uint64_t)s->hidden * mj_type_bytes(d->type);
    MJ_TRY(mj_read_struct(a, sizeof *a, args, "moejit_layer_args"));
    if (d->max_tokens && a->tokens > d->max_tokens)
        return mj_fail(MOEJIT_ERR_INVALID, "tokens is %u, over the plan's max_tokens of %u",
                       a->tokens, d->max_tokens);
    if (!a->tokens)
        return MOEJIT_OK;
    MJ_TRY(mj_check_pointer(a->input, "input", d->alignment));
    MJ_TRY(mj_check_pointer(a->output, "output", d->alignment));
    MJ_TRY(mj_resolve_stride(a->input_stride, row_bytes, d->alignment, "input_stride",
                             &a->input_stride));
    MJ_TRY(mj_resolve_stride(a->output_stride, row_bytes, d->alignment, "output_stride",
                             &a->output_stride));
    for (int mlp = 0; mlp < MJ_MLPS_AND_LATENT; mlp++)
        for (int linear = mlp == MJ_LATENT ? MJ_UP : MJ_GATE; linear < MJ_LINEARS; linear++)
            MJ_TRY(mj_blame(check_linear(s, a, mlp, linear), mlp, linear));
    MJ_TRY(mj_blame(check_linear(s, a, MJ_ROUTER, MJ_UP), MJ_ROUTER, MJ_UP));
    MJ_TRY(mj_check_optional(a->latent.norm_weight, mj_has_norm(s), "latent.norm_weight", 4));
    return bind_routing(s, a);
}

mj_ids mj_layer_ids(const mj_layer_shape *s, const moejit_layer_args *a, const int32_t *chosen)
{
    const moejit_layer_desc *d = &s->desc;
    return (mj_ids){.data = d->router.scoring ? (const char *)chosen : a->ids,
                    .stride = d->router.scoring ? 4ul * d->top_k : a->ids_stride,
                    .map = a->expert_map,
                    .count = (uint32_t)mj_or(d->global_experts, d->experts),
                    .wide = d->id_type == MOEJIT_TYPE_I64};
}
