/* The argument structs of the GEMM kernels, which the library fills in. Strides count bytes. */
#pragma once

#include "formats/views.h"
#include "moe/sorted.h"

typedef struct mj_gemm_params {
    mj_strided weights, input, output;
    int32_t rows, min_rows;
    const mj_octet *octets;
    const int32_t *routes;
    const float *router_weights;
    const void *offsets, *counts;
    int32_t batch_rows; /* of each expert, where the grouping is batched */
    int32_t k;          /* all the experts' columns, where offsets cut K */
    int32_t tile_step;  /* generic computes one tile in so many; above 1 only in the tuner */
    int32_t slots;      /* of a block-padded list of routes */
    const int32_t *block_experts;
    const char *bias;
    uint64_t bias_stride;
    uint64_t slice_stride;    /* between the partial outputs of a split-K */
    uint8_t *written;         /* for scatter-add: gets a 1 for each row that an expert wrote */
    uint32_t blocks;          /* the CTAs' worth of work, which a capped grid loops over */
    uint32_t tiles_per_block; /* of a block-padded list */
    uint32_t streams_weights; /* 1 to load the weights with `evict_first` */
    mj_ids ids;
    mj_gemm_links links;
    mj_scales weight_scales, input_scales;
} mj_gemm_params;

/* Where offsets cut K, each expert's columns start at a multiple of this in the prepared operands.
 * Split-K also cuts K at such multiples. */
enum { MJ_K_UNIT = 128 };

/* For kernels that use TMA. The others take just the first member. */
typedef struct mj_mapped_params {
    mj_gemm_params gemm;
    mj_tensor_map weights, input, output;
} mj_mapped_params;

typedef struct mj_scatter_params {
    const char *partials; /* f32 [K parts][rows][n] */
    uint64_t stride, slice_stride;
    const uint8_t *written;
    const void *destinations; /* NULL sends each route to its token */
    int32_t *next;            /* scratch: for each row, the next with the same destination */
    char *output;
    uint64_t output_stride;
    int32_t rows, output_rows;
    int32_t block_rows; /* of the output, that a CTA owns: at most 32 */
} mj_scatter_params;
