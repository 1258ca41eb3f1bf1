/* An open checkpoint, and the parts that read one. */
#pragma once

#include "checkpoint/files/read.h"
#include "checkpoint/quantization/quantization.h"

#include <moejit/checkpoint.h>

enum { MJ_MAX_LAYERS = 4096 };

/* What a file says of the block around the experts. Zero is for what it doesn't say. */
typedef struct mj_block_settings {
    const char *activation;
    uint64_t scoring, groups, top_groups, shared_width;
    bool has_normalize, normalize;
    double factor, limit;
} mj_block_settings;

/* What a block has besides its router and its routed experts. */
typedef struct mj_block_extras {
    bool shared, shared_gate, correction;
} mj_block_extras;

/* What stands in for the tensors, where config.json is all there is. */
typedef struct mj_implied {
    bool has_experts[MJ_MAX_LAYERS];
    mj_block_extras extras;
    const char *shared_name;
    uint32_t scale_type, bias_type; /* no scale type means the maker's usual one */
} mj_implied;

struct moejit_checkpoint {
    moejit_checkpoint_info info;
    mj_block_settings block;
    char architecture[64];
    mj_tensors tensors;
    bool is_gguf;
    json_t *config; /* config.json, or GGUF's metadata */
    mj_quantization quantization;
    bool is_config_only;
    mj_implied implied;
};

/* One projection of one expert. Its tensors have not been read. */
typedef struct mj_expert {
    uint32_t count;
    moejit_source parts[MOEJIT_MAX_PARTS];
} mj_expert;

/* Each fills in the info, and the tensors or what stands in for them. */
moejit_status mj_folder_open(moejit_checkpoint *checkpoint, const char *folder);
moejit_status mj_gguf_open(moejit_checkpoint *checkpoint, const char *path);

bool mj_has_experts(const moejit_checkpoint *checkpoint, uint32_t layer);

bool mj_has_shared_expert(const moejit_checkpoint *checkpoint, uint32_t layer);
moejit_status mj_find_router(const moejit_checkpoint *checkpoint, uint32_t layer,
                             moejit_router_tensors *tensors);

/* Checks that the layer has experts, and that the projection is one. */
moejit_status mj_check_place(const moejit_checkpoint *checkpoint, uint32_t layer,
                             uint32_t projection);

/* As moejit_checkpoint_matrix(), for a rank's slice. */
moejit_status mj_describe_projection(const moejit_checkpoint *checkpoint,
                                     const moejit_part_of_layer *part, uint32_t projection,
                                     moejit_matrix *matrix);

/* The layer, the projection and the expert must be in range. */
moejit_status mj_find_expert(const moejit_checkpoint *checkpoint, uint32_t layer,
                             uint32_t projection, uint32_t index, mj_expert *expert);
moejit_status mj_find_bias(const moejit_checkpoint *checkpoint, uint32_t layer, uint32_t projection,
                           moejit_tensor *bias);
