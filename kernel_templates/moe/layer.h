/* The arguments of the kernels that only a layer runs, and what they add to a GEMM's. */
#pragma once

#include "formats/views.h"

/* Each token's top-k ids. */
typedef struct mj_ids {
    const char *data;
    uint64_t stride;
    const int32_t *map; /* from ids to experts; NULL if they are the same */
    uint32_t count;     /* of valid ids */
    uint32_t wide;      /* 1 for 64-bit ids */
} mj_ids;

typedef struct mj_route_params {
    const char *logits;
    uint64_t logits_stride;
    const float *correction;
    int32_t *ids;
    float *weights;
    uint32_t tokens;
} mj_route_params;

/* Those that the layer lacks have no data. */
typedef struct mj_terms {
    mj_strided routed; /* a row for each route, in sorted order if there is one */
    mj_strided shared, shared_logits, output;
} mj_terms;

typedef struct mj_combine_params {
    const int32_t *positions; /* each route's row of `terms.routed`; negative if it has none */
    mj_terms terms;
    uint32_t tokens, blocks;
} mj_combine_params;

typedef struct mj_norm_params {
    mj_strided rows; /* one for each token */
    const float *weight;
    uint32_t tokens;
} mj_norm_params;

typedef struct mj_gemm_links {
    uint32_t early; /* 1 if the kernel before wrote neither the routing nor the weights */
    /* For combining in the down GEMM: how many routes have written each strip of each token. The
     * GEMM before zeroes them. */
    uint32_t counter_count, *counters;
    mj_terms terms;
    mj_strided gate;   /* where a GEMM of its own has made it */
    mj_strided scales; /* of a quantized output: each row's, or the tensor's given one */
} mj_gemm_links;
