#pragma once

#include "checkpoint/files/json.h"
#include "checkpoint/files/tensors.h"

/* Adds one file's tensors. If `metadata` is set it gets the file's, or NULL; the caller drops it.
 */
moejit_status mj_safetensors_read(mj_tensors *tensors, const char *path, json_t **metadata);

/* A file that an index names. */
typedef struct mj_shard {
    const json_t *weight_map, *name;
} mj_shard;

/* Adds only the tensors that the index puts in this shard; or all, if `shard` is NULL. */
moejit_status mj_safetensors_read_shard(mj_tensors *tensors, const char *path,
                                        const mj_shard *shard);

/* Adds the tensors of model.safetensors; else those that the index lists; else those of all
 * safetensors files. Refuses a folder that has an adapter. */
moejit_status mj_safetensors_read_folder(mj_tensors *tensors, const char *folder);

/* Fails if the folder holds a LoRA or another adapter of PEFT. */
moejit_status mj_refuse_adapter(const char *folder);

/* Writes a new file of f32 tensors, whose names need no escapes. */
moejit_status mj_safetensors_write_floats(const char *path, const moejit_tensor *tensors,
                                          size_t count);
