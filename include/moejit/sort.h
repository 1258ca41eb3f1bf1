/* Sorting top-k ids by expert, on the device. One sort serves both GEMMs of a layer.
 *
 * A route is one (token, slot) pair, numbered token * top_k + slot. The sorted list is int32:
 *
 *     starts[experts + 1]     expert e has positions starts[e] to starts[e + 1]
 *     routes[tokens * top_k]  ascending within an expert; routes with invalid ids come last
 *     ...                     private
 */
#ifndef MOEJIT_SORT_H
#define MOEJIT_SORT_H

#include <moejit/plan.h>

#define MOEJIT_MAX_EXPERTS 4096
#define MOEJIT_MAX_ROUTES (1 << 30) /* tokens * top_k in one call */

typedef struct moejit_sort_desc {
    uint32_t struct_size;
    uint32_t experts;
    uint32_t top_k;   /* default 1 */
    uint32_t id_type; /* i32 (the default), u32 or i64 */
} moejit_sort_desc;

typedef struct moejit_sort_args {
    uint32_t struct_size;
    uint32_t tokens;       /* 0 is valid and launches nothing */
    const void *ids;       /* [tokens, top_k]; any id outside 0..experts-1 is invalid */
    uint64_t ids_stride;   /* between tokens; default: dense */
    void *sorted;          /* aligned to 16 bytes; may hold garbage */
    uint64_t sorted_bytes; /* at least moejit_sorted_bytes() */
    void *stream;          /* a CUstream or cudaStream_t */
} moejit_sort_args;

/* The size of the sorted list for up to `tokens` tokens. */
MOEJIT_API uint64_t moejit_sorted_bytes(uint32_t experts, uint32_t top_k, uint32_t tokens);

MOEJIT_API moejit_status moejit_sort_plan(moejit_context *context, const moejit_sort_desc *desc,
                                          moejit_plan **plan);

/* Enqueues the sort. It needs no workspace. */
MOEJIT_API moejit_status moejit_sort(moejit_plan *plan, const moejit_sort_args *args);

#endif
