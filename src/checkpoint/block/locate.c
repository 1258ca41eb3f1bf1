/* Finding a block's tensors by their names. With config.json alone, the architecture's own names
 * stand for whatever it calls for. */
#include "checkpoint/block/block.h"

#include "checkpoint/architectures/settings.h"
#include "util/numbers.h"

#include <stdio.h>
#include <string.h>

void mj_name_projection(const mj_mlp *mlp, uint32_t projection, uint32_t expert,
                        char name[MJ_NAME_SIZE])
{
    const char *pattern = mlp->spelling->names[projection];
    pattern = pattern ? pattern : mlp->spelling->names[MOEJIT_GATE_UP];
    const char *number = strchr(pattern, '#');
    if (number)
        snprintf(name, MJ_NAME_SIZE, "%s%.*s%u%s", mlp->prefix, (int)(number - pattern), pattern,
                 expert, number + 1);
    else
        snprintf(name, MJ_NAME_SIZE, "%s%s", mlp->prefix, pattern);
}

void mj_name_module(const mj_block *block, uint32_t projection, uint32_t expert,
                    char name[MJ_NAME_SIZE])
{
    if (mj_is_latent(projection))
        snprintf(name, MJ_NAME_SIZE, "%s",
                 projection == MOEJIT_LATENT_IN ? block->latent_in : block->latent_out);
    else
        mj_name_projection(mj_mlp_with(block, projection), projection % MOEJIT_SHARED, expert,
                           name);
}

/* Joins the block's prefix and a name in the form that mj_container describes. */
static void name_part(const mj_block *block, const char *part, char name[MJ_PREFIX_SIZE])
{
    const bool in_layer = part[0] == '/';
    name[0] = '\0';
    mj_append(name, MJ_PREFIX_SIZE, "%s%s%s", block->layer_prefix, in_layer ? "" : block->name,
              in_layer             ? part + 1
              : !strcmp(part, ".") ? ""
                                   : part);
}

static bool has_module(const mj_tensors *tensors, const char *name)
{
    char dotted[MJ_NAME_SIZE + 1];
    snprintf(dotted, sizeof dotted, "%s.", name);
    return mj_tensors_have_prefix(tensors, dotted);
}

/* Expert 0 stands for all. */
static bool has_projection(const mj_tensors *tensors, const mj_mlp *mlp, uint32_t projection)
{
    char name[MJ_NAME_SIZE];
    if (!mlp->spelling->names[projection])
        return false;
    mj_name_projection(mlp, projection, 0, name);
    if (mlp->spelling->storage == MJ_MODULES)
        return has_module(tensors, name);
    /* A stacked bias does not count, since it may stand beside a module for each expert. */
    const size_t length = strlen(name);
    for (const mj_stored *s = mj_tensors_from(tensors, name);
         s < mj_tensors_end(tensors) && !strncmp(s->tensor.name, name, length); s++)
        if (strcmp(s->tensor.name + length, "_bias") != 0)
            return true;
    return false;
}

/* Takes the spelling if more of its names exist than of the one in `best`. */
static void try_spelling(const mj_tensors *tensors, const char *prefix, const mj_spelling *spelling,
                         mj_mlp *best, int *best_count)
{
    mj_mlp mlp = {.spelling = spelling};
    int count = 0;
    snprintf(mlp.prefix, sizeof mlp.prefix, "%s", prefix);
    for (uint32_t projection = 0; projection < MOEJIT_SHARED; projection++)
        count += has_projection(tensors, &mlp, projection);
    if (count > *best_count) {
        mlp.is_fused = has_projection(tensors, &mlp, MOEJIT_GATE_UP) || !spelling->names[MOEJIT_UP];
        *best = mlp;
        *best_count = count;
    }
}

static const char *own_block(const moejit_checkpoint *c)
{
    const mj_architecture *row = c->model.row;
    return row->naming.block ? row->naming.block : row->gguf ? "" : "mlp.";
}

