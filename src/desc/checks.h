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

/* Replaces a type of 0 with `fallback`, and checks that any type is then bf16, f16 or f32. */
moejit_status mj_resolve_float(uint32_t *type, uint32_t fallback, const char *name);

/* Checks an alignment. If it is 0, it becomes that of dense rows of `length` numbers, up to 16. */
moejit_status mj_resolve_alignment(uint32_t *alignment, uint32_t type, uint64_t length,
                                   const char *name);

moejit_status mj_resolve_stride(uint64_t given, uint64_t least, uint32_t alignment,
                                const char *name, uint64_t *stride);

/* A descriptor's last two fields. `type` is that of its input, and the default. */
moejit_status mj_resolve_compute_type(uint32_t *compute_type, uint32_t type, uint32_t reserved2);
