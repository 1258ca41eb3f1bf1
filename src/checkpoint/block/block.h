/* One layer's MoE block: where its tensors are, and what they hold. */
#pragma once

#include "checkpoint/checkpoint.h"

enum { MJ_PREFIX_SIZE = 160 };

/* Exporters that unstack gpt-oss's weights may leave its biases stacked, under these names. */
#define MJ_STACKED_BIASES "experts.gate_up_proj_bias experts.down_proj_bias"

/* The routed experts, or the shared expert. */
typedef struct mj_mlp {
    char prefix[MJ_PREFIX_SIZE]; /* what the spelling's names follow */
    const mj_spelling *spelling; /* NULL if the block has no such MLP */
    uint32_t experts, inputs, width;
    bool is_gated;
    bool is_fused;       /* gate and up are one tensor */
    bool is_interleaved; /* and their rows alternate */
} mj_mlp;

/* A name is a module's or a tensor's whole name, and is empty if the block has no such part. */
typedef struct mj_block {
    const moejit_checkpoint *checkpoint;
    uint32_t layer;
    char layer_prefix[MJ_PREFIX_SIZE]; /* such as "model.layers.3." */
    char name[32];                     /* such as "mlp." */
    mj_mlp routed, shared;
    char router[MJ_PREFIX_SIZE], correction[MJ_PREFIX_SIZE], shared_gate[MJ_PREFIX_SIZE];
    char latent_in[MJ_PREFIX_SIZE], latent_out[MJ_PREFIX_SIZE], latent_norm[MJ_PREFIX_SIZE];
} mj_block;

/* locate.c */

/* Finds the checkpoint's root, and completes its info from the first layer with experts. */
moejit_status mj_locate_layers(moejit_checkpoint *checkpoint);
bool mj_has_experts(const moejit_checkpoint *checkpoint, uint32_t layer);

/* Finds the routed experts alone. It is an error if the layer has none. */
moejit_status mj_locate_experts(const moejit_checkpoint *checkpoint, uint32_t layer,
                                mj_block *block);

/* Also finds the other parts that the architecture has. A shared expert or a latent projection that
 * it calls for must be there. */
moejit_status mj_locate_block(const moejit_checkpoint *checkpoint, uint32_t layer, mj_block *block);

/* Finds as much of the block as the moejit_projection needs, and checks that the block has it. */
moejit_status mj_locate_projection(const moejit_checkpoint *checkpoint, uint32_t layer,
                                   uint32_t projection, mj_block *block);

/* The name of the module or the stack of one expert's projection, which is below MOEJIT_SHARED. */
void mj_name_projection(const mj_mlp *mlp, uint32_t projection, uint32_t expert,
                        char name[MJ_NAME_SIZE]);

static inline bool mj_is_latent(uint32_t projection)
{
    return projection >= MOEJIT_LATENT_IN;
}

/* Not for a latent projection. */
static inline const mj_mlp *mj_mlp_with(const mj_block *block, uint32_t projection)
{
    return projection < MOEJIT_SHARED ? &block->routed : &block->shared;
}

/* Whether the projection is a GATE_UP that the checkpoint stores as a gate and an up. */
static inline bool mj_joins_two(const mj_block *block, uint32_t projection)
{
    return !mj_is_latent(projection) && projection % MOEJIT_SHARED == MOEJIT_GATE_UP &&
           !mj_mlp_with(block, projection)->is_fused;
}

/* As mj_name_projection(), for any moejit_projection that the block has. */
void mj_name_module(const mj_block *block, uint32_t projection, uint32_t expert,
                    char name[MJ_NAME_SIZE]);

/* accounting.c */

typedef enum mj_scope {
    MJ_EXPERTS_ALONE,
    MJ_WITHOUT_ROUTER, /* the host chooses the experts, and the tensors for that are its own */
    MJ_WHOLE_BLOCK,
} mj_scope;