/* Returns whether the layer has any tensor of routed experts. */
static bool search_routed(mj_block *block)
{
    const moejit_checkpoint *c = block->checkpoint;
    const mj_spelling *own = c->model.row->naming.routed;
    char name[sizeof block->name], prefix[MJ_PREFIX_SIZE];
    int count = 0;
    snprintf(block->name, sizeof block->name, "%s", own_block(c));
    name_part(block, ".", prefix);
    if (own)
        try_spelling(&c->tensors, prefix, own, &block->routed, &count);
    for (const char *rest = c->container->blocks;
         !count && (rest = mj_next_item(rest, " ", name, sizeof name));) {
        snprintf(block->name, sizeof block->name, "%s", strcmp(name, ".") ? name : "");
        name_part(block, ".", prefix);
        for (const mj_spelling *s = c->container->routed; s->names[MOEJIT_DOWN] && !count; s++)
            try_spelling(&c->tensors, prefix, s, &block->routed, &count);
        /* Experts under names that are not known are still experts, to be refused by name. */
        char experts[MJ_PREFIX_SIZE];
        name_part(block, "experts.", experts);
        if (!count && mj_tensors_have_prefix(&c->tensors, experts)) {
            count = -1;
            try_spelling(&c->tensors, prefix, c->container->routed, &block->routed, &count);
            return true;
        }
    }
    return count;
}

static bool imply_routed(mj_block *block)
{
    const moejit_checkpoint *c = block->checkpoint;
    const mj_spelling *own = c->model.row->naming.routed;
    bool is_sparse = false;
    snprintf(block->name, sizeof block->name, "%s", own_block(c));
    name_part(block, ".", block->routed.prefix);
    block->routed.spelling = own ? own : c->container->routed;
    block->routed.is_fused = !block->routed.spelling->names[MOEJIT_UP];
    return mj_read_sparsity(&c->model, block->layer, &is_sparse) == MOEJIT_OK && is_sparse;
}

static bool find_routed(const moejit_checkpoint *c, uint32_t layer, mj_block *block)
{
    *block = (mj_block){c, layer};
    snprintf(block->layer_prefix, sizeof block->layer_prefix, "%s%u.", c->root, layer);
    if (layer >= c->model.info.layers)
        return false;
    if (c->is_config_only)
        return imply_routed(block);
    return mj_tensors_have_prefix(&c->tensors, block->layer_prefix) && search_routed(block);
}

bool mj_has_experts(const moejit_checkpoint *checkpoint, uint32_t layer)
{
    mj_block block;
    return find_routed(checkpoint, layer, &block);
}

/* Fills in an MLP whose spelling has been found. */
static moejit_status measure_mlp(const moejit_checkpoint *c, mj_mlp *mlp, uint32_t experts,
                                 uint32_t inputs, uint32_t width)
{
    const mj_model *model = &c->model;
    mlp->experts = experts;
    mlp->inputs = inputs;
    mlp->width = width;
    mlp->is_gated = !mj_has_trait(model, MJ_UNGATED);
    mlp->is_fused &= mlp->is_gated;
    mlp->is_interleaved = mlp->is_fused && (mlp->spelling->storage == MJ_INTERLEAVED_STACKS ||
                                            mj_has_trait(model, MJ_INTERLEAVED));
    if (!c->container->tensors_decide)
        return MOEJIT_OK;
    char name[MJ_NAME_SIZE];
    mj_name_projection(mlp, MOEJIT_DOWN, 0, name);
    const mj_stored *down = mj_tensors_find(&c->tensors, "%s.weight", name);
    if (!down || !down->ggml_columns || down->ggml_columns > MJ_MAX_WIDTH)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "tensor %s.weight is missing, or its width is not 1 to %d", name,
                       MJ_MAX_WIDTH);
    mlp->width = (uint32_t)down->ggml_columns;
    return MOEJIT_OK;
}

static moejit_status measure_routed(mj_block *block)
{
    const moejit_checkpoint_info *info = &block->checkpoint->model.info;
    return measure_mlp(block->checkpoint, &block->routed, info->experts,
                       (uint32_t)mj_or(info->latent, info->hidden), info->intermediate);
}

