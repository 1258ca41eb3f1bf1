/* The parameters of the router, the combine and the norm, and those that a layer adds to a GEMM. */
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
    /* The fused router reads these in place of `logits`, and writes any shared expert's logit. */
    mj_strided input, linear, shared_logits;
    const char *bias;
} mj_route_params;

/* The terms of each token's sum, and its destination. A term that the layer lacks has NULL data. */
typedef struct mj_terms {
    mj_strided routed; /* a row for each route, in sorted order if the layer sorted */
    mj_strided shared, shared_logits, output;
} mj_terms;

typedef struct mj_combine_params {
    const int32_t *positions; /* each route's row of `terms.routed`; negative if it has none */
    mj_terms terms;
    uint32_t tokens, ctas;
    uint32_t discards; /* 1 if the routed terms are to be discarded from L2 once they are read */
} mj_combine_params;

typedef struct mj_norm_params {
    mj_strided rows; /* one for each token */
    const float *weight;
    uint32_t tokens;
} mj_norm_params;

/* Where a linear's experts have two formats, each format's GEMM has only some of them. Expert e is
 * number `of_experts[e] ^ flip` of the GEMM's weights, and the other GEMM's unless that is below
 * `count`. The tuner passes NULL, which leaves each expert its own number. */
typedef struct mj_places {
    const int32_t *of_experts;
    int32_t flip;
    uint32_t count;
} mj_places;

/* One linear of the shared expert, for a routed GEMM that folds it in. */
typedef struct mj_shared_linear {
    mj_strided weights;
    mj_scales scales;
    const char *bias;
} mj_shared_linear;

/* The experts that up finishes before down may start, as each of the two sees them. They are 0
 * unless down overlaps up: see gemm/handover.cuh. */
typedef struct mj_handover {
    int32_t given, taken;
} mj_handover;

/* How much of a large GPU's L2 a layer's terms can keep while the weights stream past. */
enum { MJ_RESIDENT_TERM_BYTES = 36 << 20 };

/* What connects a layer's GEMM to the launches around it. */
typedef struct mj_gemm_links {
    /* 1 if the previous kernel wrote neither the routing nor the weights. Under PDL the GEMM may
     * then read them before it waits for that kernel. */
    uint32_t early;
    uint32_t guesses;      /* 1 if the sort still runs when the GEMM starts: see gemm/guess.cuh */
    uint32_t terms_fit_l2; /* 1 if the routed terms can stay in L2 until they are combined */
    /* With sorted routes, this is the GEMM's one counter of tiles, which the sort zeroes. Otherwise
     * they count, for the fused combine, the routes that have written each strip of each token, and
     * the up GEMM zeroes them. A GEMM that counts leaves them zero again. */
    uint32_t counter_count, *counters;
    mj_handover handover;
    mj_places places;
    mj_terms terms;
    mj_strided gate;        /* the output of a separate gate GEMM */
    mj_strided unquantized; /* the input, for a GEMM that quantizes it as it loads it */
    mj_strided scales;      /* of a quantized output: block scales, or the given tensor scale */
    mj_shared_linear shared;
} mj_gemm_links;
