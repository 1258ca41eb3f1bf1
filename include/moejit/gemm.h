/* The grouped GEMM. For each row r that the grouping gives to an expert e:
 *
 *     output[r] = router_weights[r] * (input[r] * transpose(W[e]) + bias[e])
 *
 * Accumulators are f32. One config gives the same bits on every run. docs/operands.md says which
 * operands go together, and how PyTorch's grouped GEMMs map to this call. */
#ifndef MOEJIT_GEMM_H
#define MOEJIT_GEMM_H

#include <moejit/format.h>
#include <moejit/scales.h>

/* How rows reach their experts. All of it is read on the device, and values out of range never
 * cause an access outside the buffers. */
typedef enum moejit_grouping {
    /* `sorted` from moejit_sort(), for the same tokens. Routes with invalid ids get zeros. */
    MOEJIT_GROUPING_SORTED = 0,
    /* Rows are in expert order already, and `offsets[experts]` holds each expert's end.
     * Rows past the last end are left unwritten. */
    MOEJIT_GROUPING_OFFSETS = 1,
    /* Your own list: expert e has `counts[e]` entries of `routes`, from `offsets[e]` on.
     * Routes that no expert has are left unwritten. */
    MOEJIT_GROUPING_LISTS = 2,
    /* As OFFSETS, but `counts[experts]` holds each expert's number of rows. */
    MOEJIT_GROUPING_SIZES = 3,
    /* Every expert has a matrix of `tokens` rows. One expert is a dense GEMM. */
    MOEJIT_GROUPING_BATCHED = 4,
    /* As BATCHED, but only the first `counts[e]` rows are real. The rest may hold anything,
     * and their output is left unwritten. */
    MOEJIT_GROUPING_CAPACITY = 5,
    /* A block-padded list, as vLLM makes: `routes` in blocks of `block_rows`, each padded at its
     * end with values that are not valid routes. `block_experts` names each block's expert, and an
     * invalid one gives zeros. `counts[0]` is how many entries of `routes` are in use. Any amount
     * of padding gives the same result, but it is fastest to pad each expert only to its next
     * block. */
    MOEJIT_GROUPING_BLOCKS = 6,
    /* For the gradient of weights, where the experts divide K. The input is [rows, K] and the
     * weights are [n, K], and each run gives K as `tokens`. `offsets[experts]` holds where each
     * expert's part of K ends. Each expert has its own output matrix, which is zeros if its part is
     * empty. An end that is inside a scale block moves down to the block's start, unless it is
     * `tokens`. */
    MOEJIT_GROUPING_K_OFFSETS = 7,
} moejit_grouping;

/* Which row of a matrix belongs to a route, which is a (token, slot) pair. Groupings without routes
 * have only positions. */
typedef enum moejit_rows {
    MOEJIT_ROWS_DEFAULT = 0,  /* by token for the input, by route for the output */
    MOEJIT_ROWS_TOKEN = 1,    /* route / top_k; input only */
    MOEJIT_ROWS_ROUTE = 2,    /* token * top_k + slot */
    MOEJIT_ROWS_POSITION = 3, /* the route's place in the list; not for BLOCKS */
} moejit_rows;

