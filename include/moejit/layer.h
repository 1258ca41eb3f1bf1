/* A whole Mixture-of-Experts layer. With w the weight of each of a token's experts:
 *
 *     expert(x) = down(activation(gate(x), up(x)))
 *     output    = sum of w * expert(input), slot by slot, + the shared expert's
 *
 * docs/layer.md says which models need which options, and how to shard a layer. */
#ifndef MOEJIT_LAYER_H
#define MOEJIT_LAYER_H

#include <moejit/format.h>
#include <moejit/router.h>
#include <moejit/scales.h>

typedef enum moejit_function {
    MOEJIT_SILU = 0, /* SwiGLU, if there is a gate */
    MOEJIT_GELU = 1, /* with erf; GeGLU, if there is a gate */
    MOEJIT_GELU_TANH = 2,
    MOEJIT_RELU = 3,
    MOEJIT_RELU_SQUARED = 4,
    /* g * sigmoid(alpha * g) * (u + beta), for g = min(gate, limit) and u = up within +-limit.
     * With alpha 1 and beta 0, it is the SwiGLU that clamps its gate before the SiLU. */
    MOEJIT_CLAMPED_SWIGLU = 5,
    MOEJIT_EXPRESSION = 6,
    /* min(silu(gate), limit) * u, for u = up within +-limit: Step-3.5 and Ling. */
    MOEJIT_SILU_THEN_CLAMP = 7,
    /* alpha * tanh(gate / alpha) * sigmoid(gate) * beta * tanh(up / beta): Kimi-K3's SiTU. An alpha
     * of 0 leaves the gate without its cap, and a beta of 0 does the same for up. */
    MOEJIT_SOFTCAPPED_SWIGLU = 8,
} moejit_function;

#define MOEJIT_EXPRESSION_SIZE 512

/* With a gate, the first five give function(gate) * up. */
typedef struct moejit_activation {
    uint32_t function; /* a moejit_function */
    /* For EXPRESSION, and the functions whose formulas name them. By default there is no limit, and
     * alpha is 1 unless it is a cap. */
    float alpha, beta, limit;
    /* One line of CUDA C++ that yields a float, from the floats `gate` and `up`, or with no gate
     * from `x`. It may use `alpha`, `beta`, `limit`, sigmoid() and NVRTC's built-in functions. It
     * is compiled into the kernel as it is: THIS IS TRUSTED CODE, which can read and write all of
     * the GPU's memory. If NVRTC refuses it, the first run or warm call returns NVRTC's message. */
    const char *expression;
} moejit_activation;

/* Where the gate's rows and biases are. To pack CONCATENATED weights, set their matrix's
 * `interleaved`: packing then alternates the gate's rows with those of up, so that the epilogue has
 * each pair together. The gating still says CONCATENATED, and the biases stay concatenated. */
typedef enum moejit_gating {
    MOEJIT_GATING_CONCATENATED = 0, /* the first half of `up` */
    MOEJIT_GATING_INTERLEAVED = 1,  /* the even rows of `up` */
    MOEJIT_GATING_SEPARATE = 2,     /* `gate`, which may differ in format, and costs a launch */
    MOEJIT_GATING_NONE = 3,
} moejit_gating;

/* One GEMM. The fields that it shares with moejit_gemm_desc mean the same. */
typedef struct moejit_linear {
    moejit_matrix weights;
    moejit_scaling weight_scaling;
    uint32_t weight_alignment;
    uint32_t bias_type;
    /* To quantize the linear's input first, set the type to e4m3 or i8, and the recipe to ROW,
     * 1X128, 1X32 or TENSOR. With TENSOR, each run gives the scale. Gate and up must agree. */
    uint32_t input_type, input_recipe;
    uint32_t fast_accumulation; /* always on for e4m3 input by packed 4-bit weights */
    uint32_t reserved[3];
    const char *config;
} moejit_linear;

typedef struct moejit_mlp {
    uint32_t gating; /* a moejit_gating */
    uint32_t reserved;
    moejit_linear gate, up, down;
} moejit_mlp;

/* Makes the routed experts work in a size of their own, routed.down.weights.n:
 *
 *     output = out(norm(sum of w * expert(in(input)))) + the shared expert's
 *
 * The input, the output and the shared expert keep the model's size, in.weights.k. Each linear is
 * one matrix, which all the experts share. */
typedef struct moejit_latent {
    moejit_linear in, out;
    /* Above 0, norm is an RMSNorm times `norm_weight`. With 0, there is no norm. */
    float norm_epsilon;
    uint32_t reserved;
} moejit_latent;

/* Some experts of a routed linear may have a second format, as where a quantization tool left them
 * alone. Each format then has an array of packed experts, and a launch of its own. In all else they
 * share the linear's description and its bias. */
typedef struct moejit_second_format {
    moejit_format format;
    uint32_t experts; /* how many have it, and so are not in the linear's own array */
    uint32_t reserved;
} moejit_second_format;

typedef struct moejit_mixed {
    moejit_second_format gate, up, down; /* each is absent if it is all zeros */
} moejit_mixed;

