/* What a layer adds to one of its GEMMs. All zeros is a GEMM that stands alone. */
#pragma once

#include "desc/activation.h"

/* Where the epilogue finds the gate: in alternating features, in the first half of the features, or
 * in the output of a separate GEMM. Stored winners depend on the order. */
typedef enum mj_gating {
    MJ_NO_ACTIVATION,
    MJ_NO_GATE,
    MJ_GATE_PAIRS,
    MJ_GATE_HALVES,
    MJ_GATE_APART
} mj_gating;

typedef struct mj_fusion {
    uint32_t layer_type;            /* of the rows between the launches */
    uint32_t sum_type, logits_type; /* for the fused combine */
    mj_gating gating;
    bool bias_in_halves; /* the bias is in halves although the weights are in pairs */
    bool weight_first;   /* the router's weight comes before the bias and the activation */
    bool unsorted;       /* the GEMM reads the ids, and no sorted list */
    bool skips_unrouted; /* no zeros are written for routes with no expert */
    bool fuses_combine;  /* the epilogue also adds up each token's routes */
    bool folds_shared;   /* the last of its top_k slots is the shared expert: see gemm/slots.cuh */
    bool mixed;          /* it has only some of the experts: see mj_places */
    bool keeps_weights;  /* no MMA may round its weights, as that would change a router's choices */
    bool invariant;      /* all its configs give the same bits */
    uint32_t most_ctas;
    /* If this is not 0, the GEMM quantizes its own input, in which this many successive routes
     * share a row. */
    uint32_t routes_per_unquantized_row;
    uint32_t output_recipe; /* if not none, the output is e4m3 */
    mj_activation activation;
} mj_fusion;

/* Whether two features make one output. */
static inline bool mj_halves_features(const mj_fusion *fusion)
{
    return fusion->gating == MJ_GATE_PAIRS || fusion->gating == MJ_GATE_HALVES;
}
