#pragma once

#include "checkpoint/files/json.h"
#include "checkpoint/files/tensors.h"

/* Adds one file's tensors. If `metadata` is set it gets the file's, or NULL; the caller drops it.
 */
moejit_status mj_safetensors_read(mj_tensors *tensors, const char *path, json_t **metadata);

/* Adds only the tensors that an index puts in this shard, each of which must be there. `listed`
 * holds pointers to their names. If it is NULL, all are added. */
moejit_status mj_safetensors_read_shard(mj_tensors *tensors, const char *path,
                                        const mj_buffer *listed);

/* Adds the tensors of model.safetensors; else those that the index lists; else those of all
 * safetensors files. Refuses a folder that has an adapter. */
moejit_status mj_safetensors_read_folder(mj_tensors *tensors, const char *folder);

/* Writes a new file of f32 tensors, whose names need no escapes. */
moejit_status mj_safetensors_write_floats(const char *path, const moejit_tensor *tensors,
                                          size_t count);
