/* A layer's plan: the plans of its parts, and where its buffers lie. */
#pragma once

#include "desc/layer.h"
#include "moe/ops.h"

/* One way to run an MLP, for token counts up to `last_tokens`. */
typedef struct mj_variant {
    uint32_t last_tokens;
    bool unsorted;
    bool quantizes; /* whether `up` quantizes the hidden rows itself */
    moejit_plan *linears[MJ_LINEARS];
} mj_variant;

enum { MJ_MAX_VARIANTS = 3 };

typedef struct mj_mlp_plan {
    uint32_t variant_count;
    mj_variant variants[MJ_MAX_VARIANTS];
    moejit_plan *quantizers[MJ_LINEARS]; /* of the input of up, and of down */
} mj_mlp_plan;

/* The parts' plans belong to `base`. Those that the layer lacks are NULL. */
typedef struct mj_layer_plan {
    moejit_plan base;
    mj_layer_shape shape;
    moejit_plan *route, *sort, *combine;
    moejit_plan *norm, *add_shared; /* before and after latent.out */
    mj_mlp_plan mlps[MJ_MLPS_AND_LATENT];
    bool sorts_input; /* whether quantizing the routed tokens also puts them in sorted order */
} mj_layer_plan;

static inline bool mj_sorts_input(const mj_layer_plan *plan, int mlp, int linear)
{
    return plan->sorts_input && mlp == MJ_ROUTED && linear != MJ_DOWN;
}

/* The rows of a linear's quantized input. */
static inline uint64_t mj_quantized_rows(const mj_layer_plan *plan, int mlp, int linear,
                                         uint32_t tokens)
{
    return mj_linear_rows(&plan->shape, mlp, mj_sorts_input(plan, mlp, linear) ? MJ_DOWN : linear,
                          tokens);
}

extern const mj_op mj_layer_op;

moejit_status mj_norm_plan(moejit_context *context, const mj_layer_shape *shape,
                           moejit_plan **plan);
moejit_status mj_norm_enqueue(moejit_plan *plan, mj_norm_params params, mj_queue *queue);

/* A combine with one row for each token, in the tokens' order. mj_combine_enqueue() runs it. */
moejit_status mj_add_shared_plan(moejit_context *context, const mj_layer_shape *shape,
                                 moejit_plan **plan);

/* Offsets in the workspace, for one chunk. The buffers of `mlps` overlap, since those run in turn.
 */
typedef struct mj_layer_space {
    uint64_t ids, weights, sorted, positions, counters, routed, shared;
    uint64_t latent_input,
        latent_sum; /* what the routed experts take and give, with a latent size */
    struct mj_mlp_space {
        uint64_t codes[MJ_LINEARS], scales[MJ_LINEARS]; /* of quantized input */
        uint64_t gate, hidden, gemm, gemm_bytes;
    } mlps[MJ_MLPS_AND_LATENT];
    uint64_t bytes;
} mj_layer_space;

mj_layer_space mj_layer_space_of(const mj_layer_plan *plan, uint32_t tokens);

/* Between the rows of a buffer in the workspace. A chunk of a row is then one cache line. */
static inline uint64_t mj_padded_row(uint64_t columns, uint32_t type)
{
    return mj_round_up(columns * mj_type_bytes(type), 128);
}
