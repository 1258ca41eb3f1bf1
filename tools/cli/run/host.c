/* The host's part of `moejit run`: it makes random input, and routes it. */
#include "cli/run/run.h"

#include "formats/random.h"
#include "gemm/routing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

moejit_status run_host_block(run *r, uint64_t bytes, void *block)
{
    void *made = *(void **)block = calloc(bytes + 1, 1);
    mj_buffer_append(&r->host_blocks, &made, sizeof made);
    return made ? MOEJIT_OK
                : mj_fail(MOEJIT_ERR_NO_MEMORY, "cannot allocate %zu bytes on the host",
                          (size_t)bytes);
}

run_linear run_linear_of(const run *r, int index, moejit_layer_args *args)
{
    static const moejit_matrix none;
    const run_linear latents[MJ_LINEARS] = {
        {0, 0, &none, NULL},
        {MOEJIT_LATENT_IN, 1, &r->desc.latent.in.weights, &args->latent.in},
        {MOEJIT_LATENT_OUT, 1, &r->desc.latent.out.weights, &args->latent.out}};
    if (index / MJ_LINEARS == MJ_LATENT)
        return latents[index % MJ_LINEARS];
    const bool shared = index / MJ_LINEARS == MJ_SHARED;
    const moejit_mlp *mlp = shared ? &r->desc.shared : &r->desc.routed;
    moejit_mlp_args *given = shared ? &args->shared : &args->routed;
    const uint32_t first = shared ? MOEJIT_SHARED : 0, experts = shared ? 1 : r->desc.experts;
    const uint32_t up = mlp->gating <= MOEJIT_GATING_INTERLEAVED ? MOEJIT_GATE_UP : MOEJIT_UP;
    const run_linear linears[MJ_LINEARS] = {
        {first + MOEJIT_GATE, experts, &mlp->gate.weights, &given->gate},
        {first + up, experts, &mlp->up.weights, &given->up},
        {first + MOEJIT_DOWN, experts, &mlp->down.weights, &given->down}};
    return linears[index % MJ_LINEARS];
}

static moejit_status make_logits(run *r, const moejit_tensor *weight, const moejit_tensor *bias,
                                 size_t count, const void **out)
{
    float *logits;
    MJ_TRY(run_host_block(r, 4 * count * r->tokens, &logits));
    for (size_t i = 0; i < count * r->tokens; i++) {
        double sum = bias->data ? mj_load_number(bias->data, bias->type, i % count) : 0;
        for (size_t k = 0; k < r->hidden; k++)
            sum += r->input[i / count * r->hidden + k] *
                   mj_load_number(weight->data, weight->type, i % count * r->hidden + k);
        logits[i] = (float)sum;
    }
    *out = logits;
    return MOEJIT_OK;
}

static moejit_status copy_as_floats(run *r, const moejit_tensor *tensor, const float **floats)
{
    MJ_TRY(run_host_block(r, 4 * tensor->shape[0], floats));
    return moejit_convert((void *)*floats, MOEJIT_TYPE_F32, tensor->data, tensor->type,
                          tensor->shape[0]);
}

static moejit_status route(run *r, const moejit_router_tensors *tensors)
{
    const moejit_layer_desc *d = &r->desc;
    moejit_layer_args *a = &r->args;
    if (!d->router.scoring) {
        mj_random_routing(r->ids, r->tokens, d->experts, d->top_k);
        for (size_t i = 0; i < (size_t)r->tokens * d->top_k; i++)
            r->weights[i] = 1.0f / (float)d->top_k;
        a->ids = r->ids;
        a->weights = r->weights;
        return MOEJIT_OK;
    }
    MJ_TRY(make_logits(r, &tensors->weight, &tensors->bias, d->experts, &a->logits));
    if (d->router.correction)
        MJ_TRY(copy_as_floats(r, &tensors->correction, &a->correction));
    return moejit_reference_route(
        &(moejit_route_desc){sizeof(moejit_route_desc), d->experts, d->top_k, d->router},
        &(moejit_route_args){sizeof(moejit_route_args), r->tokens, a->logits, 0, a->correction,
                             r->ids, r->weights});
}

moejit_status run_make_input(run *r)
{
    const uint64_t count = (uint64_t)r->tokens * r->hidden;
    moejit_router_tensors tensors = {.struct_size = sizeof tensors};
    uint64_t seed = 1;
    int32_t routes;
    r->args = (moejit_layer_args){.struct_size = sizeof r->args, .tokens = r->tokens};
    MJ_TRY(mj_count_routes(r->tokens, r->desc.top_k, &routes));
    MJ_TRY(run_host_block(r, 4 * count, &r->args.input));
    MJ_TRY(run_host_block(r, 4 * count, &r->input));
    MJ_TRY(run_host_block(r, 4ul * (uint32_t)routes, &r->ids));
    MJ_TRY(run_host_block(r, 4ul * (uint32_t)routes, &r->weights));
    mj_random_numbers((void *)r->args.input, r->desc.type, count, &seed);
    MJ_TRY(moejit_convert(r->input, MOEJIT_TYPE_F32, r->args.input, r->desc.type, count));
    if (r->desc.router.scoring || r->desc.shared_gate || r->desc.latent.norm_epsilon > 0)
        MJ_TRY(moejit_checkpoint_router(r->checkpoint, r->layer, &tensors));
    if (r->desc.latent.norm_epsilon > 0)
        MJ_TRY(copy_as_floats(r, &tensors.latent_norm, &r->args.latent.norm_weight));
    if (r->desc.shared_gate)
        MJ_TRY(
            make_logits(r, &tensors.shared_gate, &(moejit_tensor){0}, 1, &r->args.shared_logits));
    return route(r, &tensors);
}
