/* `moejit run` on the host: the input, and the reference. */
#include "run.h"

#include "formats/random.h"
#include "ops/routing.h"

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
    const bool shared = index / MJ_LINEARS == MJ_SHARED;
    const moejit_mlp *mlp = shared ? &r->desc.shared : &r->desc.routed;
    moejit_mlp_args *given = shared ? &args->shared : &args->routed;
    const uint32_t first = shared ? MOEJIT_SHARED : 0, experts = shared ? 1 : r->desc.experts;
    const uint32_t up = mlp->gating == MOEJIT_GATING_SEPARATE ? MOEJIT_UP : MOEJIT_GATE_UP;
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
    if (d->router.correction) {
        MJ_TRY(run_host_block(r, 4ul * d->experts, &a->correction));
        MJ_TRY(moejit_convert((void *)a->correction, MOEJIT_TYPE_F32, tensors->correction.data,
                              tensors->correction.type, d->experts));
    }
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
    MJ_TRY(moejit_checkpoint_router(r->checkpoint, r->layer, &tensors));
    if (r->desc.shared_gate)
        MJ_TRY(
            make_logits(r, &tensors.shared_gate, &(moejit_tensor){0}, 1, &r->args.shared_logits));
    return route(r, &tensors);
}

/* Loads one routed expert, and the shared one if the descriptor has it. */
static moejit_status load_expert(run *r, uint32_t expert, int linears, moejit_layer_args *args)
{
    for (int i = 0; i < linears; i++) {
        const run_linear l = run_linear_of(r, i, args);
        const uint32_t index = i < MJ_LINEARS ? expert : 0;
        moejit_tensor bias;
        if (!l.matrix->n)
            continue;
        const uint64_t bytes = moejit_matrix_bytes(l.matrix);
        if (!l.args->weights)
            MJ_TRY(run_host_block(r, bytes, &l.args->weights));
        MJ_TRY(moejit_checkpoint_load(r->checkpoint, &(moejit_load_args){sizeof(moejit_load_args),
                                                                         {r->layer},
                                                                         l.projection,
                                                                         index,
                                                                         1,
                                                                         .matrix = l.matrix,
                                                                         (void *)l.args->weights,
                                                                         bytes}));
        MJ_TRY(moejit_checkpoint_bias(r->checkpoint, r->layer, l.projection, &bias));
        l.args->bias = bias.data ? (const char *)bias.data +
                                       (uint64_t)index * l.matrix->n * mj_type_bytes(bias.type)
                                 : NULL;
    }
    return MOEJIT_OK;
}

/* One expert at a time, as a rank of an expert-parallel host would, so that the host holds one
 * expert's weights. The first brings the shared expert. */
moejit_status run_reference(run *r, float *output)
{
    const uint64_t count = (uint64_t)r->tokens * r->hidden,
                   routes = (uint64_t)r->tokens * r->desc.top_k;
    moejit_layer_desc desc = r->desc;
    moejit_layer_args args = {sizeof args,
                              r->tokens,
                              r->input,
                              .ids = r->ids,
                              .weights = r->weights,
                              .shared_logits = r->args.shared_logits};
    int32_t *map;
    desc.type = MOEJIT_TYPE_F32;
    desc.router = (moejit_router){0};
    desc.global_experts = desc.experts;
    desc.experts = 1;
    MJ_TRY(run_host_block(r, 4 * count, &args.output));
    MJ_TRY(run_host_block(r, 4ul * desc.global_experts, &map));
    args.expert_map = map;
    for (uint32_t e = 0; e < desc.global_experts; e++) {
        uint64_t route = 0;
        cli_progress(NULL, "the CPU reference: expert", e + 1, desc.global_experts);
        while (route < routes && r->ids[route] != (int32_t)e)
            route++;
        if (route == routes)
            continue;
        for (uint32_t other = 0; other < desc.global_experts; other++)
            map[other] = other == e ? 0 : -1;
        MJ_TRY(load_expert(r, e, desc.shared.down.weights.n ? MJ_MLPS * MJ_LINEARS : MJ_LINEARS,
                           &args));
        MJ_TRY(moejit_reference_layer(&desc, &args));
        for (uint64_t i = 0; i < count; i++)
            output[i] += ((const float *)args.output)[i];
        desc.shared = (moejit_mlp){0};
        desc.shared_gate = 0;
        args.shared = (moejit_mlp_args){0};
        args.shared_logits = NULL;
    }
    return MOEJIT_OK;
}