typedef struct moejit_gemm_desc {
    uint32_t struct_size;
    uint32_t experts;
    moejit_matrix weights;   /* with K_OFFSETS, its k is 0 */
    uint32_t top_k;          /* default 1; a run has tokens * top_k rows, unless it is batched */
    uint32_t max_tokens;     /* bounds runs and what a warm call covers; default: no bound */
    uint32_t input_type;     /* bf16 (the default), f16, f32, e4m3, e2m1 or i8 */
    uint32_t output_type;    /* bf16, f16 or f32; default: the input's if it is one, else bf16 */
    uint32_t bias_type;      /* bf16, f16 or f32; default: no bias */
    uint32_t router_weights; /* 1 if runs pass them */
    uint32_t grouping;       /* a moejit_grouping */
    uint32_t index_type;     /* of `offsets` and `counts`: i32 (the default) or i64 */
    uint32_t input_rows;     /* a moejit_rows */
    uint32_t output_rows;    /* a moejit_rows */
    /* What a run's pointers and strides are multiples of: a power of two up to 16. The default is
     * what dense matrices have. Input below 16 costs a copy to the workspace. */
    uint32_t input_alignment, output_alignment;
    uint32_t weight_alignment; /* packed weights always need 16 */
    /* Ascending token counts that end the buckets, at most 32; default: the powers of two. */
    uint32_t bucket_count;
    const uint32_t *buckets;
    /* Skips tuning: a family with any of its knobs, such as "generic" or "hopper,rows=64". */
    const char *config;
    uint32_t block_rows; /* BLOCKS only: up to 256, and the most rows that one tile can have */
    uint32_t rows;       /* K_OFFSETS only: of the input, and of each output matrix */
    uint32_t input_layout,
        output_layout; /* MOEJIT_LAYOUT_ROW_MAJOR (the default) or COLUMN_MAJOR */
    /* For 8- and 4-bit operands. Packed weights carry their own scales. */
    moejit_scaling input_scaling, weight_scaling;
    /* 1 lets E4M3 products accumulate in the tensor cores' own precision, which drops low bits. By
     * default the partial accumulator is promoted to f32 at least every 128 columns of K. */
    uint32_t fast_accumulation;
    /* Split-K: above 1, K is cut into this many parts, whose results a second launch adds up in
     * order. Independently of this, a config may split K within one launch. */
    uint32_t split_k;
    /* Turns scatter-add on, and gives the type of `destinations`: i32 or i64. Each row of the
     * result is then added to its destination in the output, in the order of the rows, in f32 and
     * with one rounding. */
    uint32_t scatter_add;
    uint32_t reserved;
    /* With f32 input, bf16 lets the GEMM round each activation to bf16. It then has about the speed
     * and the accuracy of a bf16 GEMM, and still f32's range. Default: the input's type. */
    uint32_t compute_type;
    uint32_t reserved2;
} moejit_gemm_desc;

/* All pointers are device memory that must outlive the work. */
typedef struct moejit_gemm_args {
    uint32_t struct_size;
    /* The batch's tokens; each expert's rows if it is batched; or K under K_OFFSETS. 0 is valid,
     * and launches nothing unless K_OFFSETS must write zeros. */
    uint32_t tokens;
    /* A stride is between rows, or between the columns of a column-major matrix. An expert's stride
     * is between matrices, where each expert has one. Every stride defaults to dense. */
    const void *weights;
    uint64_t weight_stride; /* not for packed weights */
    uint64_t expert_stride;
    const void *input; /* rows of k */
    uint64_t input_stride, input_expert_stride;
    void *output; /* rows of n; must not overlap the input */
    uint64_t output_stride, output_expert_stride;
    moejit_scales input_scales, weight_scales;
    const void *bias; /* [experts, n] */
    uint64_t bias_stride;
    const float *router_weights; /* [tokens * top_k], by route */
    const void *sorted;
    const void *offsets, *counts;
    const int32_t *routes;        /* LISTS: [tokens * top_k]; BLOCKS: [route_slots] */
    const int32_t *block_experts; /* [route_slots / block_rows], rounded up */
    uint64_t route_slots;
    /* For scatter_add: the output's row for each row of the result. One that is out of range adds
     * nothing. Where the result is by route, NULL sends each route to its token. */
    const void *destinations;
    uint64_t destination_rows; /* the rows of the output; default `tokens` */
    uint64_t min_rows;         /* experts with fewer rows are skipped, their output left as it is */
    void *workspace;           /* aligned to 16 bytes; may hold garbage */
    uint64_t workspace_bytes;  /* at least moejit_plan_workspace_bytes() */
    void *stream;              /* a CUstream or cudaStream_t */
} moejit_gemm_args;

/* MOEJIT_OK if moejit_gemm_plan() would accept the descriptor; else why not. Compiles nothing. */
MOEJIT_API moejit_status moejit_gemm_supported(moejit_context *context,
                                               const moejit_gemm_desc *desc);

/* Copies the descriptor, and compiles nothing yet. The plan must not outlive the context. */
MOEJIT_API moejit_status moejit_gemm_plan(moejit_context *context, const moejit_gemm_desc *desc,
                                          moejit_plan **plan);

/* Enqueues one grouped GEMM.
 *
 * A bucket's first run may compile, and tune on scratch data of its own, after waiting for
 * `stream`. Inside a graph capture it never tunes: the bucket runs its default until a run outside
 * one. moejit_plan_warm() does all that ahead of time. */
MOEJIT_API moejit_status moejit_gemm(moejit_plan *plan, const moejit_gemm_args *args);

#endif
