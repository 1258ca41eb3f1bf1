/* The list of a layer's launches, and making a plan from it. */
#include "moe/layer_plan.h"

#include "moe/layer_variants.h"

enum { MOST_CHUNK_TOKENS = 32768 };

/* Every launch that a layer can have, in the order in which they run. Each kind leaves out the
 * entries that a given layer does not need. A quantizer writes its linear's codes and scales, and
 * the linear then reads those in place of its `input`. */
static const mj_layer_launch entries[] = {
    {&mj_linear_launch, MJ_LAYER_INPUT, MJ_LOGITS, MJ_ROUTER, MJ_UP},
    {&mj_route_launch},
    {&mj_sort_launch},

    {&mj_quantize_launch, MJ_LAYER_INPUT, MJ_UP_CODES, MJ_SHARED, MJ_UP},
    {&mj_linear_launch, MJ_LAYER_INPUT, MJ_GATE_OUTPUT, MJ_SHARED, MJ_GATE},
    {&mj_linear_launch, MJ_LAYER_INPUT, MJ_HIDDEN, MJ_SHARED, MJ_UP},
    {&mj_quantize_launch, MJ_HIDDEN, MJ_DOWN_CODES, MJ_SHARED, MJ_DOWN},
    {&mj_linear_launch, MJ_HIDDEN, MJ_SHARED_OUTPUT, MJ_SHARED, MJ_DOWN},

    {&mj_quantize_launch, MJ_LAYER_INPUT, MJ_UP_CODES, MJ_LATENT, MJ_UP},
    {&mj_linear_launch, MJ_LAYER_INPUT, MJ_ROUTED_INPUT, MJ_LATENT, MJ_UP},

    {&mj_quantize_launch, MJ_ROUTED_INPUT, MJ_UP_CODES, MJ_ROUTED, MJ_UP},
    {&mj_linear_launch, MJ_ROUTED_INPUT, MJ_GATE_OUTPUT, MJ_ROUTED, MJ_GATE},
    {&mj_linear_launch, MJ_ROUTED_INPUT, MJ_GATE_OUTPUT, MJ_ROUTED, MJ_GATE, .is_second = true},
    {&mj_linear_launch, MJ_ROUTED_INPUT, MJ_HIDDEN, MJ_ROUTED, MJ_UP},
    {&mj_linear_launch, MJ_ROUTED_INPUT, MJ_HIDDEN, MJ_ROUTED, MJ_UP, .is_second = true},
    {&mj_quantize_launch, MJ_HIDDEN, MJ_DOWN_CODES, MJ_ROUTED, MJ_DOWN},
    {&mj_linear_launch, MJ_HIDDEN, MJ_ROUTED_OUTPUT, MJ_ROUTED, MJ_DOWN},
    {&mj_linear_launch, MJ_HIDDEN, MJ_ROUTED_OUTPUT, MJ_ROUTED, MJ_DOWN, .is_second = true},
    {&mj_combine_launch, MJ_ROUTED_OUTPUT, MJ_ROUTED_SUM},

    {&mj_norm_launch, MJ_ROUTED_SUM, MJ_ROUTED_SUM},
    {&mj_quantize_launch, MJ_ROUTED_SUM, MJ_DOWN_CODES, MJ_LATENT, MJ_DOWN},
    {&mj_linear_launch, MJ_ROUTED_SUM, MJ_LAYER_OUTPUT, MJ_LATENT, MJ_DOWN},
    {&mj_add_shared_launch, MJ_LAYER_OUTPUT, MJ_LAYER_OUTPUT},
};

/* Each linear of the shared MLP, and each format of a routed one, is planned once for each of its
 * variants, and the route may be planned twice. */
_Static_assert(MJ_COUNT(entries) + 1 + (size_t)(MJ_MLPS + 1) * MJ_LINEARS * (MJ_MAX_VARIANTS - 1) <=
                   MJ_MAX_PARTS,
               "a plan has no room for all the launches of a layer");

/* Where a layer lacks the launch on the far side of a buffer, the buffer is the caller's own. */
static mj_layer_buffer resolve(const mj_layer_shape *shape, mj_layer_buffer buffer)
{
    switch (buffer) {
    case MJ_ROUTED_INPUT: return mj_has_latent(shape) ? buffer : MJ_LAYER_INPUT;
    case MJ_ROUTED_OUTPUT: return mj_combines(shape) ? buffer : MJ_LAYER_OUTPUT;
    case MJ_ROUTED_SUM: return mj_has_latent(shape) ? buffer : MJ_LAYER_OUTPUT;
    default: return buffer;
    }
}

void mj_add_launch(mj_layer_plan *plan, mj_layer_launch launch, const char *name, uint32_t first,
                   uint32_t last)
{
    launch.part = (mj_plan_part){name, launch.part.plan, first, last};
    plan->launches[plan->launch_count++] = launch;
}

