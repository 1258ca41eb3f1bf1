/* Memory on a device or on the host, from the host's allocator if it gave one. */
#include "checkpoint/loading/loading.h"

#include "util/numbers.h"

#include <moejit/memory.h>

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };

moejit_status mj_destination_init(mj_destination *to, moejit_context *context,
                                  const moejit_block_options *options)
{
    if (!options->alloc != !options->release)
        return mj_fail(MOEJIT_ERR_INVALID, "set both alloc and release, or neither");
    *to =
        (mj_destination){context, options->stream, options->alloc, options->release, options->user};
    /* This refuses a context that has no device before the host's allocator is called. */
    return mj_upload(to, NULL, NULL, 0);
}

moejit_status mj_allocate(const mj_destination *to, uint64_t bytes, void **memory)
{
    if (to->context && !to->alloc)
        return moejit_malloc(to->context, bytes, memory);
    *memory = to->alloc ? to->alloc(to->user, bytes)
                        : aligned_alloc(ALIGNMENT, mj_round_up(bytes, ALIGNMENT));
    return *memory ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_NO_MEMORY, "%s has no %zu bytes to spare",
                             to->alloc ? "the host's allocator" : "the host", (size_t)bytes);
}

void mj_release(const mj_destination *to, void *memory)
{
    if (!memory)
        return;
    if (to->release)
        to->release(to->user, memory);
    else if (to->context)
        moejit_free(to->context, memory);
    else
        free(memory);
}

moejit_status mj_upload(const mj_destination *to, void *memory, const void *from, uint64_t bytes)
{
    if (to->context)
        return moejit_copy_on_stream(to->context, memory, from, bytes, to->stream);
    if (bytes)
        memcpy(memory, from, bytes);
    return MOEJIT_OK;
}
