/* The public calls that describe a layer, and give its small tensors. */
#include "checkpoint/block/block.h"

#include "checkpoint/architectures/settings.h"
#include "util/numbers.h"

static moejit_status describe_linear(const mj_block *block, const mj_share *share,
                                     uint32_t projection, moejit_linear *linear,
                                     moejit_second_format *second)
{
    const moejit_checkpoint *c = block->checkpoint;
    moejit_tensor bias = {0};
    bool is_implied = false;
    MJ_TRY(mj_describe_projection(block, share, projection, &linear->weights, second));
    MJ_TRY(c->is_config_only ? mj_calls_for_bias(block, projection, &is_implied)
                             : mj_find_bias(block, projection, &bias));
    /* The ranks' outputs are added up, so only one of them adds a bias to its output. */
    const bool is_last = projection == MOEJIT_LATENT_OUT ||
                         (!mj_is_latent(projection) && projection % MOEJIT_SHARED == MOEJIT_DOWN);
    if (!is_last || (!share->part.rank && (projection == MOEJIT_DOWN || !share->experts.first)))
        linear->bias_type = is_implied ? c->model.info.activation_type : bias.type;
    return MOEJIT_OK;
}

static moejit_status describe_gated(const mj_block *block, const mj_share *share, uint32_t first,
                                    moejit_mlp *desc, moejit_mixed *mixed)
{
    const mj_mlp *mlp = mj_mlp_with(block, first);
    const moejit_status together =
        describe_linear(block, share, first + MOEJIT_GATE_UP, &desc->up, &mixed->up);
    if (together == MOEJIT_ERR_UNSUPPORTED && !mlp->is_fused) {
        desc->gating = MOEJIT_GATING_SEPARATE;
        MJ_TRY(describe_linear(block, share, first + MOEJIT_GATE, &desc->gate, &mixed->gate));
        return describe_linear(block, share, first + MOEJIT_UP, &desc->up, &mixed->up);
    }
    desc->gating = mlp->is_interleaved ? MOEJIT_GATING_INTERLEAVED : MOEJIT_GATING_CONCATENATED;
    desc->up.weights.interleaved = !mlp->is_interleaved;
    return together;
}

/* `first` is MOEJIT_SHARED, or 0. */
static moejit_status describe_mlp(const mj_block *block, const mj_share *share, uint32_t first,
                                  moejit_mlp *desc, moejit_mixed *mixed)
{
    const mj_mlp *mlp = mj_mlp_with(block, first);
    const mj_model *model = &block->checkpoint->model;
    desc->gating = MOEJIT_GATING_NONE;
    MJ_TRY(mlp->is_gated ? describe_gated(block, share, first, desc, mixed)
                         : describe_linear(block, share, first + MOEJIT_UP, &desc->up, &mixed->up));
    /* Of the known models with biases on a fused tensor, some alternate its rows and some don't. */
    if (mj_has_trait(model, MJ_UNKNOWN) && mlp->is_fused && desc->up.bias_type)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "in the unknown architecture \"%s\", nothing says whether the rows of gate "
                       "and up alternate; describe the layer in a moejit_layer_desc of your own",
                       model->name);
    return describe_linear(block, share, first + MOEJIT_DOWN, &desc->down, &mixed->down);
}

static moejit_status describe_routed(const mj_block *block, const mj_share *share,
                                     moejit_layer_desc *desc)
{
    const mj_model *model = &block->checkpoint->model;
    desc->struct_size = sizeof *desc;
    desc->experts = share->experts.count;
    desc->global_experts = desc->experts < model->info.experts ? model->info.experts : 0;
    desc->type = model->info.activation_type;
    desc->weights_input = mj_has_trait(model, MJ_WEIGHTS_INPUT);
    MJ_TRY(mj_read_top_k(model, block->layer, &desc->top_k));
    return describe_mlp(block, share, 0, &desc->routed, &desc->mixed);
}

