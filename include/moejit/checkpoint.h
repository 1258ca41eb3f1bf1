/* libmoejit-checkpoint: the experts of a Hugging Face folder or a GGUF file.
 *
 * Files are mapped, not read, so loading takes host memory for the expert in hand only. An open
 * checkpoint is never modified, and threads may share it. Errors go to moejit_last_error(). */
#ifndef MOEJIT_CHECKPOINT_H
#define MOEJIT_CHECKPOINT_H

#include <moejit/layer.h>
#include <moejit/pack.h>

typedef struct moejit_checkpoint moejit_checkpoint;

/* `path` is a folder with config.json and safetensors, or a GGUF file (any one of a split). */
MOEJIT_API moejit_status moejit_checkpoint_open(const char *path, moejit_checkpoint **checkpoint);

/* Opens a folder's config.json alone, for an image build that has no weights. Layers and matrices
 * are described as the makers usually store them; the calls that give tensors fail. A config does
 * not say which float its scales are: `scale_type` does, and 0 takes the maker's usual one. */
MOEJIT_API moejit_status moejit_checkpoint_open_config(const char *folder, uint32_t scale_type,
                                                       moejit_checkpoint **checkpoint);
MOEJIT_API void moejit_checkpoint_close(moejit_checkpoint *checkpoint);

typedef struct moejit_checkpoint_info {
    uint32_t struct_size;
    uint32_t layers; /* dense ones included */
    uint32_t experts, top_k;
    uint32_t hidden, intermediate; /* an expert's input size and width */
    uint32_t activation_type;      /* the model's own: bf16, f16 or f32 */
    uint32_t interleaved;          /* 1 if the rows of MOEJIT_GATE_UP alternate, gate first */
    const char *architecture;      /* lives as long as the checkpoint */
} moejit_checkpoint_info;

MOEJIT_API moejit_status moejit_checkpoint_query(const moejit_checkpoint *checkpoint,
                                                 moejit_checkpoint_info *info);

/* 1 if the layer has experts; 0 if it is dense or past the last. */
MOEJIT_API int32_t moejit_checkpoint_has_experts(const moejit_checkpoint *checkpoint,
                                                 uint32_t layer);

typedef enum moejit_projection {
    MOEJIT_GATE_UP = 0, /* both in one matrix; unsupported where they can't share a format */
    MOEJIT_DOWN = 1,
    MOEJIT_GATE = 2, /* alone; unsupported where the checkpoint stores them as one tensor */
    MOEJIT_UP = 3,
    MOEJIT_SHARED = 4, /* added to one of those, for the shared expert's */
} moejit_projection;

/* With `ranks` above 0, a tensor-parallel rank's slice of each expert, as moejit_shard() cuts it.
 */
typedef struct moejit_part_of_layer {
    uint32_t layer, rank, ranks;
} moejit_part_of_layer;

/* Fills in all that the checkpoint says of a layer; set `struct_size` first. If the architecture's
 * router is not known, the descriptor has none, and the host must choose the experts. Only rank 0
 * has the bias of down. */
MOEJIT_API moejit_status moejit_checkpoint_layer(const moejit_checkpoint *checkpoint,
                                                 const moejit_part_of_layer *part,
                                                 moejit_layer_desc *desc);

/* What a host makes a layer's logits from. Each is bf16, f16 or f32, valid until the checkpoint
 * closes, and absent if the layer has none. */
typedef struct moejit_router_tensors {
    uint32_t struct_size;
    uint32_t reserved;
    moejit_tensor weight;           /* [experts, hidden] */
    moejit_tensor bias, correction; /* [experts] */
    moejit_tensor shared_gate;      /* [hidden] */
} moejit_router_tensors;

MOEJIT_API moejit_status moejit_checkpoint_router(const moejit_checkpoint *checkpoint,
                                                  uint32_t layer, moejit_router_tensors *tensors);

/* Checks every expert's tensors, and describes the packed matrix that they share. */
MOEJIT_API moejit_status moejit_checkpoint_matrix(const moejit_checkpoint *checkpoint,
                                                  uint32_t layer, uint32_t projection,
                                                  moejit_matrix *matrix);

typedef struct moejit_load_args {
    uint32_t struct_size;
    moejit_part_of_layer part;
    uint32_t projection;
    uint32_t first_expert;
    uint32_t expert_count; /* default: all the rest */
    uint32_t reserved;
    const moejit_matrix *matrix; /* what to pack to, as in moejit_pack_args: a descriptor's */
    void *packed;                /* gets the experts, moejit_matrix_bytes() apart */
    uint64_t packed_bytes;
    moejit_context *context; /* if set, `packed` is device memory, and the GPU does the packing */
} moejit_load_args;

/* Packs experts, and returns when they are in place. */
MOEJIT_API moejit_status moejit_checkpoint_load(const moejit_checkpoint *checkpoint,
                                                const moejit_load_args *args);

/* The projection's whole bias [experts, n], valid until the checkpoint closes; absent if it has
 * none. */
MOEJIT_API moejit_status moejit_checkpoint_bias(const moejit_checkpoint *checkpoint, uint32_t layer,
                                                uint32_t projection, moejit_tensor *bias);

/* Another linear module of a folder, such as "model.layers.0.self_attn.q_proj", for moejit_pack().
 * Set `struct_size`, `n` and `k` first. Its tensors are valid until the checkpoint closes. If it
 * has a bias, that is the host's to read. */
MOEJIT_API moejit_status moejit_checkpoint_module(const moejit_checkpoint *checkpoint,
                                                  const char *name, moejit_source *source);

#endif
