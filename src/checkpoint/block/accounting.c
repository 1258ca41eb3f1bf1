/* A tensor of the block that nothing uses means that the checkpoint is another model than the one
 * that moejit would run. Here each tensor is traced to a part of the block; the code that reads
 * that part refuses any suffix that it does not know. */
#include "checkpoint/block/block.h"

#include "checkpoint/architectures/settings.h"

#include <stdlib.h>
#include <string.h>

static bool ends_with(const char *text, const char *end)
{
    const size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && !strcmp(text + length - end_length, end);
}

/* Returns what follows the prefix; NULL if the text does not start with it. */
static const char *after(const char *text, const char *prefix)
{
    return text && !strncmp(text, prefix, strlen(prefix)) ? text + strlen(prefix) : NULL;
}

/* The reader of a module leaves every kind of bias to its caller, which knows only ".bias". */
static bool is_of_module(const char *name, const char *module)
{
    const char *suffix = module[0] ? after(name, module) : NULL;
    return suffix && suffix[0] == '.' && !ends_with(suffix, "_bias");
}

static bool is_of_projection(const char *name, const mj_mlp *mlp, uint32_t projection,
                             uint32_t experts)
{
    const char *pattern = mlp->spelling->names[projection], *rest = after(name, mlp->prefix);
    if (!pattern || !rest)
        return false;
    const char *number = strchr(pattern, '#');
    const size_t at = number ? (size_t)(number - pattern) : 0;
    const unsigned long expert = number && strlen(rest) > at ? strtoul(rest + at, NULL, 10) : 0;
    char own[MJ_NAME_SIZE];
    if (expert >= experts)
        return false;
    mj_name_projection(mlp, projection, (uint32_t)expert, own);
    if (mlp->spelling->storage == MJ_MODULES)
        return is_of_module(name, own);
    const char *suffix = after(name, own);
    return suffix && (!suffix[0] || suffix[0] == '.' || suffix[0] == '_');
}

static bool is_of_mlp(const char *name, const mj_mlp *mlp, uint32_t experts)
{
    if (!mlp->spelling)
        return false;
    if (is_of_projection(name, mlp, MOEJIT_DOWN, experts))
        return true;
    if (mlp->is_fused)
        return is_of_projection(name, mlp, MOEJIT_GATE_UP, experts);
    return is_of_projection(name, mlp, MOEJIT_UP, experts) ||
           (mlp->is_gated && is_of_projection(name, mlp, MOEJIT_GATE, experts));
}

static bool is_of_routed(const mj_block *block, const char *name)
{
    const mj_model *model = &block->checkpoint->model;
    const mj_mlp *mlp = &block->routed;
    const char *rest = after(name, mlp->prefix);
    if (rest && mj_has_trait(model, MJ_BIASES) && mj_is_listed(rest, MJ_STACKED_BIASES))
        return true;
    return is_of_mlp(name, mlp, mlp->experts * (mj_has_trait(model, MJ_VISION_EXPERTS) ? 2 : 1));
}

static bool is_of_other_part(const mj_block *block, const char *name)
{
    return is_of_mlp(name, &block->shared, 1) || is_of_module(name, block->shared_gate) ||
           is_of_module(name, block->router) || !strcmp(name, block->correction) ||
           is_of_module(name, block->latent_in) || is_of_module(name, block->latent_out) ||
           !strcmp(name, block->latent_norm);
}

/* For a known architecture, its row vouches that the rest of the block does not change what the
 * experts compute. For an unknown one, only a tensor's name can. */
static bool is_left_to_host(const mj_block *block, const char *name_in_layer, mj_scope scope)
{
    if (scope == MJ_WHOLE_BLOCK || !mj_has_trait(&block->checkpoint->model, MJ_UNKNOWN))
        return scope != MJ_WHOLE_BLOCK;
    const char *in_block = after(name_in_layer, block->name);
    const char *name = in_block ? in_block : name_in_layer;
    if (after(name, "gate.") || after(name, "router") || ends_with(name, "expert_bias") ||
        ends_with(name, "correction_bias"))
        return true;
    return scope == MJ_EXPERTS_ALONE && (strstr(name, "share") || !strstr(name, "expert"));
}

moejit_status mj_account_for_tensors(const mj_block *block, mj_scope scope)
{
    const moejit_checkpoint *c = block->checkpoint;
    const char *in_layer;
    if (c->is_config_only)
        return MOEJIT_OK;
    for (const mj_stored *s = mj_tensors_from(&c->tensors, block->layer_prefix);
         s < mj_tensors_end(&c->tensors) && (in_layer = after(s->tensor.name, block->layer_prefix));
         s++) {
        const char *name = s->tensor.name;
        const mj_region region = c->container->region_of(in_layer, block->name);
        /* Transformers saves a shared expert of width 0 as empty tensors. */
        if (region == MJ_OUTSIDE_BLOCK || is_of_routed(block, name) ||
            (!s->bytes && strstr(in_layer, "share")) || is_of_other_part(block, name) ||
            (region == MJ_IN_BLOCK && is_left_to_host(block, in_layer, scope)))
            continue;
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s has no place in a block of %s with %u experts and these "
                       "settings, and can't be left out",
                       name, c->model.name, c->model.info.experts);
    }
    return MOEJIT_OK;
}
