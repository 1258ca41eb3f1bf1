/* Checks that descriptors and arguments of every op need. Each fills in a default, or names the
 * field that is wrong. */
#pragma once

#include "util/error.h"

moejit_status mj_check_pointer(const void *pointer, const char *name, uint32_t alignment);

/* A pointer that the descriptor doesn't ask for is refused, not ignored. */
moejit_status mj_check_optional(const void *pointer, bool wanted, const char *name,
                                uint32_t alignment);

moejit_status mj_check_flag(uint32_t value, const char *name);

moejit_status mj_check_workspace(const void *workspace, uint64_t given, uint64_t needed,
                                 uint32_t tokens);

/* bf16, f16 or f32; none only if that is the fallback. */
moejit_status mj_resolve_float(uint32_t *type, uint32_t fallback, const char *name);

/* The default is what dense lines of `length` numbers have. */
moejit_status mj_resolve_alignment(uint32_t *alignment, uint32_t type, uint64_t length,
                                   const char *name);

moejit_status mj_resolve_stride(uint64_t given, uint64_t least, uint32_t alignment,
                                const char *name, uint64_t *stride);
