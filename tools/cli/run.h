/* `moejit run`: its state, shared by the half that works on the host and the half that uses the
 * GPU. */
#pragma once

#include "shape.h"

typedef struct run {
    moejit_checkpoint *checkpoint;
    moejit_context *context; /* has a device if `on_gpu`; may be NULL otherwise */
    bool on_gpu;
    uint32_t layer_index, tokens;
    cli_layer layer;
    moejit_plan *plans[4]; /* the projections', then the sort's */
    uint64_t sorted_bytes;
    int32_t *ids;
    float *router_weights;
    void *sorted, *device_sorted;
    mj_buffer host_blocks, device_blocks; /* of pointers, to be released together */
} run;

/* Zeroed host memory, and device memory that starts as a copy of `from` if that is set. */
moejit_status run_host_block(run *r, uint64_t bytes, void **block);
moejit_status run_device_block(run *r, const void *from, uint64_t bytes, void **block);

/* Sorts on the GPU, and checks the list against the reference's. */
moejit_status run_sort_on_gpu(run *r, double *microseconds);

/* Runs a projection on the GPU, from the reference's arguments, into `output` on the host. */
moejit_status run_gemm_on_gpu(run *r, uint32_t index, const moejit_gemm_args *host, void *output,
                              double *microseconds);