static moejit_status plan_launches(mj_layer_plan *plan)
{
    for (int mlp = 0; mlp < MJ_LINEAR_SETS; mlp++)
        MJ_TRY(mj_choose_variants(plan, mlp));
    plan->variants[MJ_ROUTER].absorbed_tokens =
        mj_fused_route_tokens(plan->base.context, &plan->shape);
    for (size_t i = 0; i < MJ_COUNT(entries); i++) {
        mj_layer_launch entry = entries[i];
        entry.input = resolve(&plan->shape, entry.input);
        entry.output = resolve(&plan->shape, entry.output);
        MJ_TRY(entry.kind->plan(plan, entry));
    }
    return MOEJIT_OK;
}

/* moejit_plan_part() lists the router first, then each MLP (its linears by token count, then its
 * quantizers), then the rest. Launches with equal keys keep their order. */
static uint64_t part_key(const mj_layer_launch *launch)
{
    const uint64_t mlp_key = (uint64_t)(launch->mlp + 1) << 32;
    if (launch->kind == &mj_linear_launch)
        return mlp_key + launch->part.first;
    if (launch->kind == &mj_quantize_launch)
        return mlp_key + UINT32_MAX;
    return launch->kind == &mj_route_launch ? 0 : UINT64_MAX;
}

/* Makes the launches the plan's parts, which is how warming and inspection find them. */
static void add_parts(mj_layer_plan *plan)
{
    const mj_layer_launch *launches = plan->launches;
    uint32_t order[MJ_MAX_PARTS] = {0};
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        uint32_t at = i;
        for (; at && part_key(&launches[order[at - 1]]) > part_key(&launches[i]); at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    for (uint32_t i = 0; i < plan->launch_count; i++)
        mj_plan_add_part(&plan->base, launches[order[i]].part);
}

/* Places `count` regions one after another from `at`, and returns where they end. */
static uint64_t place(mj_region *regions, int count, uint64_t at)
{
    for (int i = 0; i < count; i++) {
        regions[i].at = at;
        at += mj_round_up(regions[i].bytes, 256);
    }
    return at;
}

void mj_lay_out_layer(const mj_layer_plan *plan, uint32_t tokens, mj_layer_space *space)
{
    /* A shorter chunk may run other launches in the same workspace, so all of them reserve. */
    *space = (mj_layer_space){0};
    for (const mj_layer_launch *l = plan->launches; l < plan->launches + plan->launch_count; l++)
        if (l->kind->reserve)
            l->kind->reserve(plan, l, tokens, space);

    const uint64_t common_bytes = place(space->regions, MJ_FIRST_MLP_BUFFER, 0);
    for (int mlp = 0; mlp < MJ_LINEAR_SETS; mlp++) {
        mj_region *own = &space->regions[mj_region_index(mlp, MJ_FIRST_MLP_BUFFER)];
        space->bytes = mj_max(space->bytes, place(own, MJ_MLP_BUFFERS, common_bytes));
    }
}

static uint64_t chunk_bytes(const mj_layer_plan *plan, uint32_t tokens)
{
    mj_layer_space space;
    mj_lay_out_layer(plan, tokens, &space);
    return space.bytes;
}

static uint64_t workspace_bytes(const moejit_plan *plan, uint32_t tokens)
{
    const uint32_t chunk_tokens = (uint32_t)mj_min(tokens, plan->chunk_tokens);
    return tokens ? chunk_bytes((const mj_layer_plan *)plan, chunk_tokens) : 0;
}

const mj_op mj_layer_op = {.name = "layer", .workspace_bytes = workspace_bytes};

/* Finds the longest chunk whose workspace is within the cap. With `capacity`, the host's counts
 * describe the whole batch, which therefore can't be cut into chunks. */
static moejit_status choose_chunk(mj_layer_plan *plan)
{
    const moejit_layer_desc *d = &plan->shape.desc;
    const uint64_t cap = mj_or(d->max_workspace_bytes, UINT64_MAX);
    const uint32_t longest = d->capacity ? MOEJIT_MAX_ROUTES / d->experts : MOST_CHUNK_TOKENS;
    uint32_t most = (uint32_t)mj_min(mj_or(d->max_tokens, longest), longest),
             fits = d->capacity ? most : 1;
    const uint64_t least = chunk_bytes(plan, fits);
    if (least > cap)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "max_workspace_bytes is %zu, but %s needs %zu",
                       (size_t)cap, d->capacity ? "a capacity of max_tokens" : "one token",
                       (size_t)least);
    while (fits < most) {
        const uint32_t middle = most - (most - fits) / 2;
        if (chunk_bytes(plan, middle) <= cap)
            fits = middle;
        else
            most = middle - 1;
    }
    plan->base.chunk_tokens = fits;
    return MOEJIT_OK;
}

moejit_status mj_plan_layer(moejit_context *context, const moejit_layer_desc *desc,
                            moejit_plan **plan)
{
    MJ_TRY(mj_plan_create(context, &mj_layer_op, sizeof(mj_layer_plan), plan));
    mj_layer_plan *made = (mj_layer_plan *)*plan;
    moejit_status status = mj_layer_shape_init(&made->shape, desc);
    if (status == MOEJIT_OK)
        status = plan_launches(made);
    add_parts(made); /* also after a failure, since destroying a plan destroys its parts */
    if (status == MOEJIT_OK)
        status = choose_chunk(made);
    if (status != MOEJIT_OK) {
        moejit_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}
