/* The host's part of `moejit run`: it makes random input, and routes it. */
#include "cli/run/run.h"

#include "formats/random.h"
#include "gemm/routing.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_DRAWS = 4 };

moejit_status run_host_block(run *r, uint64_t bytes, void *block)
{
    void *made = *(void **)block = calloc(bytes + 1, 1);
    mj_buffer_append(&r->host_blocks, &made, sizeof made);
    return made ? MOEJIT_OK
                : mj_fail(MOEJIT_ERR_NO_MEMORY, "cannot allocate %zu bytes on the host",
                          (size_t)bytes);
}

static void make_logits(const run *r, const moejit_tensor *weight, const moejit_tensor *bias,
                        size_t count, size_t token, float *logits)
{
    for (size_t i = 0; i < count; i++) {
        double sum = bias->data ? mj_load_number(bias->data, bias->type, i) : 0;
        for (size_t k = 0; k < r->hidden; k++)
            sum += r->input[token * r->hidden + k] *
                   mj_load_number(weight->data, weight->type, i * r->hidden + k);
        logits[i] = (float)sum;
    }
}

static moejit_status copy_as_floats(run *r, const moejit_tensor *tensor, const float **floats)
{
    MJ_TRY(run_host_block(r, 4 * tensor->shape[0], floats));
    return moejit_convert((void *)*floats, MOEJIT_TYPE_F32, tensor->data, tensor->type,
                          tensor->shape[0]);
}

static moejit_status draw_token(run *r, size_t token, uint64_t *seed)
{
    void *row = (char *)r->args.input + token * r->hidden * mj_type_bytes(r->desc.type);
    mj_random_numbers(row, r->desc.type, r->hidden, seed);
    return moejit_convert(r->input + token * r->hidden, MOEJIT_TYPE_F32, row, r->desc.type,
                          r->hidden);
}

static moejit_status choose(const run *r, const float *logits, int32_t *ids, float *weights)
{
    const moejit_layer_desc *d = &r->desc;
    return moejit_reference_route(
        &(moejit_route_desc){sizeof(moejit_route_desc), d->experts, d->top_k, d->router},
        &(moejit_route_args){sizeof(moejit_route_args), 1, logits, 0, r->args.correction, ids,
                             weights});
}

/* Whether the chosen experts stay so when their logits fall by more than the GPU's rounding. */
static moejit_status check_margin(const run *r, float *logits, const int32_t *ids, bool *is_clear)
{
    int32_t again[MOEJIT_MAX_ROUTER_TOP_K];
    float weights[MOEJIT_MAX_ROUTER_TOP_K], largest = 0;
    uint32_t kept = 0;
    for (uint32_t expert = 0; expert < r->desc.experts; expert++)
        largest = fmaxf(largest, fabsf(logits[expert]));
    for (uint32_t slot = 0; slot < r->desc.top_k; slot++)
        logits[ids[slot]] -= 1e-4f * largest;
    MJ_TRY(choose(r, logits, again, weights));
    for (uint32_t i = 0; i < r->desc.top_k * r->desc.top_k; i++)
        kept += ids[i / r->desc.top_k] == again[i % r->desc.top_k];
    *is_clear = kept == r->desc.top_k;
    return MOEJIT_OK;
}

/* The GPU makes its own logits, and at a near tie it may rightly choose other experts than the
 * reference. So such a token is drawn again. */
static moejit_status route(run *r, const moejit_router_tensors *tensors, uint64_t *seed)
{
    const moejit_layer_desc *d = &r->desc;
    float *logits;
    MJ_TRY(run_host_block(r, 4ul * d->experts, &logits));
    if (d->router.correction)
        MJ_TRY(copy_as_floats(r, &tensors->correction, &r->args.correction));
    for (size_t token = 0; token < r->tokens; token++) {
        int32_t *ids = r->ids + token * d->top_k;
        bool is_clear = false;
        for (int draw = 0; !is_clear && draw < MOST_DRAWS; draw++) {
            if (draw)
                MJ_TRY(draw_token(r, token, seed));
            make_logits(r, &tensors->weight, &tensors->bias, d->experts, token, logits);
            MJ_TRY(choose(r, logits, ids, r->weights + token * d->top_k));
            MJ_TRY(check_margin(r, logits, ids, &is_clear));
        }
    }
    return MOEJIT_OK;
}

static void route_at_random(run *r)
{
    mj_random_routing(r->ids, r->tokens, r->desc.experts, r->desc.top_k);
    for (size_t i = 0; i < (size_t)r->tokens * r->desc.top_k; i++)
        r->weights[i] = 1.0f / (float)r->desc.top_k;
    r->args.ids = r->ids;
    r->args.weights = r->weights;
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
    for (size_t token = 0; token < r->tokens; token++)
        MJ_TRY(draw_token(r, token, &seed));
    if (r->desc.router.scoring || r->desc.shared_gate || r->desc.latent.norm_epsilon > 0)
        MJ_TRY(moejit_checkpoint_router(r->checkpoint, r->layer, &tensors));
    if (r->desc.latent.norm_epsilon > 0)
        MJ_TRY(copy_as_floats(r, &tensors.latent_norm, &r->args.latent.norm_weight));
    if (r->desc.router.scoring)
        MJ_TRY(route(r, &tensors, &seed));
    else
        route_at_random(r);
    if (!r->desc.shared_gate)
        return MOEJIT_OK;
    float *logits;
    MJ_TRY(run_host_block(r, 4ul * r->tokens, &logits));
    for (size_t token = 0; token < r->tokens; token++)
        make_logits(r, &tensors.shared_gate, &(moejit_tensor){0}, 1, token, logits + token);
    r->args.shared_logits = logits;
    return MOEJIT_OK;
}
