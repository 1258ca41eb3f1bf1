#pragma once

#include "cuda/nvrtc.h"
#include "jit/target.h"
#include "jit/templates.h"

/* Names a kernel by all that shapes it, except the compiler's version. */
moejit_status mj_kernel_key(const mj_templates *templates, const mj_target *target,
                            const mj_spec *spec, char key[MOEJIT_KEY_SIZE]);

/* Makes a cache entry. Threads may call it at once. */
moejit_status mj_compile(const mj_nvrtc *nvrtc, const mj_templates *templates,
                         const mj_target *target, const mj_spec *spec, mj_buffer *entry);
