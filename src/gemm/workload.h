/* Random device data for timing a GEMM, as the tuner and `moejit bench` do. Its launches rotate
 * through weight copies and expert ids, so that each reads its weights from DRAM. */
#pragma once

#include "desc/gemm.h"
#include "plan/context.h"

/* Packed weights repeat every MJ_PATTERN_ROWS features and every MJ_PATTERNS experts, which makes
 * them quick to generate. The periods are odd, so an index that is off by a power of two reads
 * different data. */
enum { MJ_PATTERN_ROWS = 5 * MJ_STRIP, MJ_PATTERNS = 3 };

typedef struct mj_rotation {
    uint64_t cold_bytes; /* the weights to read before any are read again */
    uint32_t fewest_launches, most_launches;
    /* The first launch's ids; by default mj_random_routing(). */
    void (*route)(int32_t *ids, uint32_t tokens, uint32_t experts, uint32_t top_k);
    /* Whether to renumber the experts that the launches use from 0, and allocate weights for only
     * those. */
    bool compacts;
} mj_rotation;

typedef struct mj_workload {
    const moejit_context *context;
    const mj_gemm_shape *shape;
    uint32_t tokens, launches, copies, active_experts;
    uint32_t stored_experts; /* only experts below this have weights and routes */
    uint64_t rows;           /* routes: tokens times top-k */
    uint64_t output_bytes, expert_bytes, copy_bytes;
    mj_extents extents;
    mj_gemm_links links;   /* for a GEMM of a layer */
    moejit_gemm_args args; /* of the first launch */
    char *memory;          /* on the device */
    /* On the device: one routing of `routing_bytes` for each pass over the copies. */
    char *routings;
    uint64_t routing_bytes;
    /* On the host. */
    int32_t *ids; /* of the first launch */
    moejit_matrix pattern_matrix;
    char *patterns;
} mj_workload;

/* Destroy the workload even if this fails. The data is ready when it returns. */
moejit_status mj_workload_create(mj_workload *workload, const moejit_context *context,
                                 const mj_gemm_shape *shape, uint32_t tokens, mj_rotation rotation,
                                 mj_stream stream);
void mj_workload_destroy(mj_workload *workload);

moejit_gemm_args mj_workload_args(const mj_workload *workload, size_t launch, mj_stream stream);
