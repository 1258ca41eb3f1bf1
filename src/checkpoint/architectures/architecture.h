/* What a model's own code does in its MoE block, as a row of a table: Transformers' code for a
 * folder, and llama.cpp's for a GGUF file. A field that a row leaves out means that the model has
 * no such thing. */
#pragma once

#include "checkpoint/files/json.h"

#include <moejit/checkpoint.h>

enum { MJ_MAX_LAYERS = 4096, MJ_MAX_WIDTH = 1 << 23 };

/* A number or a flag of the architecture. The first of the space-separated `keys` that the
 * checkpoint has gives its value, and null counts as 0. Where the value is a list, each layer has
 * its own. With none of the keys, the value is `fallback`. */
typedef struct mj_setting {
    const char *keys;
    double fallback;
} mj_setting;

/* How a checkpoint stores one projection of all the experts. */
typedef enum mj_storage {
    MJ_MODULES,            /* a linear module for each expert, whose number replaces '#' */
    MJ_STACKS,             /* one tensor, with the experts along its first dimension */
    MJ_INTERLEAVED_STACKS, /* likewise, but the rows of gate and up alternate */
    MJ_FLAT_STACKS,        /* one tensor of [experts * width, hidden], for down too */
} mj_storage;

/* The names of an MLP's projections within its block, indexed by moejit_projection. */
typedef struct mj_spelling {
    const char *names[MOEJIT_SHARED];
    mj_storage storage;
} mj_spelling;

/* The names in the architecture's published checkpoints. They are looked for before the common
 * ones, and stand for the tensors where config.json is all there is. */
typedef struct mj_naming {
    const char *block; /* within a layer; default "mlp." */
    const mj_spelling *routed;
    const char *shared;     /* as in mj_container; default "shared_experts." */
    const char *correction; /* a name that means something else in other architectures */
} mj_naming;

typedef enum mj_trait {
    MJ_UNGATED = 1 << 0,
    MJ_INTERLEAVED = 1 << 1,   /* where gate and up are one tensor, their rows alternate */
    MJ_INPUTS_FIRST = 1 << 2,  /* a stack of square matrices is [experts, inputs, outputs] */
    MJ_BIASES = 1 << 3,        /* the router and each routed projection have one */
    MJ_WEIGHTS_INPUT = 1 << 4, /* the router's weight scales an expert's input */
    MJ_SHARED_GATE = 1 << 5,
    MJ_MAY_CORRECT = 1 << 6,     /* the router has a correction if the tensor is there */
    MJ_CORRECTS_LOGITS = 1 << 7, /* and not the scores */
    /* Images have experts of their own, numbered after the text's, and each size is a list of the
     * two modalities' sizes. */
    MJ_VISION_EXPERTS = 1 << 8,
    MJ_UNKNOWN = 1 << 9, /* the row that stands for every architecture that has none */
} mj_trait;

/* The softmax of the chosen logits alone, which is normalized whatever the settings say. */
enum { MJ_SOFTMAX_OF_CHOSEN = 100 };

typedef struct mj_routing {
    moejit_router router;
    bool halves_shared; /* the shared expert has the weight 1/2, and no gate */
} mj_routing;

typedef struct mj_model mj_model;

/* Changes the routing where a row's fields can't say what the model does. It fails with
 * MOEJIT_ERR_UNSUPPORTED where moejit's router can't do it. */
typedef moejit_status mj_quirk(const mj_model *model, uint32_t layer, mj_routing *routing);

typedef struct mj_architecture {
    /* Space-separated values of config.json's model_type, less any "_text" at their end; or of
     * GGUF's general.architecture. A row has one or the other. */
    const char *types, *gguf;
    /* What a config.json means by leaving these out; 0 where it must state them. */
    struct {
        uint32_t layers, hidden, experts, top_k, width;
    } sizes;
    const char *width_keys; /* default "moe_intermediate_size" */
    uint32_t dense_layers;  /* at the model's start, unless the config says which they are */
    uint32_t traits;        /* of mj_trait */
    mj_naming naming;

    uint32_t scoring;        /* a moejit_scoring, or MJ_SOFTMAX_OF_CHOSEN */
    const char *scoring_key; /* which may name another */
    mj_setting normalize, factor, correction, groups, top_groups;
    mj_quirk *quirk;

    uint32_t function;         /* a moejit_function */
    const char *function_keys; /* which may name another; default "hidden_act", and "" for none */
    mj_setting alpha, beta, limit, shared_limit;

    /* The shared expert's width is the product of these. One that is left out is 1, or the routed
     * experts' width. */
    mj_setting shared_experts, shared_width;
    const char *shared_bias_key; /* default "mlp_bias" */
    mj_setting latent, latent_norm, latent_epsilon;

    const char *gap;     /* why moejit runs only the experts, and not the whole block */
    const char *refusal; /* why it can't run the experts either */
} mj_architecture;

/* NULL if no row has the name. */
const mj_architecture *mj_architecture_named(const char *name, bool is_gguf);
extern const mj_architecture mj_unknown_architecture;

/* A checkpoint's row, with the checkpoint's own settings. */
struct mj_model {
    const mj_architecture *row;
    json_t *settings; /* the language model's, in one flat object */
    char name[64];
    moejit_checkpoint_info info;
};

/* Whether the row has any of these mj_trait. */
static inline bool mj_has_trait(const mj_model *model, uint32_t traits)
{
    return model->row->traits & traits;
}

/* Each fills in what the row and the settings say of one layer. */
moejit_status mj_read_top_k(const mj_model *model, uint32_t layer, uint32_t *top_k);
moejit_status mj_read_shared_width(const mj_model *model, uint32_t layer, uint32_t *width);
moejit_status mj_read_activation(const mj_model *model, uint32_t layer,
                                 moejit_activation *activation, float *shared_limit);

/* MOEJIT_ERR_UNSUPPORTED, with the reason, where the host must choose the experts itself.
 * `has_correction` says whether the layer has that tensor. */
moejit_status mj_read_routing(const mj_model *model, uint32_t layer, bool has_correction,
                              mj_routing *routing);

/* Fills in the info's sizes. A GGUF file's width is left to its tensors. */
moejit_status mj_read_folder_sizes(mj_model *model);
moejit_status mj_read_gguf_sizes(mj_model *model);

/* Whether config.json gives the layer experts. */
moejit_status mj_read_sparsity(const mj_model *model, uint32_t layer, bool *is_sparse);
