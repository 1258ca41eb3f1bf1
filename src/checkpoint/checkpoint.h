/* An open checkpoint, and the parts that read one. */
#pragma once

#include "checkpoint/json.h"
#include "checkpoint/tensors.h"

#include <moejit/checkpoint.h>

enum { MJ_MAX_LAYERS = 4096, MJ_NAME_SIZE = 384 };

struct moejit_checkpoint {
    moejit_checkpoint_info info;
    char architecture[64];
    mj_tensors tensors;
    bool is_gguf;
    json_t *config, *side_config; /* config.json, and a quantizer's own file */
    const json_t *quantization;   /* within one of them; NULL if there is none */
    const char *method;           /* of the quantization */
};

/* One projection of one expert. Its tensors point into the files. */
typedef struct mj_expert {
    uint32_t count;
    moejit_source parts[MOEJIT_MAX_PARTS];
} mj_expert;

/* Each fills in the info and the tensors. */
moejit_status mj_folder_open(moejit_checkpoint *checkpoint, const char *folder);
moejit_status mj_gguf_open(moejit_checkpoint *checkpoint, const char *path);

bool mj_has_experts(const moejit_checkpoint *checkpoint, uint32_t layer);

/* The layer, the projection and the expert must be in range. */
moejit_status mj_find_expert(const moejit_checkpoint *checkpoint, uint32_t layer,
                             uint32_t projection, uint32_t index, mj_expert *expert);
moejit_status mj_find_bias(const moejit_checkpoint *checkpoint, uint32_t layer, uint32_t projection,
                           moejit_tensor *bias);

/* Fills in `source`, whose n and k are set, from the tensors `name`.something. */
moejit_status mj_module_source(const moejit_checkpoint *checkpoint, const char *name,
                               moejit_source *source);
