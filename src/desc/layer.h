/* Checking a layer's descriptor and arguments, and the GEMMs that it consists of. The GPU op and
 * the reference share these. */
#pragma once

#include "desc/gemm.h"
#include "desc/router.h"

#include <moejit/quantize.h>

/* The latent projections are indexed as a third MLP, with no gate: `in` is its up, `out` is its
 * down, and the routed experts run where its activation would be. The router's linear is the up of
 * a fourth, which has nothing else. */
enum {
    MJ_ROUTED,
    MJ_SHARED,
    MJ_MLPS,
    MJ_LATENT = MJ_MLPS,
    MJ_MLPS_AND_LATENT,
    MJ_ROUTER = MJ_MLPS_AND_LATENT,
    MJ_LINEAR_SETS
};
enum { MJ_GATE, MJ_UP, MJ_DOWN, MJ_LINEARS };

typedef struct mj_layer_shape {
    moejit_layer_desc desc; /* no field is left to its default */
    moejit_route_desc route;
    mj_activation activations[MJ_MLPS];
    uint32_t hidden;                 /* of the input and the output */
    uint32_t widths[MJ_LINEAR_SETS]; /* between up and down; 0 for what the layer lacks */
} mj_layer_shape;

moejit_status mj_layer_shape_init(mj_layer_shape *shape, const moejit_layer_desc *desc);

/* Only for those below MJ_MLPS. */
static inline const moejit_mlp *mj_mlp_of(const mj_layer_shape *shape, int mlp)
{
    return mlp == MJ_ROUTED ? &shape->desc.routed : &shape->desc.shared;
}

static inline const moejit_linear *mj_linear_of(const mj_layer_shape *shape, int mlp, int linear)
{
    if (mlp == MJ_ROUTER)
        return &shape->desc.router_linear;
    if (mlp == MJ_LATENT)
        return linear == MJ_DOWN ? &shape->desc.latent.out : &shape->desc.latent.in;
    const moejit_mlp *m = mj_mlp_of(shape, mlp);
    return linear == MJ_GATE ? &m->gate : linear == MJ_UP ? &m->up : &m->down;
}

static inline bool mj_has_linear(const mj_layer_shape *shape, int mlp, int linear)
{
    if (!shape->widths[mlp] || mlp == MJ_ROUTER)
        return shape->widths[mlp] && linear == MJ_UP;
    return linear != MJ_GATE ||
           (mlp != MJ_LATENT && mj_mlp_of(shape, mlp)->gating == MOEJIT_GATING_SEPARATE);
}

/* A routed linear's second format. Its `experts` is 0 if it has none. */
static inline const moejit_second_format *mj_second_of(const mj_layer_shape *shape, int linear)
{
    const moejit_mixed *m = &shape->desc.mixed;
    return linear == MJ_GATE ? &m->gate : linear == MJ_UP ? &m->up : &m->down;
}

static inline bool mj_is_mixed(const mj_layer_shape *shape, int mlp, int linear)
{
    return mlp == MJ_ROUTED && mj_second_of(shape, linear)->experts;
}

static inline bool mj_makes_logits(const mj_layer_shape *shape)
{
    return shape->widths[MJ_ROUTER];
}

static inline bool mj_has_latent(const mj_layer_shape *shape)
{
    return shape->widths[MJ_LATENT];
}

static inline bool mj_has_norm(const mj_layer_shape *shape)
{
    return shape->desc.latent.norm_epsilon > 0;
}

/* With a latent size, the sum over a token's routes stays in the workspace, and the shared expert
 * is added to the layer's output in that output's type. */
static inline uint32_t mj_routed_sum_type(const mj_layer_shape *shape)
{
    return mj_has_latent(shape) ? shape->desc.compute_type : shape->desc.type;
}

static inline uint32_t mj_shared_output_type(const mj_layer_shape *shape)
{
    return mj_has_latent(shape) ? shape->desc.type : shape->desc.compute_type;
}

/* The length of the rows that an MLP takes and gives. */
static inline uint32_t mj_mlp_size(const mj_layer_shape *shape, int mlp)
{
    return mlp == MJ_ROUTED && mj_has_latent(shape) ? shape->widths[MJ_LATENT] : shape->hidden;
}

/* Whether the MLP's rows are routed by ids. Those of the shared expert, the latent projections and
 * a layer with `capacity` are batched. */
static inline bool mj_is_routed(const mj_layer_shape *shape, int mlp)
{
    return mlp == MJ_ROUTED && !shape->desc.capacity;
}

/* Such as "routed.up". */
const char *mj_linear_name(int mlp, int linear);

/* Puts a linear's name before the message of a failure. */
static inline moejit_status mj_blame(moejit_status status, int mlp, int linear)
{
    return status == MOEJIT_OK
               ? status
               : mj_fail(status, "%s: %s", mj_linear_name(mlp, linear), moejit_last_error());
}

/* The rows of a linear's input: a row for each route for the routed down, and otherwise for each
 * token. With `capacity`, each expert has `tokens` rows. */
uint64_t mj_linear_rows(const mj_layer_shape *shape, int mlp, int linear, uint32_t tokens);

/* The descriptor of a linear's GEMM. Buffers in the workspace are aligned to 16 bytes, and the
 * caller's as the layer's descriptor says. */
moejit_gemm_desc mj_linear_desc(const mj_layer_shape *shape, int mlp, int linear);
moejit_quantize_desc mj_linear_quantizer(const mj_layer_shape *shape, int mlp, int linear);

/* The arguments of a linear's GEMM, without the input, the output and the routing. */
moejit_gemm_args mj_linear_args(const moejit_layer_args *args, int mlp, int linear);
const moejit_linear_args *mj_given_linear(const moejit_layer_args *args, int mlp, int linear);
const moejit_second_args *mj_given_second(const moejit_layer_args *args, int linear);

/* Which experts the GEMM for the first or the second format of a mixed linear takes. */
mj_places mj_places_of(const mj_layer_shape *shape, const moejit_layer_args *args, int linear,
                       bool is_second);

/* Checks all but the workspace and what a GEMM checks itself, and fills in the strides. */
moejit_status mj_layer_args_init(const mj_layer_shape *s, moejit_layer_args *a,
                                 const moejit_layer_args *args);

/* The caller's ids; or, with a router, those that it wrote to `chosen`. */
mj_ids mj_layer_ids(const mj_layer_shape *shape, const moejit_layer_args *args,
                    const int32_t *chosen);

/* The relative L2 error that a layer keeps within. */
double mj_layer_error_bound(const moejit_layer_desc *desc);
