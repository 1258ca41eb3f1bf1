/* The buffers through which a layer's launches pass their data, and where they lie in the
 * workspace. */
#pragma once

#include "desc/layer.h"

/* The workspace holds them in this order. One that no launch reserves takes no space. */
typedef enum mj_layer_buffer {
    /* These two are the caller's, and are not in the workspace. */
    MJ_LAYER_INPUT,
    MJ_LAYER_OUTPUT,

    MJ_LOGITS,     /* if the layer makes them: the experts', and then the shared expert's */
    MJ_CHOSEN_IDS, /* the router's results */
    MJ_CHOSEN_WEIGHTS,
    MJ_SORTED_LIST,
    MJ_SORTED_WEIGHTS, /* the router's */
    MJ_POSITIONS,      /* each route's place in sorted order */
    MJ_COUNTERS,       /* of tiles, or for the fused combine: see mj_gemm_links */
    MJ_ROUTED_OUTPUT,  /* a row for each route */
    MJ_SHARED_OUTPUT,
    MJ_ROUTED_INPUT, /* a row for each token, as in the next */
    MJ_ROUTED_SUM,

    /* Each MLP has its own set of the rest. MLPs run one after another, so the sets overlap. */
    MJ_FIRST_MLP_BUFFER,
    MJ_UP_CODES = MJ_FIRST_MLP_BUFFER, /* the quantized input of gate and up */
    MJ_UP_SCALES,
    MJ_DOWN_CODES,
    MJ_DOWN_SCALES,
    MJ_GATE_OUTPUT,
    MJ_HIDDEN,
    MJ_GEMM_WORKSPACE,
    MJ_LAYER_BUFFERS,
    MJ_MLP_BUFFERS = MJ_LAYER_BUFFERS - MJ_FIRST_MLP_BUFFER,
} mj_layer_buffer;

typedef struct mj_region {
    uint64_t at, bytes, stride;
} mj_region;

typedef struct mj_layer_space {
    mj_region regions[MJ_FIRST_MLP_BUFFER + MJ_LINEAR_SETS * MJ_MLP_BUFFERS];
    uint64_t bytes;
} mj_layer_space;

static inline int mj_region_index(int mlp, mj_layer_buffer buffer)
{
    return (int)buffer + (buffer >= MJ_FIRST_MLP_BUFFER ? mlp * MJ_MLP_BUFFERS : 0);
}

/* The stride of rows in the workspace. Padding starts each row on a 128-byte cache line. */
static inline uint64_t mj_padded_row(uint64_t columns, uint32_t type)
{
    return mj_round_up(columns * mj_type_bytes(type), 128);
}

/* Makes a buffer at least this large. The caller's buffers need no space, and are passed over. */
static inline void mj_reserve_rows(mj_layer_space *space, int mlp, mj_layer_buffer buffer,
                                   uint64_t rows, uint64_t stride)
{
    mj_region *region = &space->regions[mj_region_index(mlp, buffer)];
    if (buffer > MJ_LAYER_OUTPUT)
        *region = (mj_region){.bytes = mj_max(region->bytes, rows * stride), .stride = stride};
}

static inline void mj_reserve(mj_layer_space *space, int mlp, mj_layer_buffer buffer,
                              uint64_t bytes)
{
    mj_reserve_rows(space, mlp, buffer, 1, bytes);
}
