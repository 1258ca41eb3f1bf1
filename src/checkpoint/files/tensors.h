/* The tensors of a checkpoint's files, by name.
 *
 * Opening a checkpoint reads only headers. Until a tensor is read (read.h), its `data` is a
 * position in the checkpoint's files, laid end to end. It is never NULL and must not be
 * dereferenced, but adding an offset to it selects a part of the tensor, and moejit_describe()
 * takes it. */
#pragma once

#include "checkpoint/files/file.h"
#include "util/buffer.h"

#include <moejit/pack.h>

/* Of a module's name, with its NUL. */
enum { MJ_NAME_SIZE = 384 };

enum { MJ_MAX_FILES = 10000 };

typedef struct mj_stored {
    moejit_tensor tensor; /* the table owns its name; its type is none if moejit has no such type */
    const char *unsupported; /* why the type is none, as in "the dtype F8_E5M2" */
    uint64_t bytes;
    uint64_t ggml_columns;
    uint32_t ggml_type; /* in a GGUF file, whose quantized rows are given as bytes */
    /* For a module's codes: the k for which mj_module_source() has checked the contents of the
     * module's other tensors, so that it reads them only once. Threads access it atomically. */
    uint32_t checked_k;
} mj_stored;

typedef struct mj_tensors {
    mj_buffer stored; /* of mj_stored */
    mj_buffer files;  /* of mj_file, in order of position */
    struct mj_name_block *names;
    struct mj_kept *kept; /* what has been read to stay until the table is freed */
} mj_tensors;

/* `added` is valid until the next file is added. */
moejit_status mj_tensors_add_file(mj_tensors *tensors, const char *path, const mj_file **added);

/* The `data` of a tensor that starts at this byte of the file. */
static inline const void *mj_position(const mj_file *file, uint64_t offset)
{
    const uintptr_t position = file->position + offset;
    return (const void *)position; /* NOLINT(performance-no-int-to-ptr) */
}

/* The file that holds a position; NULL if `data` is NULL or points to memory. */
const mj_file *mj_tensors_file_at(const mj_tensors *tensors, const void *data);

/* Copies the name, which needn't end in a NUL. */
moejit_status mj_tensors_add(mj_tensors *tensors, const char *name, size_t length,
                             mj_stored stored);

/* Call it after the last add, and before any look-up. A name that stands twice is an error. */
moejit_status mj_tensors_sort(mj_tensors *tensors);

void mj_tensors_free(mj_tensors *tensors);

/* The first tensor, in order of name, that is not before `name`; else the end. */
const mj_stored *mj_tensors_from(const mj_tensors *tensors, const char *name);
const mj_stored *mj_tensors_end(const mj_tensors *tensors);

bool mj_tensors_have_prefix(const mj_tensors *tensors, const char *prefix);

/* NULL if there is none. */
const mj_stored *mj_tensors_find(const mj_tensors *tensors, const char *format, ...)
    MJ_PRINTF(2, 3);

/* Both are 0 for a tensor that is absent. */
uint64_t mj_element_count(const moejit_tensor *tensor);
uint64_t mj_tensor_bytes(const moejit_tensor *tensor);