static bool find_first_block(const moejit_checkpoint *c, mj_block *block)
{
    for (uint32_t layer = 0; layer < c->model.info.layers; layer++)
        if (find_routed(c, layer, block))
            return true;
    return false;
}

static moejit_status search_root(moejit_checkpoint *c)
{
    char found[sizeof c->root] = "";
    mj_block block;
    for (const char *rest = c->container->roots;
         (rest = mj_next_item(rest, " ", c->root, sizeof c->root));) {
        if (!mj_tensors_have_prefix(&c->tensors, c->root) || !find_first_block(c, &block))
            continue;
        if (found[0])
            return mj_fail(MOEJIT_ERR_CORRUPT,
                           "there are experts under both %s and %s, so it is not clear which are "
                           "the model's",
                           found, c->root);
        memcpy(found, c->root, sizeof found);
    }
    memcpy(c->root, found, sizeof found);
    return MOEJIT_OK;
}

moejit_status mj_locate_layers(moejit_checkpoint *c)
{
    mj_block block;
    bool is_sparse;
    if (c->is_config_only)
        MJ_TRY(mj_read_sparsity(&c->model, 0, &is_sparse)); /* which checks the keys' values */
    MJ_TRY(c->is_config_only ? mj_survey_config(c) : search_root(c));
    if (!find_first_block(c, &block))
        return c->container->tensors_decide
                   ? mj_fail(
                         MOEJIT_ERR_UNSUPPORTED,
                         "there is no ffn_down_exps tensor; is this a Mixture-of-Experts model?")
                   : MOEJIT_OK;
    MJ_TRY(measure_routed(&block));
    c->model.info.intermediate = block.routed.width;
    c->model.info.interleaved = block.routed.is_interleaved;
    return MOEJIT_OK;
}

moejit_status mj_locate_experts(const moejit_checkpoint *checkpoint, uint32_t layer,
                                mj_block *block)
{
    MJ_REQUIRE(checkpoint);
    const mj_model *model = &checkpoint->model;
    if (layer >= model->info.layers)
        return mj_fail(MOEJIT_ERR_INVALID, "there is no layer %u: the checkpoint has %u", layer,
                       model->info.layers);
    if (!find_routed(checkpoint, layer, block))
        return mj_fail(MOEJIT_ERR_INVALID, "layer %u has no experts", layer);
    if (model->row->refusal)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "moejit can't run the experts of %s: %s",
                       model->name, model->row->refusal);
    return measure_routed(block);
}

/* Leaves `name` empty if none of the alternatives exists. */
static void find_part(const mj_block *block, const char *alternatives, bool is_module,
                      char name[MJ_PREFIX_SIZE])
{
    const moejit_checkpoint *c = block->checkpoint;
    char part[MJ_KEY_SIZE];
    while (alternatives && (alternatives = mj_next_item(alternatives, " ", part, sizeof part))) {
        name_part(block, part, name);
        if (c->is_config_only || (is_module ? has_module(&c->tensors, name)
                                            : !!mj_tensors_find(&c->tensors, "%s", name)))
            return;
    }
    name[0] = '\0';
}

static moejit_status require_part(const mj_block *block, const char *alternatives, bool is_module,
                                  const char *what, char name[MJ_PREFIX_SIZE])
{
    find_part(block, alternatives, is_module, name);
    if (name[0])
        return MOEJIT_OK;
    return mj_fail(MOEJIT_ERR_CORRUPT, "%s calls for %s, but %s%s has none of: %s",
                   block->checkpoint->model.name, what, block->layer_prefix, block->name,
                   alternatives);
}

static void search_shared(mj_block *block)
{
    const moejit_checkpoint *c = block->checkpoint;
    char part[MJ_KEY_SIZE], prefix[MJ_PREFIX_SIZE];
    int count = 0;
    for (const char *rest = c->container->shared_prefixes;
         !count && (rest = mj_next_item(rest, " ", part, sizeof part));) {
        name_part(block, part, prefix);
        for (const mj_spelling *s = c->container->shared; s->names[MOEJIT_DOWN]; s++)
            try_spelling(&c->tensors, prefix, s, &block->shared, &count);
    }
}

