/* Device memory for hosts that have no CUDA headers. Others can use their own allocator. */
#ifndef MOEJIT_MEMORY_H
#define MOEJIT_MEMORY_H

#include <moejit/context.h>

/* Zero bytes give NULL. */
MOEJIT_API moejit_status moejit_malloc(moejit_context *context, uint64_t bytes, void **memory);
MOEJIT_API void moejit_free(moejit_context *context, void *memory);

/* Copies in any direction, after the default stream's earlier work, and waits for the copy.
 * With zero bytes it only waits. */
MOEJIT_API moejit_status moejit_copy(moejit_context *context, void *to, const void *from,
                                     uint64_t bytes);

/* The same, after the earlier work of `stream`, which is a CUstream or cudaStream_t. */
MOEJIT_API moejit_status moejit_copy_on_stream(moejit_context *context, void *to, const void *from,
                                               uint64_t bytes, void *stream);

#endif
