/* Compiles kernels into the cache in several processes, so that the compiles don't contend for one
 * heap and address space. The library uses threads instead, because it may neither fork its host
 * nor change the host's malloc settings. */
#pragma once

#include "api/warm.h"

bool cli_is_on_disk(const mj_jit *jit, const mj_need *need);

/* Uses as many processes as the context has compile threads. Stops at the first failure. */
moejit_status cli_compile_to_disk(moejit_context *context, mj_need *needs, size_t count);