static moejit_status describe_latent(const mj_block *block, const mj_share *share,
                                     moejit_latent *latent)
{
    const mj_model *model = &block->checkpoint->model;
    double epsilon = 0;
    if (block->latent_norm[0]) {
        MJ_TRY(mj_read_real(model, model->row->latent_epsilon, block->layer, &epsilon));
        if (!((float)epsilon > 0))
            return mj_fail(MOEJIT_ERR_CORRUPT, "the latent norm needs a %s above 0",
                           model->row->latent_epsilon.keys);
        if (share->part.ranks > 1 || share->experts.count < model->info.experts)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                           "%s norms the sum of all the ranks' outputs, so a rank can't run the "
                           "block; moejit_checkpoint_experts() gives its part of the experts",
                           model->name);
    }
    latent->norm_epsilon = (float)epsilon;
    MJ_TRY(describe_linear(block, share, MOEJIT_LATENT_IN, &latent->in, NULL));
    return describe_linear(block, share, MOEJIT_LATENT_OUT, &latent->out, NULL);
}

/* Finds the block and accounts for its tensors. `routing` is all zeros if the host must route. */
static moejit_status open_block(const moejit_checkpoint *checkpoint, uint32_t layer,
                                mj_block *block, mj_routing *routing)
{
    MJ_TRY(mj_locate_block(checkpoint, layer, block));
    const moejit_status status =
        mj_read_routing(&checkpoint->model, layer, block->correction[0], routing);
    if (status != MOEJIT_ERR_UNSUPPORTED)
        MJ_TRY(status);
    MJ_TRY(mj_account_for_tensors(block, status == MOEJIT_OK ? MJ_WHOLE_BLOCK : MJ_WITHOUT_ROUTER));
    return mj_check_router(block, routing);
}

moejit_status mj_describe_layer(const moejit_checkpoint *checkpoint, const mj_share *share,
                                moejit_layer_desc *desc)
{
    const uint32_t layer = share->part.layer;
    mj_block block;
    mj_routing routing;
    float shared_limit;
    MJ_TRY(open_block(checkpoint, layer, &block, &routing));
    *desc = (moejit_layer_desc){.router = routing.router};
    MJ_TRY(mj_read_activation(&checkpoint->model, layer, &desc->activation, &shared_limit));
    MJ_TRY(describe_routed(&block, share, desc));
    if (block.shared.spelling && !share->experts.first) {
        MJ_TRY(describe_mlp(&block, share, MOEJIT_SHARED, &desc->shared, &(moejit_mixed){0}));
        desc->shared_gate = block.shared_gate[0] || routing.halves_shared;
        desc->shared_limit = shared_limit;
    }
    return block.latent_in[0] ? describe_latent(&block, share, &desc->latent) : MOEJIT_OK;
}

moejit_status mj_describe_experts(const moejit_checkpoint *checkpoint, const mj_share *share,
                                  const moejit_activation *activation, moejit_layer_desc *desc)
{
    const uint32_t layer = share->part.layer;
    mj_block block;
    float shared_limit;
    *desc = (moejit_layer_desc){0};
    MJ_TRY(mj_locate_experts(checkpoint, layer, &block));
    MJ_TRY(mj_account_for_tensors(&block, MJ_EXPERTS_ALONE));
    if (activation)
        desc->activation = *activation;
    else
        MJ_TRY(mj_read_activation(&checkpoint->model, layer, &desc->activation, &shared_limit));
    return describe_routed(&block, share, desc);
}

moejit_status mj_give_desc(moejit_layer_desc *to, const moejit_layer_desc *desc, uint32_t layer)
{
    MJ_TRY(mj_write_struct(to, desc, sizeof *desc, "moejit_layer_desc"));
    const size_t given = to->struct_size;
    if (given >= sizeof *desc || mj_all_zero((const char *)desc + given, sizeof *desc - given))
        return MOEJIT_OK;
    const bool lacks_latent =
        desc->latent.in.weights.n && given <= offsetof(moejit_layer_desc, latent);
    mj_write_struct(to, &(moejit_layer_desc){0}, sizeof *desc, "moejit_layer_desc");
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "layer %u has %s, and this moejit_layer_desc is too small for that: build with "
                   "the current headers",
                   layer,
                   lacks_latent                    ? "latent projections"
                   : desc->router_linear.weights.n ? "a router_linear"
                                                   : "experts of two formats");
}

