#include "checkpoint/quantization/roles.h"

#include "util/error.h"

/* Each role's names, space-separated, across the tools. The importer checks shape and type. */
static const struct role {
    size_t offset;
    const char *suffixes;
} roles[] = {
    {offsetof(moejit_source, codes), "weight weight_packed qweight W_q"},
    {offsetof(moejit_source, scales), "weight_scale weight_scale_inv scales scale"},
    {offsetof(moejit_source, zeros), "weight_zero_point qzeros zero"},
    {offsetof(moejit_source, group_index), "weight_g_idx g_idx"},
    {offsetof(moejit_source, global_scale), "weight_scale_2 weight_global_scale"},
};

/* Scales for quantizing activations or the KV cache, which leave the weights as they are. */
static const char activation_suffixes[] =
    "input_scale input_scale_ub input_zero_point input_global_scale activation_scale output_scale "
    "output_zero_point q_scale k_scale v_scale k_bias v_bias k_zero_point v_zero_point";

/* The caller accounts for these: the module's bias, and a router's correction. */
static const char callers_suffixes[] = "bias e_score_correction_bias expert_bias";

/* Settings that module.c reads by name, and HQQ's notes on how it quantized. */
static const char other_suffixes[] =
    "weight_shape shape nbits group_size axis view_as_float quant_scale quant_zero packing "
    "channel_wise optimize round_zero unpack_view_dtype compute_dtype offload_meta "
    "encoded_state_dict stores_quant_config";

static const struct role *find_role(const char *suffix)
{
    for (size_t i = 0; i < MJ_COUNT(roles); i++)
        if (mj_is_listed(suffix, roles[i].suffixes))
            return &roles[i];
    return NULL;
}

bool mj_is_known_suffix(const char *suffix)
{
    return find_role(suffix) || mj_is_listed(suffix, activation_suffixes) ||
           mj_is_listed(suffix, other_suffixes) || mj_is_listed(suffix, callers_suffixes);
}

moejit_status mj_assign_role(const mj_stored *stored, const char *suffix, moejit_source *source,
                             moejit_tensor **role)
{
    const struct role *found = find_role(suffix);
    *role = found ? (moejit_tensor *)((char *)source + found->offset) : NULL;
    if (!found)
        return mj_is_known_suffix(suffix)
                   ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_UNSUPPORTED,
                             "tensor %s is not supported, and can't be left out",
                             stored->tensor.name);
    if ((*role)->data)
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensors %s and %s can't both be there", (*role)->name,
                       stored->tensor.name);
    if (!stored->tensor.type)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tensor %s has %s, which is not supported",
                       stored->tensor.name, stored->unsupported);
    **role = stored->tensor;
    return MOEJIT_OK;
}
