/* The state of `moejit run`, which its host, GPU and reference parts share. */
#pragma once

#include "checkpoint/loading/loading.h"
#include "cli/shape.h"
#include "desc/layer.h"

typedef struct run {
    moejit_checkpoint *checkpoint;
    moejit_context *context; /* has a device if `on_gpu`; may be NULL otherwise */
    bool on_gpu;
    uint32_t layer, tokens, hidden;
    moejit_layer_desc desc;
    moejit_block *block;    /* if `on_gpu` */
    moejit_plan *plan;      /* the block's; without one, a plan of its own that is only compiled */
    moejit_layer_args args; /* on the host: the input and the routing */
    float *input;           /* the same numbers as f32 */
    int32_t *ids;           /* the router's choice, on the CPU */
    float *weights;
    mj_buffer host_blocks, device_blocks; /* lists of the allocations to free at the end */
} run;

/* Both allocate memory that lasts until the command ends, and store its address in the pointer at
 * `block`. Host memory is zeroed. Device memory starts as a copy of `from`, if that is set. */
moejit_status run_host_block(run *r, uint64_t bytes, void *block);
moejit_status run_device_block(run *r, const void *from, uint64_t bytes, void *block);

/* Makes random tokens, and routes them for the reference with the checkpoint's router, or at random
 * if there is none. */
moejit_status run_make_input(run *r);

/* Each fills in `output`, of [tokens, hidden]. */
moejit_status run_reference(run *r, float *output);
moejit_status run_on_gpu(run *r, float *output, double *microseconds);
