/* libmoejit-checkpoint: the experts of a Hugging Face folder or a GGUF file.
 *
 * Opening reads only the files' headers, and loading takes host memory for one expert at a time.
 * Threads may share an open checkpoint. Errors go to moejit_last_error(). docs/models.md lists the
 * architectures, and docs/checkpoints.md the quantization methods. To load and run a whole block,
 * block.h is shorter. */
#ifndef MOEJIT_CHECKPOINT_H
#define MOEJIT_CHECKPOINT_H

#include <moejit/layer.h>
#include <moejit/pack.h>

typedef struct moejit_checkpoint moejit_checkpoint;

/* `path` is a folder with config.json and safetensors, or a GGUF file (any one of a split). */
MOEJIT_API moejit_status moejit_checkpoint_open(const char *path, moejit_checkpoint **checkpoint);

/* Opens a folder's config.json alone, for an image build that has no weights. Layers and matrices
 * are described as the quantization tool usually stores them; the calls that give tensors fail. A
 * config does not say which float its scales are: `scale_type` does, and 0 takes the tool's usual
 * one. */
MOEJIT_API moejit_status moejit_checkpoint_open_config(const char *folder, uint32_t scale_type,
                                                       moejit_checkpoint **checkpoint);
MOEJIT_API void moejit_checkpoint_close(moejit_checkpoint *checkpoint);

typedef struct moejit_checkpoint_info {
    uint32_t struct_size;
    uint32_t layers; /* dense ones included */
    uint32_t experts, top_k;
    uint32_t hidden, intermediate; /* the model's hidden size, and a routed expert's width */
    uint32_t activation_type;      /* the model's own: bf16, f16 or f32 */
    /* 1 if the checkpoint stores the rows of MOEJIT_GATE_UP alternating, gate first. This reports
     * what is stored, whereas moejit_matrix's `interleaved` asks the packer to alternate them. */
    uint32_t interleaved;
    const char *architecture; /* lives as long as the checkpoint */
    uint32_t latent;          /* the routed experts' input size if it is their own; else 0 */
    uint32_t reserved;
} moejit_checkpoint_info;

MOEJIT_API moejit_status moejit_checkpoint_query(const moejit_checkpoint *checkpoint,
                                                 moejit_checkpoint_info *info);

/* 1 if the layer has experts; 0 if it is dense or past the last. */
MOEJIT_API int32_t moejit_checkpoint_has_experts(const moejit_checkpoint *checkpoint,
                                                 uint32_t layer);

typedef enum moejit_projection {
    MOEJIT_GATE_UP = 0, /* both in one matrix; unsupported where they can't share a format */
    MOEJIT_DOWN = 1,
    MOEJIT_GATE = 2,      /* alone; unsupported where the checkpoint stores them as one tensor */
    MOEJIT_UP = 3,        /* likewise; and the first projection of experts that have no gate */
    MOEJIT_SHARED = 4,    /* added to one of those, for the shared expert's */
    MOEJIT_LATENT_IN = 8, /* these two are those of moejit_latent */
    MOEJIT_LATENT_OUT = 9,
} moejit_projection;

/* Names a layer. With `ranks` above 1, it also names a tensor-parallel rank, which gets the slice
 * of each expert's width that moejit_shard() gives it. */
typedef struct moejit_part_of_layer {
    uint32_t layer, rank, ranks;
} moejit_part_of_layer;

/* Describes a layer's MoE block; set `struct_size` first. It fails if the block has a tensor that
 * it would not use, or lacks one that the architecture calls for. Only rank 0 has the biases that
 * are added to the output. If a projection's experts have two formats, the rarer is in `mixed`.
 *
 * Where moejit can't run the whole block, the descriptor has no router. The host must then choose
 * the experts, and do whatever else moejit_checkpoint_check_block() names. */
MOEJIT_API moejit_status moejit_checkpoint_layer(const moejit_checkpoint *checkpoint,
                                                 const moejit_part_of_layer *part,
                                                 moejit_layer_desc *desc);

/* MOEJIT_OK if moejit_checkpoint_layer() describes the layer's whole block; else why not. */
MOEJIT_API moejit_status moejit_checkpoint_check_block(const moejit_checkpoint *checkpoint,
                                                       uint32_t layer);

/* Describes the routed experts alone, for a host that runs the rest of the block itself. They take
 * ids and weights, and rows of the latent size if the model has one. `activation` may be NULL; one
 * that is given replaces the architecture's, which then need not be known. */
MOEJIT_API moejit_status moejit_checkpoint_experts(const moejit_checkpoint *checkpoint,
                                                   const moejit_part_of_layer *part,
                                                   const moejit_activation *activation,
                                                   moejit_layer_desc *desc);

/* A block's small tensors, most of which a host makes its logits from. Each is bf16, f16 or f32,
 * decoded if the checkpoint quantized it, valid until the checkpoint closes, and absent if the
 * layer has none. */
typedef struct moejit_router_tensors {
    uint32_t struct_size;
    uint32_t reserved;
    moejit_tensor weight;           /* [experts, hidden] */
    moejit_tensor bias, correction; /* [experts] */
    moejit_tensor shared_gate;      /* [hidden] */
    moejit_tensor latent_norm;      /* [latent]: the `norm_weight` of moejit_latent_args */
} moejit_router_tensors;

MOEJIT_API moejit_status moejit_checkpoint_router(const moejit_checkpoint *checkpoint,
                                                  uint32_t layer, moejit_router_tensors *tensors);

/* Checks every expert's tensors, and describes the packed matrix that they share. It fails if they
 * have two formats. */
MOEJIT_API moejit_status moejit_checkpoint_matrix(const moejit_checkpoint *checkpoint,
                                                  uint32_t layer, uint32_t projection,
                                                  moejit_matrix *matrix);

/* For a projection whose experts have two formats: writes the `places` of moejit_second_args, one
 * for each of the layer's experts. Each format's experts keep their order. */
MOEJIT_API moejit_status moejit_checkpoint_places(const moejit_checkpoint *checkpoint,
                                                  const moejit_part_of_layer *part,
                                                  uint32_t projection, int32_t *places);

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

/* Packs a run of experts that have one format, and returns when they are in place. */
MOEJIT_API moejit_status moejit_checkpoint_load(const moejit_checkpoint *checkpoint,
                                                const moejit_load_args *args);

/* The projection's whole bias [experts, n], valid until the checkpoint closes; absent if it has
 * none. */
MOEJIT_API moejit_status moejit_checkpoint_bias(const moejit_checkpoint *checkpoint, uint32_t layer,
                                                uint32_t projection, moejit_tensor *bias);

/* Another linear module, such as "model.layers.0.self_attn.q_proj", for moejit_pack().
 * Set `struct_size`, `n` and `k` first. Its tensors are valid until the checkpoint closes. If it
 * has a bias, that is the host's to read. */
MOEJIT_API moejit_status moejit_checkpoint_module(const moejit_checkpoint *checkpoint,
                                                  const char *name, moejit_source *source);

/* Likewise for matrix `index` of a folder's tensor [count, n, k], such as the stack of some experts
 * that are not the language model's. `name` is the tensor's, or its module's if it is a `.weight`.
 */
MOEJIT_API moejit_status moejit_checkpoint_stack(const moejit_checkpoint *checkpoint,
                                                 const char *name, uint32_t count, uint32_t index,
                                                 moejit_source *source);

#endif
