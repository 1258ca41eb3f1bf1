/* Choosing each token's experts, and their weights, from the router's logits. Ties go to the lower
 * id, a NaN loses to every number, and a token's slots are in the order that they were chosen. */
#ifndef MOEJIT_ROUTER_H
#define MOEJIT_ROUTER_H

#include <moejit/plan.h>

#define MOEJIT_MAX_ROUTER_TOP_K 32
#define MOEJIT_MAX_ROUTER_GROUPS 32

typedef enum moejit_scoring {
    MOEJIT_SCORING_NONE = 0, /* for a layer whose host has chosen already */
    /* The softmax of all the logits. Normalized, it is the softmax of the chosen ones alone, as in
     * Mixtral, gpt-oss and ONNX's QMoE. */
    MOEJIT_SCORING_SOFTMAX = 1,
    MOEJIT_SCORING_SIGMOID = 2,       /* of each logit: DeepSeek-V3 and Llama-4 */
    MOEJIT_SCORING_SQRT_SOFTPLUS = 3, /* sqrt(log(1 + exp(logit))): DeepSeek-V4 */
} moejit_scoring;

typedef enum moejit_router_flag {
    /* Rates a group by its best expert alone, not by the sum of its two best: DeepSeek-V2. */
    MOEJIT_ROUTER_GROUPS_BY_BEST = 1,
    /* Experts are chosen, and groups rated, by logit + correction, not by score + correction. */
    MOEJIT_ROUTER_CORRECT_LOGITS = 2,
} moejit_router_flag;

typedef struct moejit_router {
    uint32_t scoring;     /* a moejit_scoring */
    uint32_t logits_type; /* bf16, f16 or f32 (the default) */
    uint32_t normalize;   /* 1 divides a token's weights by their sum */
    float factor;         /* multiplies the weights after that; default 1 */
    /* 1 if runs pass a correction. It is added to the scores to choose the experts, but is no part
     * of their weights. Under SOFTMAX, the scores are the softmax of all the logits. */
    uint32_t correction;
    /* The experts may be divided into `groups` equal groups of consecutive experts, each rated by
     * the sum of its two best corrected scores. A token then chooses within its best `top_groups`
     * groups. */
    uint32_t groups, top_groups;
    uint32_t flags; /* moejit_router_flag bits */
} moejit_router;

typedef struct moejit_route_desc {
    uint32_t struct_size;
    uint32_t experts;
    uint32_t top_k; /* default 1 */
    moejit_router router;
} moejit_route_desc;

/* All pointers are device memory that must outlive the work. */
typedef struct moejit_route_args {
    uint32_t struct_size;
    uint32_t tokens;         /* 0 is valid and launches nothing */
    const void *logits;      /* [tokens, experts] */
    uint64_t logits_stride;  /* default: dense */
    const float *correction; /* [experts] */
    int32_t *ids;            /* gets [tokens, top_k] */
    float *weights;          /* gets the weight of each of those routes */
    void *stream;            /* a CUstream or cudaStream_t */
} moejit_route_args;

MOEJIT_API moejit_status moejit_route_plan(moejit_context *context, const moejit_route_desc *desc,
                                           moejit_plan **plan);
MOEJIT_API moejit_status moejit_route(moejit_plan *plan, const moejit_route_args *args);

#endif
