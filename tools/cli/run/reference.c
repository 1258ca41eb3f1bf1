/* `moejit run`'s reference. It takes one expert at a time, as a rank of an expert-parallel host
 * would, so that the host's memory holds only one expert's weights. */
#include "cli/run/run.h"

#include "formats/types.h"

#include <math.h>

/* The indices of mj_packed_linear_at() at which each MLP starts. */
enum { ROUTED = 0, SHARED = 3, LATENT = 6 };

/* Loads one expert of the MLP that starts at `first`, reusing the previous expert's memory. `desc`
 * has that expert's formats. */
static moejit_status load_mlp(run *r, const moejit_layer_desc *desc, int first, uint32_t expert,
                              moejit_layer_args *args)
{
    for (int i = first; i < first + MJ_LINEARS && i < MJ_PACKED_LINEARS; i++) {
        const mj_packed_linear l = mj_packed_linear_at(desc, args, i),
                               whole = mj_packed_linear_at(&r->desc, args, i);
        moejit_load_args load = {sizeof load, {r->layer}, l.projection, expert, 1};
        moejit_matrix other = whole.desc->weights;
        moejit_tensor bias;
        if (!l.desc->weights.n)
            continue;
        other.format = whole.second ? whole.second->format : other.format;
        load.matrix = &l.desc->weights;
        load.packed_bytes =
            mj_max(moejit_matrix_bytes(&whole.desc->weights), moejit_matrix_bytes(&other));
        if (!l.args->weights)
            MJ_TRY(run_host_block(r, load.packed_bytes, &l.args->weights));
        load.packed = (void *)l.args->weights;
        MJ_TRY(moejit_checkpoint_load(r->checkpoint, &load));
        MJ_TRY(moejit_checkpoint_bias(r->checkpoint, r->layer, l.projection, &bias));
        l.args->bias = bias.data ? (const char *)bias.data + (uint64_t)expert * l.desc->weights.n *
                                                                 mj_type_bytes(bias.type)
                                 : NULL;
    }
    return MOEJIT_OK;
}

/* Finds the places of the routed gate, up and down. One that has a single format gets none. */
static moejit_status find_places(run *r, int32_t *places[MJ_LINEARS])
{
    for (int i = 0; i < MJ_LINEARS; i++) {
        const mj_packed_linear l = mj_packed_linear_at(&r->desc, &r->args, i);
        places[i] = NULL;
        if (!l.second)
            continue;
        MJ_TRY(run_host_block(r, 4ul * l.experts, &places[i]));
        MJ_TRY(moejit_checkpoint_places(r->checkpoint, &(moejit_part_of_layer){r->layer},
                                        l.projection, places[i]));
    }
    return MOEJIT_OK;
}

static moejit_mlp mlp_of_expert(const run *r, int32_t *const places[MJ_LINEARS], uint32_t expert)
{
    const moejit_mixed *mixed = &r->desc.mixed;
    const moejit_second_format *seconds[] = {&mixed->gate, &mixed->up, &mixed->down};
    moejit_mlp mlp = r->desc.routed;
    moejit_linear *linears[] = {&mlp.gate, &mlp.up, &mlp.down};
    for (int i = 0; i < MJ_LINEARS; i++)
        if (places[i] && places[i][expert] < 0)
            linears[i]->weights.format = seconds[i]->format;
    return mlp;
}

static moejit_status add_layer(const moejit_layer_desc *desc, const moejit_layer_args *args,
                               float *sum)
{
    MJ_TRY(moejit_reference_layer(desc, args));
    for (uint64_t i = 0; i < (uint64_t)args->tokens * desc->routed.down.weights.n; i++)
        sum[i] += ((const float *)args->output)[i];
    return MOEJIT_OK;
}

static bool is_chosen(const run *r, uint32_t expert)
{
    for (uint64_t route = 0; route < (uint64_t)r->tokens * r->desc.top_k; route++)
        if (r->ids[route] == (int32_t)expert)
            return true;
    return false;
}

