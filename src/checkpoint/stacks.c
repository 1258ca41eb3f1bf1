/* Tensors that hold one projection of all the experts. */
#include "checkpoint/checkpoint.h"

#include <string.h>

moejit_status mj_slice_stack(const moejit_checkpoint *checkpoint, const mj_stored *stack,
                             uint32_t expert, moejit_tensor *slice)
{
    const uint32_t experts = checkpoint->model.info.experts;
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