typedef struct moejit_layer_desc {
    uint32_t struct_size;
    uint32_t experts;    /* those whose weights this rank holds */
    uint32_t top_k;      /* default 1 */
    uint32_t max_tokens; /* bounds runs and what a warm call covers; default: no bound */
    uint32_t type;       /* of the input and the output: bf16 (the default), f16 or f32 */
    uint32_t alignment;  /* of their pointers and strides; default: what dense rows have */
    moejit_mlp routed;
    moejit_mlp shared; /* one more expert, which every token has; absent if it is all zeros */
    moejit_activation activation;

    moejit_router router; /* if it has a scoring, runs pass logits in place of ids and weights */
    uint32_t id_type;     /* i32 (the default), u32 or i64 */
    /* 1 applies each route's router weight w to the expert's input, as Llama-4 does: the term is
     * expert(w * input) in place of w * expert(input). The name does not refer to the experts'
     * weight matrices. */
    uint32_t weights_input;
    uint32_t shared_gate; /* 1 multiplies the shared expert by the sigmoid of a logit */
    uint32_t unreduced;   /* 1 skips the sum, and writes a row for each route */

    /* For expert parallelism: the number of experts on all ranks, to which ids and logits refer.
     * `expert_map` says which of them this rank holds. Routes to the others add nothing. */
    uint32_t global_experts;
    /* 1 if the host has already gathered each expert's tokens. Input and output are then [experts,
     * tokens, hidden], where only expert e's first `counts[e]` rows are real, and the layer neither
     * routes nor sums. */
    uint32_t capacity;
    /* Caps the CTAs of each kernel, to leave SMs free for other work. Default: no cap. */
    uint32_t max_multiprocessors;
    uint32_t batch_invariant; /* 1 gives a token the same bits in any batch, whatever was tuned */
    /* 1 launches the first kernel with programmatic dependent launch (PDL), on sm_90 and later. It
     * may then start before the stream's previous kernel ends, and waits for that end before it
     * touches memory. */
    uint32_t dependent_launch;
    /* The shared expert's own limit; INFINITY for none. Default: the activation's `limit`. */
    float shared_limit;
    uint64_t max_workspace_bytes; /* longer batches run in chunks; default: 32768 tokens a chunk */
    moejit_latent latent;         /* absent if it is all zeros */
    /* With the type f32, bf16 makes all that lies between the input and the output bf16. The layer
     * then has bf16's speed and accuracy, and still f32's range. Default: `type`. */
    uint32_t compute_type;
    uint32_t reserved2;
    /* If this has weights, the layer makes its own logits, in f32, and runs pass none. It has a row
     * for each expert that the router chooses among. With `shared_gate`, one more row after those
     * gives the shared expert's logit. */
    moejit_linear router_linear;
    moejit_mixed mixed;
} moejit_layer_desc;

/* As in moejit_gemm_args. */
typedef struct moejit_linear_args {
    const void *weights;
    uint64_t weight_stride, expert_stride;
    moejit_scales weight_scales;
    const void *bias;
    uint64_t bias_stride;
    const float *input_scale; /* for the recipe TENSOR; that of `up` serves the gate too */
} moejit_linear_args;

typedef struct moejit_mlp_args {
    moejit_linear_args gate, up, down;
} moejit_mlp_args;

typedef struct moejit_latent_args {
    moejit_linear_args in, out;
    const float *norm_weight; /* [routed.down.weights.n], if there is a norm */
} moejit_latent_args;

typedef struct moejit_second_args {
    const void *weights; /* the experts of the second format, moejit_matrix_bytes() apart */
    /* [experts]: i for an expert that is number i of the linear's own weights, and -1 - i for one
     * that is number i of these. An expert that is in neither gives unspecified numbers. */
    const int32_t *places;
} moejit_second_args;

typedef struct moejit_mixed_args {
    moejit_second_args gate, up, down;
} moejit_mixed_args;

/* All pointers are device memory that must outlive the work. Every stride defaults to dense. */
typedef struct moejit_layer_args {
    uint32_t struct_size;
    uint32_t tokens;   /* 0 is valid and launches nothing */
    const void *input; /* [tokens, hidden] */
    uint64_t input_stride;
    /* [tokens, hidden], or [tokens * top_k, hidden] if unreduced. It must not overlap the input. */
    void *output;
    uint64_t output_stride;
    moejit_mlp_args routed, shared;

    const void *ids; /* [tokens, top_k]; one that names no expert adds nothing */
    uint64_t ids_stride;
    /* The router's weight of each route: [tokens, top_k], dense. The experts' weight matrices are
     * in `routed` and `shared`. */
    const float *weights;
    /* With a router, runs pass these in place of `ids` and `weights`: [tokens, experts], or
     * [tokens, global_experts] if that is set. With a `router_linear` they pass no logits. */
    const void *logits;
    uint64_t logits_stride;
    /* If the router has a correction: one for each column of `logits`. */
    const float *correction;
    const void *shared_logits; /* for shared_gate: [tokens], of the router's logits_type */
    uint64_t shared_logits_stride;
    /* [global_experts]: each one's index on this rank, or -1 */
    const int32_t *expert_map;
    const int32_t *counts; /* for capacity: [experts] */

    void *workspace;          /* aligned to 16 bytes; may hold garbage */
    uint64_t workspace_bytes; /* at least moejit_plan_workspace_bytes() */
    void *stream;             /* a CUstream or cudaStream_t */
    moejit_latent_args latent;
    moejit_linear_args router_linear;
    moejit_mixed_args mixed;
} moejit_layer_args;

/* Copies the descriptor, and compiles nothing yet. The plan must not outlive the context. */
MOEJIT_API moejit_status moejit_layer_plan(moejit_context *context, const moejit_layer_desc *desc,
                                           moejit_plan **plan);

/* Enqueues the layer. Its first run of a size compiles and tunes, as moejit_gemm() does. A run that
 * is refused for its arguments enqueues nothing. */
MOEJIT_API moejit_status moejit_layer(moejit_plan *plan, const moejit_layer_args *args);

#endif