static moejit_status add_routed(run *r, const float *input, float *sum)
{
    moejit_layer_desc desc = {sizeof desc,
                              .experts = 1,
                              .top_k = r->desc.top_k,
                              .type = MOEJIT_TYPE_F32,
                              .routed = r->desc.routed,
                              .activation = r->desc.activation,
                              .weights_input = r->desc.weights_input,
                              .global_experts = r->desc.experts};
    moejit_layer_args args = {sizeof args, r->tokens, input, .ids = r->ids, .weights = r->weights};
    int32_t *map, *places[MJ_LINEARS];
    MJ_TRY(find_places(r, places));
    MJ_TRY(run_host_block(r, 4ul * r->tokens * desc.routed.down.weights.n, &args.output));
    MJ_TRY(run_host_block(r, 4ul * desc.global_experts, &map));
    args.expert_map = map;
    for (uint32_t e = 0; e < desc.global_experts; e++) {
        cli_progress(NULL, "the CPU reference: expert", e + 1, desc.global_experts);
        if (!is_chosen(r, e))
            continue;
        for (uint32_t other = 0; other < desc.global_experts; other++)
            map[other] = other == e ? 0 : -1;
        desc.routed = mlp_of_expert(r, places, e);
        MJ_TRY(load_mlp(r, &desc, ROUTED, e, &args));
        MJ_TRY(add_layer(&desc, &args, sum));
    }
    return MOEJIT_OK;
}

/* Runs the shared expert as a layer of one expert, which every token chooses. */
static moejit_status add_shared(run *r, float *sum)
{
    moejit_layer_desc desc = {sizeof desc, .experts = 1, .type = MOEJIT_TYPE_F32,
                              .routed = r->desc.shared, .activation = r->desc.activation};
    moejit_layer_args args = {sizeof args, r->tokens, r->input};
    const float *logits = r->args.shared_logits;
    float *weights;
    if (r->desc.shared_limit != 0)
        desc.activation.limit = r->desc.shared_limit;
    MJ_TRY(run_host_block(r, 4ul * r->tokens * r->hidden, &args.output));
    MJ_TRY(run_host_block(r, 4ul * r->tokens, &args.ids));
    MJ_TRY(run_host_block(r, 4ul * r->tokens, &weights));
    for (uint32_t token = 0; token < r->tokens; token++)
        weights[token] = logits ? 1 / (1 + expf(-logits[token])) : 1;
    args.weights = weights;
    MJ_TRY(load_mlp(r, &r->desc, SHARED, 0, &args));
    args.routed = args.shared;
    args.shared = (moejit_mlp_args){0};
    return add_layer(&desc, &args, sum);
}

static moejit_status project(const run *r, const moejit_linear *linear,
                             const moejit_linear_args *given, const float *input, void *output)
{
    const moejit_gemm_desc desc = {sizeof desc,
                                   .experts = 1,
                                   .weights = linear->weights,
                                   .input_type = MOEJIT_TYPE_F32,
                                   .bias_type = linear->bias_type,
                                   .grouping = MOEJIT_GROUPING_BATCHED};
    const moejit_gemm_args args = {sizeof args,    r->tokens,        given->weights,
                                   .input = input, .output = output, .bias = given->bias};
    return moejit_reference_gemm(&desc, &args);
}

static void apply_norm(const run *r, float *row, uint32_t size)
{
    double squares = 0;
    for (uint32_t i = 0; i < size; i++)
        squares += (double)row[i] * row[i];
    const double root = sqrt(squares / size + r->desc.latent.norm_epsilon);
    for (uint32_t i = 0; i < size; i++)
        row[i] = (float)(row[i] / root * r->args.latent.norm_weight[i]);
}

static moejit_status run_in_latent_size(run *r, float *output)
{
    const moejit_latent *latent = &r->desc.latent;
    const uint32_t size = latent->in.weights.n;
    moejit_layer_args args = {0};
    float *input, *sum;
    MJ_TRY(run_host_block(r, 4ul * r->tokens * size, &input));
    MJ_TRY(run_host_block(r, 4ul * r->tokens * size, &sum));
    MJ_TRY(load_mlp(r, &r->desc, LATENT, 0, &args));
    MJ_TRY(project(r, &latent->in, &args.latent.in, r->input, input));
    MJ_TRY(add_routed(r, input, sum));
    for (size_t token = 0; token < r->tokens && latent->norm_epsilon > 0; token++)
        apply_norm(r, sum + token * size, size);
    return project(r, &latent->out, &args.latent.out, sum, output);
}

moejit_status run_reference(run *r, float *output)
{
    MJ_TRY(r->desc.latent.in.weights.n ? run_in_latent_size(r, output)
                                       : add_routed(r, r->input, output));
    return r->desc.shared.down.weights.n ? add_shared(r, output) : MOEJIT_OK;
}
