/* Reading tensors: each call turns a `data` that is a position in the files into a pointer to
 * memory. A tensor that is absent, or in memory already, stays as it is. A file that has been
 * truncated or replaced since the checkpoint was opened is an error that names it. Threads may
 * share `tensors`. */
#pragma once

#include "checkpoint/files/tensors.h"

/* Owns tensors that have been read, each of them once. It starts as {0}. */
typedef struct mj_arena {
    void *tree;
} mj_arena;

/* Leaves the arena empty, to be used again. */
void mj_arena_free(mj_arena *arena);

/* Each reads into memory that lives until the arena is freed. If a source's zero points are i8, the
 * file may have them in another type. They are converted, and refused unless they fit its `bits`.
 */
moejit_status mj_tensor_read(const mj_tensors *tensors, moejit_tensor *tensor, mj_arena *arena);
moejit_status mj_source_read(const mj_tensors *tensors, moejit_source *source, mj_arena *arena);

/* Reads into memory that lives until the table is freed. Asking again gives the same memory. */
moejit_status mj_tensor_keep(const mj_tensors *tensors, moejit_tensor *tensor);

/* Likewise for all of a source's tensors, but large ones are mapped, since a host may ask for every
 * linear module of a model and the system can reclaim a mapping's pages. */
moejit_status mj_source_keep(const mj_tensors *tensors, moejit_source *source);

/* For the table of tensors. mj_kept_create() gives NULL if memory has run out. */
struct mj_kept *mj_kept_create(void);
void mj_kept_free(struct mj_kept *kept);