static mj_share with_all_experts(const moejit_checkpoint *checkpoint, moejit_part_of_layer part)
{
    return (mj_share){part, {0, checkpoint->model.info.experts}};
}

moejit_status moejit_checkpoint_layer(const moejit_checkpoint *checkpoint,
                                      const moejit_part_of_layer *part, moejit_layer_desc *desc)
{
    moejit_layer_desc all;
    MJ_REQUIRE(checkpoint);
    MJ_REQUIRE(part);
    const mj_share share = with_all_experts(checkpoint, *part);
    MJ_TRY(mj_describe_layer(checkpoint, &share, &all));
    return mj_give_desc(desc, &all, part->layer);
}

moejit_status moejit_checkpoint_check_block(const moejit_checkpoint *checkpoint, uint32_t layer)
{
    mj_block block;
    mj_routing routing;
    MJ_TRY(open_block(checkpoint, layer, &block, &routing));
    return mj_read_routing(&checkpoint->model, layer, block.correction[0], &routing);
}

moejit_status moejit_checkpoint_experts(const moejit_checkpoint *checkpoint,
                                        const moejit_part_of_layer *part,
                                        const moejit_activation *activation,
                                        moejit_layer_desc *desc)
{
    moejit_layer_desc all;
    MJ_REQUIRE(checkpoint);
    MJ_REQUIRE(part);
    const mj_share share = with_all_experts(checkpoint, *part);
    MJ_TRY(mj_describe_experts(checkpoint, &share, activation, &all));
    return mj_give_desc(desc, &all, part->layer);
}

moejit_status moejit_checkpoint_router(const moejit_checkpoint *checkpoint, uint32_t layer,
                                       moejit_router_tensors *tensors)
{
    mj_block block;
    mj_routing routing;
    moejit_router_tensors all = {0};
    MJ_TRY(open_block(checkpoint, layer, &block, &routing));
    MJ_TRY(mj_require_tensors(checkpoint));
    MJ_TRY(mj_find_router(&block, &routing, &all));
    return mj_write_struct(tensors, &all, sizeof all, "moejit_router_tensors");
}

moejit_status moejit_checkpoint_matrix(const moejit_checkpoint *checkpoint, uint32_t layer,
                                       uint32_t projection, moejit_matrix *matrix)
{
    mj_block block;
    moejit_tensor bias;
    MJ_TRY(mj_locate_projection(checkpoint, layer, projection, &block));
    MJ_REQUIRE(matrix);
    const mj_share share = with_all_experts(checkpoint, (moejit_part_of_layer){layer});
    MJ_TRY(mj_describe_projection(&block, &share, projection, matrix, NULL));
    return checkpoint->is_config_only ? MOEJIT_OK : mj_find_bias(&block, projection, &bias);
}

moejit_status moejit_checkpoint_places(const moejit_checkpoint *checkpoint,
                                       const moejit_part_of_layer *part, uint32_t projection,
                                       int32_t *places)
{
    mj_block block;
    mj_selection selection;
    moejit_matrix matrix;
    moejit_second_format second;
    MJ_REQUIRE(part);
    MJ_REQUIRE(places);
    MJ_TRY(mj_locate_projection(checkpoint, part->layer, projection, &block));
    MJ_TRY(mj_require_tensors(checkpoint));
    const mj_share share = {*part, {0, mj_size_of_projection(&block, projection).experts}};
    MJ_TRY(mj_describe_projection(&block, &share, projection, &matrix, &second));
    MJ_TRY(mj_select_rank(&block, part, projection, &selection));
    return mj_place_experts(&selection, share.experts, &matrix.format, places, &second.experts);
}

moejit_status moejit_checkpoint_bias(const moejit_checkpoint *checkpoint, uint32_t layer,
                                     uint32_t projection, moejit_tensor *bias)
{
    mj_block block;
    MJ_TRY(mj_locate_projection(checkpoint, layer, projection, &block));
    MJ_TRY(mj_require_tensors(checkpoint));
    MJ_REQUIRE(bias);
    return mj_find_bias(&block, projection, bias);
}
