/* The tensors of a checkpoint's files, by name. */
#pragma once

#include "util/buffer.h"

#include <moejit/pack.h>

typedef struct mj_stored {
    moejit_tensor tensor; /* the table owns its name; its type is none if moejit has no such type */
    uint64_t bytes;
    uint32_t ggml_type; /* in a GGUF file, whose quantized rows are given as bytes */
    uint64_t ggml_columns;
} mj_stored;

typedef struct mj_mapping {
    const char *data;
    size_t size;
} mj_mapping;

typedef struct mj_tensors {
    mj_buffer stored;   /* of mj_stored */
    mj_buffer mappings; /* of mj_mapping */
} mj_tensors;

/* Maps a file until the table is freed. */
moejit_status mj_tensors_map(mj_tensors *tensors, const char *path, mj_mapping *mapping);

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

uint64_t mj_tensor_bytes(const moejit_tensor *tensor);

/* Lets go of a tensor's pages, which are read again if they are needed. */
void mj_tensor_evict(const moejit_tensor *tensor);