static moejit_status locate_shared(mj_block *block)
{
    const moejit_checkpoint *c = block->checkpoint;
    const mj_model *model = &c->model;
    const bool is_unknown = mj_has_trait(model, MJ_UNKNOWN);
    const bool may_have = is_unknown || (model->row->gguf && model->row->shared_experts.keys);
    const char *own = model->row->naming.shared;
    uint32_t width;
    MJ_TRY(mj_read_shared_width(model, block->layer, &width));
    if (c->is_config_only && width) {
        name_part(block, own ? own : "shared_experts.", block->shared.prefix);
        block->shared.spelling = c->container->shared;
    } else if (width || may_have) {
        search_shared(block);
    }
    if (!block->shared.spelling && width)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "the settings of %s call for a shared expert, but %s%s has none",
                       model->name, block->layer_prefix, block->name);
    if (!block->shared.spelling)
        return MOEJIT_OK;
    if (mj_has_trait(model, MJ_SHARED_GATE))
        MJ_TRY(require_part(block, c->container->shared_gates, true, "a gate on its shared expert",
                            block->shared_gate));
    else if (is_unknown && !c->is_config_only)
        find_part(block, c->container->shared_gates, true, block->shared_gate);
    return measure_mlp(c, &block->shared, 1, model->info.hidden,
                       (uint32_t)mj_or(width, model->info.intermediate));
}

static moejit_status locate_latent(mj_block *block)
{
    const mj_container *container = block->checkpoint->container;
    const mj_model *model = &block->checkpoint->model;
    bool has_norm;
    if (!model->info.latent)
        return MOEJIT_OK;
    MJ_TRY(require_part(block, container->latent_in, true, "a projection to its latent size",
                        block->latent_in));
    MJ_TRY(require_part(block, container->latent_out, true, "a projection from its latent size",
                        block->latent_out));
    MJ_TRY(mj_read_flag(model, model->row->latent_norm, &has_norm));
    if (has_norm)
        return require_part(block, container->latent_norm, false, "a norm of its experts' sum",
                            block->latent_norm);
    if (container->tensors_decide && model->row->latent_epsilon.keys)
        find_part(block, container->latent_norm, false, block->latent_norm);
    return MOEJIT_OK;
}

moejit_status mj_locate_block(const moejit_checkpoint *checkpoint, uint32_t layer, mj_block *block)
{
    MJ_TRY(mj_locate_experts(checkpoint, layer, block));
    find_part(block, checkpoint->container->routers, true, block->router);
    find_part(block, checkpoint->model.row->naming.correction, false, block->correction);
    if (!block->correction[0])
        find_part(block, checkpoint->container->corrections, false, block->correction);
    MJ_TRY(locate_shared(block));
    return locate_latent(block);
}

moejit_status mj_locate_projection(const moejit_checkpoint *checkpoint, uint32_t layer,
                                   uint32_t projection, mj_block *block)
{
    MJ_TRY(projection < MOEJIT_SHARED ? mj_locate_experts(checkpoint, layer, block)
                                      : mj_locate_block(checkpoint, layer, block));
    if (projection > MOEJIT_LATENT_OUT)
        return mj_fail(MOEJIT_ERR_INVALID, "projection %u is not a moejit_projection", projection);
    if (mj_is_latent(projection))
        return block->latent_in[0]
                   ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_INVALID, "layer %u has no latent projections", layer);

    const mj_mlp *mlp = mj_mlp_with(block, projection);
    const uint32_t own = projection % MOEJIT_SHARED;
    if (!mlp->spelling)
        return mj_fail(MOEJIT_ERR_INVALID, "layer %u has no shared expert", layer);
    if (!mlp->is_gated && (own == MOEJIT_GATE || own == MOEJIT_GATE_UP))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the experts of layer %u have no gate: ask for MOEJIT_UP", layer);
    if (mlp->is_fused && (own == MOEJIT_GATE || own == MOEJIT_UP))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "layer %u stores gate and up as one tensor: ask for MOEJIT_GATE_UP", layer);
    return MOEJIT_OK;
}
