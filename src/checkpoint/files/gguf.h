/* GGUF files, versions 2 and 3, whole or split. */
#pragma once

#include "checkpoint/files/json.h"
#include "checkpoint/files/tensors.h"

/* Adds the tensors of the file and of its other splits, and sorts them.
 *
 * `metadata` gets one flat object under the files' own keys, such as "llama.block_count"; the
 * caller drops it, even after a failure. Numbers, booleans, strings, and arrays of up to 4096
 * numbers or booleans are given as they are. Any other array is {"count": its length}, and a NaN or
 * an infinity is [], as mj_json_read() gives it. */
moejit_status mj_gguf_read(mj_tensors *tensors, const char *path, json_t **metadata);
