/* Checking pointers, strides, flags and types, with messages that name the field. */
#include "desc/checks.h"

#include "formats/types.h"
#include "util/numbers.h"

moejit_status mj_check_pointer(const void *pointer, const char *name, uint32_t alignment)
{
    if (!pointer)
        return mj_fail(MOEJIT_ERR_INVALID, "`%s` is NULL", name);
    if ((uintptr_t)pointer & (alignment - 1))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "`%s` (%p) is misaligned: it must be aligned to %u bytes", name, pointer,
                       alignment);
    return MOEJIT_OK;
}

moejit_status mj_check_optional(const void *pointer, bool wanted, const char *name,
                                uint32_t alignment)
{
    if (pointer && !wanted)
        return mj_fail(MOEJIT_ERR_INVALID, "`%s` is set, but the descriptor has no use for it",
                       name);
    return wanted ? mj_check_pointer(pointer, name, alignment) : MOEJIT_OK;
}

moejit_status mj_check_flag(uint32_t value, const char *name)
{
    return value > 1 ? mj_fail(MOEJIT_ERR_INVALID, "%s is %u; it must be 0 or 1", name, value)
                     : MOEJIT_OK;
}

moejit_status mj_check_workspace(const void *workspace, uint64_t given, uint64_t needed,
                                 uint32_t tokens)
{
    if (given < needed)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the workspace is too short: workspace_bytes is %zu, and %u tokens need %zu",
                       (size_t)given, tokens, (size_t)needed);
    return needed ? mj_check_pointer(workspace, "workspace", 16) : MOEJIT_OK;
}

moejit_status mj_resolve_float(uint32_t *type, uint32_t fallback, const char *name)
{
    *type = (uint32_t)mj_or(*type, fallback);
    if (*type && !mj_is_wide_float(*type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s is %s (%u); it must be bf16, f16 or f32", name,
                       moejit_type_name(*type), *type);
    return MOEJIT_OK;
}

moejit_status mj_resolve_compute_type(uint32_t *compute_type, uint32_t type, uint32_t reserved2)
{
    *compute_type = (uint32_t)mj_or(*compute_type, type);
    if (*compute_type != type && (*compute_type != MOEJIT_TYPE_BF16 || type != MOEJIT_TYPE_F32))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "compute_type is %s (%u), for %s input; only f32 can be computed in another "
                       "type, which is bf16",
                       moejit_type_name(*compute_type), *compute_type, moejit_type_name(type));
    return reserved2 ? mj_fail(MOEJIT_ERR_UNSUPPORTED, "reserved2 is not 0") : MOEJIT_OK;
}

moejit_status mj_resolve_alignment(uint32_t *alignment, uint32_t type, uint64_t length,
                                   const char *name)
{
    const uint32_t size = mj_type_bytes(type);
    *alignment = (uint32_t)mj_or(
        *alignment, mj_alignment_of(mj_ceil_div(length * moejit_type_bits(type), 8), 16));
    if (*alignment < size || *alignment != mj_alignment_of(*alignment, 16))
        return mj_fail(MOEJIT_ERR_INVALID, "%s is %u; it must be a power of two from %u to 16",
                       name, *alignment, size);
    return MOEJIT_OK;
}

/* The limit of 2^40 bytes is that of a tensor map's strides. */
moejit_status mj_resolve_stride(uint64_t given, uint64_t least, uint32_t alignment,
                                const char *name, uint64_t *stride)
{
    *stride = mj_or(given, least);
    if (*stride < least || *stride & (alignment - 1) || *stride >> 40)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "%s is %zu bytes; it must be a multiple of %u, at least %zu and under 2^40",
                       name, (size_t)*stride, alignment, (size_t)least);
    return MOEJIT_OK;
}
