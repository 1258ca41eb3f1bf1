/* Compiling into the cache in several processes, so that NVRTC's work shares no heap or address
 * space. A library can't fork, or retune its host's allocator; the command can. */
#pragma once

#include "api/warm.h"

bool cli_is_on_disk(const mj_jit *jit, const mj_need *need);

/* Uses as many processes as the context has compile threads. Stops at the first failure. */
moejit_status cli_compile_to_disk(moejit_context *context, mj_need *needs, size_t count);
