/* Tensors that hold one projection of all the experts. */
#include "checkpoint/checkpoint.h"

#include "checkpoint/quantization/roles.h"
#include "formats/types.h"

#include <stdio.h>
#include <string.h>

static moejit_status slice_codes(const mj_stored *stack, uint32_t experts, uint32_t expert,
                                 moejit_tensor *slice)
{
    *slice = stack->tensor;
    const bool is_flat = slice->rank == 2 && slice->shape[0] % experts == 0;
    if (!is_flat && (slice->rank < 3 || slice->shape[0] != experts))
        return mj_fail(
            MOEJIT_ERR_CORRUPT,
            "tensor %s has %u dimensions, the first of %zu; expected %u experts' matrices",
            slice->name, slice->rank, (size_t)slice->shape[0], experts);
    slice->data = (const char *)slice->data + stack->bytes / experts * expert;
    if (is_flat)
        slice->shape[0] /= experts;
    else
        memmove(slice->shape, slice->shape + 1, --slice->rank * sizeof *slice->shape);
    return MOEJIT_OK;
}

moejit_status mj_slice_stack(const moejit_checkpoint *checkpoint, const mj_stored *stack,
                             uint32_t expert, moejit_tensor *slice)
{
    return slice_codes(stack, checkpoint->model.info.experts, expert, slice);
}

moejit_status mj_refuse_other_suffixes(const moejit_checkpoint *checkpoint, const char *name,
                                       const char *separators, const char *suffixes,
                                       const char *reason)
{
    const mj_tensors *tensors = &checkpoint->tensors;
    const size_t length = strlen(name);
    for (const mj_stored *s = mj_tensors_from(tensors, name);
         s < mj_tensors_end(tensors) && !strncmp(s->tensor.name, name, length); s++) {
        const char *suffix = s->tensor.name + length;
        if (*suffix && strchr(separators, *suffix) && !mj_is_listed(suffix, suffixes))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tensor %s is not supported: %s", s->tensor.name,
                           reason);
    }
    return MOEJIT_OK;
}

/* A stack is a module, whose tensors are named as a linear's, or else a bare parameter. Tools name
 * a parameter's companions by appending to it, so "gate_up_proj_scale_inv" and
 * "gate_up_proj_weight_scale" are what a linear calls "weight_scale_inv" and "weight_scale". */
static const char *as_suffix_of_linear(const char *suffix, char *spelled, size_t size)
{
    if (!*suffix || !strcmp(suffix, "_blocks"))
        return "weight";
    snprintf(spelled, size, "weight%s", suffix);
    return *suffix == '_' && mj_is_known_suffix(spelled) ? spelled : suffix + 1;
}

/* Narrows scales or zero points to one expert's. A lone number is shared by all the experts. */
static moejit_status slice_companion(moejit_tensor *tensor, uint32_t experts, uint32_t expert)
{
    if (mj_element_count(tensor) == 1)
        return MOEJIT_OK;
    if (tensor->shape[0] != experts)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "tensor %s has a first dimension of %zu; expected one number, or a part for "
                       "each of %u experts",
                       tensor->name, (size_t)tensor->shape[0], experts);
    tensor->data = (const char *)tensor->data + mj_tensor_bytes(tensor) / experts * expert;
    memmove(tensor->shape, tensor->shape + 1, --tensor->rank * sizeof *tensor->shape);
    return MOEJIT_OK;
}

moejit_status mj_find_in_stack(const mj_tensors *tensors, const char *name, uint32_t experts,
                               uint32_t expert, moejit_source *source)
{
    const size_t length = strlen(name);
    const mj_stored *codes = NULL;
    for (const mj_stored *s = mj_tensors_from(tensors, name);
         s < mj_tensors_end(tensors) && !strncmp(s->tensor.name, name, length); s++) {
        const char *suffix = s->tensor.name + length;
        char spelled[MJ_NAME_SIZE];
        moejit_tensor *role;
        if (*suffix && !strchr("._", *suffix))
            continue;
        suffix = as_suffix_of_linear(suffix, spelled, sizeof spelled);
        MJ_TRY(mj_assign_role(s, suffix, source, &role));
        if (role == &source->codes)
            codes = s;
        else if (role)
            MJ_TRY(slice_companion(role, experts, expert));
        else if (strstr(suffix, "_bias")) /* other modules have such tensors, but no expert does */
            return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                           "tensor %s is not supported, and can't be left out", s->tensor.name);
    }
    if (!codes)
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s is missing", name);
    /* A block of scales could span two experts, and its shape would not always show that. */
    if (codes->tensor.rank == 2 && !mj_is_wide_float(codes->tensor.type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s is quantized, so it must have a dimension for the experts",
                       codes->tensor.name);
    /* The names of gpt-oss say what its tensors hold, with or without a quantization config. */
    if (!strcmp(codes->tensor.name + length, "_blocks")) {
        if (!source->scales.data)
            return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s_scales is missing", name);
        source->origin = MOEJIT_ORIGIN_MXFP4;
    }
    return slice_codes(codes, experts, expert, &source->codes);
}