/* Refuses, by name, a tensor in the scope that belongs to no part that has been located. */
moejit_status mj_account_for_tensors(const mj_block *block, mj_scope scope);

/* sources.c */

/* One projection of one expert. Its tensors have not been read. */
typedef struct mj_expert {
    uint32_t count;
    moejit_source parts[MOEJIT_MAX_PARTS];
} mj_expert;

/* A projection's whole size, and how many experts have it. */
typedef struct mj_projection_size {
    uint32_t experts, n, k;
} mj_projection_size;

mj_projection_size mj_size_of_projection(const mj_block *block, uint32_t projection);

moejit_status mj_find_expert(const mj_block *block, uint32_t projection, uint32_t index,
                             mj_expert *expert);

/* matrix.c */

/* A projection, and the part of each expert's width that is wanted: by default, all of it. */
typedef struct mj_selection {
    const mj_block *block;
    uint32_t projection;
    moejit_range width;
} mj_selection;

moejit_status mj_select_rank(const mj_block *block, const moejit_part_of_layer *part,
                             uint32_t projection, mj_selection *selection);

/* Finds one expert's tensors, cut to the selection, and describes their packed matrix. */
moejit_status mj_describe_expert(const mj_selection *selection, uint32_t index, mj_expert *expert,
                                 moejit_matrix *matrix);

/* What one rank has of a layer: a slice of the width of a run of its routed experts. */
typedef struct mj_share {
    moejit_part_of_layer part;
    moejit_range experts;
} mj_share;

/* Describes the matrix that most of the share's experts have, and the others' format if they
 * differ. Without `second` they must not. */
moejit_status mj_describe_projection(const mj_block *block, const mj_share *share,
                                     uint32_t projection, moejit_matrix *matrix,
                                     moejit_second_format *second);

/* Writes the `places` of moejit_second_args, and counts the experts that lack the format `first`.
 */
moejit_status mj_place_experts(const mj_selection *selection, moejit_range experts,
                               const moejit_format *first, int32_t *places, uint32_t *seconds);

/* ../layer.c */

/* As moejit_checkpoint_layer() and moejit_checkpoint_experts(), for a share. */
moejit_status mj_describe_layer(const moejit_checkpoint *checkpoint, const mj_share *share,
                                moejit_layer_desc *desc);
moejit_status mj_describe_experts(const moejit_checkpoint *checkpoint, const mj_share *share,
                                  const moejit_activation *activation, moejit_layer_desc *desc);

/* Copies a descriptor to the caller's, unless that one lacks a field that is set. */
moejit_status mj_give_desc(moejit_layer_desc *to, const moejit_layer_desc *desc, uint32_t layer);

/* implied.c: what config.json implies about tensors that are not there */

/* Finds the root that the quantization config uses, and the experts that it names by number. */
moejit_status mj_survey_config(moejit_checkpoint *checkpoint);

/* Whether the quantization config may name this expert by number. All the others have one format,
 * so only one of those needs to be matched against the config. */
bool mj_is_singled_out(const mj_block *block, uint32_t expert);

moejit_status mj_imply_expert(const mj_selection *selection, uint32_t index, moejit_matrix *matrix);

/* bias.c and router.c: their tensors are in memory until the checkpoint closes */

/* Whether the architecture gives the projection a bias. */
moejit_status mj_calls_for_bias(const mj_block *block, uint32_t projection, bool *calls);
moejit_status mj_find_bias(const mj_block *block, uint32_t projection, moejit_tensor *bias);

/* Checks that the block has the router's tensors that `routing` and the architecture call for. */
moejit_status mj_check_router(const mj_block *block, const mj_routing *routing);
moejit_status mj_find_router(const mj_block *block, const mj_routing *routing,
                             moejit_router_tensors *tensors);

/* A tensor of `count` floats, which is left unread. */
moejit_status mj_as_floats(const mj_stored *stored, uint64_t count, moejit_tensor *floats);
