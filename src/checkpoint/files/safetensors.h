#pragma once

#include "checkpoint/files/json.h"
#include "checkpoint/files/tensors.h"

/* Adds one file's tensors. If `metadata` is set it gets the file's, or NULL; the caller drops it.
 */
moejit_status mj_safetensors_read(mj_tensors *tensors, const char *path, json_t **metadata);

/* Adds model.safetensors; else the shards that the index names; else all safetensors files. */
moejit_status mj_safetensors_read_folder(mj_tensors *tensors, const char *folder);

/* Writes a new file of f32 tensors, whose names need no escapes. */
moejit_status mj_safetensors_write_floats(const char *path, const moejit_tensor *tensors,
                                          size_t count);
