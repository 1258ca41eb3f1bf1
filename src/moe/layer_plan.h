/* A layer's plan is one list of launches. Planning makes the list, and sizing the workspace,
 * warming and running all walk it. */
#pragma once

#include "desc/layer.h"
#include "moe/layer_space.h"
#include "moe/ops.h"

typedef struct mj_layer_plan mj_layer_plan;
typedef struct mj_layer_launch mj_layer_launch;

/* One way to run an MLP. It serves the token counts above the previous variant's `last_tokens`. */
typedef struct mj_variant {
    uint32_t last_tokens;
    bool unsorted;  /* whether its GEMMs read the ids directly, so that the layer skips the sort */
    bool quantizes; /* whether the epilogue of up quantizes the input of down */
    bool folds_shared; /* whether its GEMMs also run the shared expert, as one more slot */
} mj_variant;

/* The tokens that a layer takes in one pass over its launches. */
typedef struct mj_chunk {
    const mj_layer_plan *plan;
    moejit_layer_args args; /* with the chunk's token count, and pointers to its first token */
    mj_layer_space space;
} mj_chunk;

/* A launch with its checked arguments, ready to be enqueued. */
typedef struct mj_call {
    const mj_layer_launch *launch;
    /* Whether the routing is complete before this launch starts, even under PDL. That holds when
     * another launch of the chunk has waited for the last one that writes the routing. */
    bool has_routing;
    bool follows_sort;
    bool is_routing_open; /* whether the next launch can start before the routing is complete */
    union {
        mj_route_params route;
        mj_sort_params sort;
        mj_quantize_params quantize;
        mj_combine_params combine;
        mj_norm_params norm;
        struct {
            moejit_gemm_args args;
            mj_gemm_params params;
        } gemm;
    };
} mj_call;

/* How a layer plans, sizes and runs one op. */
typedef struct mj_launch_kind {
    /* Plans an entry of the list, and passes it to mj_add_launch(): never if the layer has no need
     * of it, and several times if token counts need different plans. */
    moejit_status (*plan)(mj_layer_plan *plan, mj_layer_launch entry);
    /* Reserves the buffers that the launch writes. It is NULL for a launch that works in place. */
    void (*reserve)(const mj_layer_plan *plan, const mj_layer_launch *launch, uint32_t tokens,
                    mj_layer_space *space);
    /* Checks the arguments and fills in the call, without touching the GPU. */
    moejit_status (*bind)(const mj_chunk *chunk, mj_call *call);
    moejit_status (*enqueue)(const mj_call *call, mj_queue *queue);
    bool writes_routing;
} mj_launch_kind;

extern const mj_launch_kind mj_route_launch, mj_sort_launch, mj_quantize_launch, mj_linear_launch,
    mj_combine_launch, mj_norm_launch, mj_add_shared_launch;

/* One op of the layer. Most are one kernel, but an op may have steps: a long sort counts first. */
struct mj_layer_launch {
    const mj_launch_kind *kind;
    mj_layer_buffer input, output; /* the rows that it reads and writes; not for the routing */
    int mlp, linear;               /* for a linear and for the quantizer of its input */
    bool is_second; /* for a linear: whether it runs the experts of its second format */

    /* Planning fills in the rest. */
    mj_variant variant; /* for a linear */
    mj_plan_part part;  /* its name, its op's plan, and the token counts that run it */
};

enum { MJ_MAX_VARIANTS = 3 };

struct mj_layer_plan {
    moejit_plan base; /* owns the launches' plans, as its parts */
    mj_layer_shape shape;
    struct mj_variants {
        uint32_t count;
        mj_variant at[MJ_MAX_VARIANTS];
        uint32_t absorbed_tokens; /* up to this many, other launches do the work of these linears */
    } variants[MJ_LINEAR_SETS];
    uint32_t launch_count;
    mj_layer_launch launches[MJ_MAX_PARTS];
};

extern const mj_op mj_layer_op;

/* Appends a launch whose `part.plan` is made, for chunks of `first` to `last` tokens. */
void mj_add_launch(mj_layer_plan *plan, mj_layer_launch launch, const char *name, uint32_t first,
                   uint32_t last);

/* Checks the arguments of a linear whose work another launch does, and gives its parameters. */
moejit_status mj_bind_absorbed(const mj_chunk *chunk, int mlp, int linear, mj_gemm_params *params);

/* Lays out the workspace for chunks of up to `tokens` tokens. */
void mj_lay_out_layer(const mj_layer_plan *plan, uint32_t tokens, mj_layer_space *space);

/* Up to this many routes, a layer may skip the sort. */
enum { MJ_MOST_UNSORTED_ROUTES = 64 };

/* The fewest tokens for which the layer sorts its routes. */
static inline uint32_t mj_first_sorted_tokens(const mj_layer_plan *plan)
{
    const mj_variant *first = plan->variants[MJ_ROUTED].at;
    return first->unsorted ? first->last_tokens + 1 : 1;
}

/* Whether the layer adds up each token's routes, in a launch or in the epilogue of down. */
static inline bool mj_combines(const mj_layer_shape *shape)
{
    return !shape->desc.capacity && !shape->desc.unreduced;
}

/* A buffer's rows in this chunk. `mlp` matters only for the buffers that each MLP has. */
static inline mj_strided mj_rows_in(const mj_chunk *chunk, int mlp, mj_layer_buffer buffer)
{
    const moejit_layer_args *a = &chunk->args;
    if (buffer == MJ_LAYER_INPUT)
        return (mj_strided){(char *)a->input, a->input_stride};
    if (buffer == MJ_LAYER_OUTPUT)
        return (mj_strided){a->output, a->output_stride};
    const mj_region *region = &chunk->space.regions[mj_region_index(mlp, buffer)];
    return (mj_strided){(char *)a->workspace + region->at, region->stride};
}

/* The address of a buffer that belongs to no MLP. */
static inline void *mj_address_in(const mj_chunk *chunk, mj_layer_buffer buffer)
{
    return mj_rows_in(chunk, 0, buffer).data;
}

/* The chunk's logits and the shared expert's, whether the caller or the layer makes them. Their
 * data is NULL if the layer has no use for them. */
mj_strided mj_chunk_logits(const mj_chunk *chunk);
mj_strided mj_chunk_shared_logits(const mj_chunk *chunk);

/* The chunk's routing, whether it comes from the caller or from the router. */
mj_ids mj_chunk_ids(const mj_chunk *chunk);
const float *mj_chunk_router_weights(const mj_chunk *chunk);

/* The terms and the destination of the sum over each token's routes. */
mj_terms mj_routed_terms(const mj_chunk *chunk);
