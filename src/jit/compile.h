/* Computes a kernel's key, and compiles the kernel with NVRTC into a cache entry. */
#pragma once

#include "cuda/nvrtc.h"
#include "jit/target.h"
#include "jit/templates.h"

/* Hashes all that determines a kernel's code, except the compiler's version: the templates, the
 * #defines and the options. */
moejit_status mj_kernel_key(const mj_templates *templates, const mj_target *target,
                            const mj_spec *spec, char key[MOEJIT_KEY_SIZE]);

/* Compiles the kernel into a cache entry. Several threads may call it at once. */
moejit_status mj_compile(const mj_nvrtc *nvrtc, const mj_templates *templates,
                         const mj_target *target, const mj_spec *spec, mj_buffer *entry);
