/* From a projection of one expert to its tensors. */
#include "checkpoint/block/block.h"

#include <string.h>

mj_projection_size mj_size_of_projection(const mj_block *block, uint32_t projection)
{
    const moejit_checkpoint_info *info = &block->checkpoint->model.info;
    if (mj_is_latent(projection))
        return projection == MOEJIT_LATENT_IN ? (mj_projection_size){1, info->latent, info->hidden}
                                              : (mj_projection_size){1, info->hidden, info->latent};
    const mj_mlp *mlp = mj_mlp_with(block, projection);
    const uint32_t own = projection % MOEJIT_SHARED;
    if (own == MOEJIT_DOWN)
        return (mj_projection_size){mlp->experts, mlp->inputs, mlp->width};
    return (mj_projection_size){mlp->experts, mlp->width * (own == MOEJIT_GATE_UP ? 2 : 1),
                                mlp->inputs};
}

static moejit_status find_stacked(const mj_block *block, uint32_t projection, uint32_t index,
                                  moejit_source *source)
{
    const mj_projection_size sizes = mj_size_of_projection(block, projection);
    char name[MJ_NAME_SIZE];
    *source = (moejit_source){sizeof *source, .n = sizes.n, .k = sizes.k};
    mj_name_projection(&block->routed, projection, index, name);
    return block->checkpoint->container->stack(block->checkpoint, name, index, source);
}

/* Whether the shape of an expert's codes shows which way they lie. Codes that share a byte or a
 * word are adjacent along the inputs, so codes can be square where their matrix is not. */
static bool shows_order(const moejit_source *s)
{
    const uint64_t *shape = s->codes.shape;
    return shape[0] != s->n || (s->n != s->k && shape[1] != s->n);
}

/* Models stack [experts, outputs, inputs] or the transpose. A square matrix lies as the block's
 * other projection does, and if that is square too, only the architecture can tell. */
static moejit_status has_inputs_first(const mj_block *block, uint32_t projection,
                                      const moejit_source *source, bool *inputs_first)
{
    const mj_model *model = &block->checkpoint->model;
    const mj_mlp *mlp = &block->routed;
    const uint32_t up = mlp->is_fused ? MOEJIT_GATE_UP : MOEJIT_UP;
    moejit_source telling = *source;
    if (mlp->spelling->storage == MJ_FLAT_STACKS) {
        *inputs_first = projection == MOEJIT_DOWN;
        return MOEJIT_OK;
    }
    if (!shows_order(&telling))
        MJ_TRY(find_stacked(block, projection == MOEJIT_DOWN ? up : MOEJIT_DOWN, 0, &telling));
    /* A stack whose origin is known by its name lies as that origin does, whatever the model's way.
     */
    const bool tells = shows_order(&telling) && !telling.origin;
    if (!tells && mj_has_trait(model, MJ_UNKNOWN))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s is square, and in the unknown architecture \"%s\" nothing says "
                       "whether its inputs or its outputs come first",
                       source->codes.name, model->name);
    const uint64_t *shape = telling.codes.shape;
    *inputs_first = tells
                        ? shape[0] != telling.n && (shape[0] == telling.k || shape[1] == telling.n)
                        : mj_has_trait(model, MJ_INPUTS_FIRST);
    return MOEJIT_OK;
}

static moejit_status find_stacked_source(const mj_block *block, uint32_t projection, uint32_t index,
                                         moejit_source *source)
{
    const moejit_checkpoint *c = block->checkpoint;
    mj_stack_form form = {.has_halves =
                              projection == MOEJIT_GATE_UP && !block->routed.is_interleaved};
    char name[MJ_NAME_SIZE];
    MJ_TRY(find_stacked(block, projection, index, source));
    if (source->origin)
        return MOEJIT_OK;
    MJ_TRY(has_inputs_first(block, projection, source, &form.inputs_first));
    mj_name_projection(&block->routed, projection, index, name);
    return mj_stack_source(&c->tensors, &c->quantization, name, form, source);
}

static moejit_status find_source(const mj_block *block, uint32_t projection, uint32_t index,
                                 moejit_source *source)
{
    const mj_projection_size sizes = mj_size_of_projection(block, projection);
    char name[MJ_NAME_SIZE];
    if (projection < MOEJIT_SHARED && block->routed.spelling->storage != MJ_MODULES)
        return find_stacked_source(block, projection, index, source);
    *source = (moejit_source){sizeof *source, .n = sizes.n, .k = sizes.k};
    mj_name_module(block, projection, index, name);
    return block->checkpoint->container->module(block->checkpoint, name, source);
}

/* Weights in act-order are packed with their columns sorted, which takes one order for both. */
static moejit_status check_same_order(const mj_tensors *tensors, moejit_tensor gate,
                                      moejit_tensor up)
{
    if (!gate.data || !up.data || mj_tensor_bytes(&gate) != mj_tensor_bytes(&up))
        return MOEJIT_OK;
    mj_arena arena = {0};
    moejit_status status = mj_tensor_read(tensors, &gate, &arena);
    if (status == MOEJIT_OK)
        status = mj_tensor_read(tensors, &up, &arena);
    if (status == MOEJIT_OK && memcmp(gate.data, up.data, mj_tensor_bytes(&gate)) != 0)
        status =
            mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s and %s differ, so gate and up must be loaded apart",
                    gate.name, up.name);
    mj_arena_free(&arena);
    return status;
}

moejit_status mj_find_expert(const mj_block *block, uint32_t projection, uint32_t index,
                             mj_expert *expert)
{
    expert->count = mj_joins_two(block, projection) ? 2 : 1;
    if (expert->count == 1)
        return find_source(block, projection, index, &expert->parts[0]);
    MJ_TRY(find_source(block, projection + MOEJIT_GATE, index, &expert->parts[0]));
    MJ_TRY(find_source(block, projection + MOEJIT_UP, index, &expert->parts[1]));
    return check_same_order(&block->checkpoint->tensors, expert->parts[0].group_index,
                            expert->parts[1].group_index);
}
