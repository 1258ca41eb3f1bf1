/* libmoejit-checkpoint: a layer's whole MoE block, loaded in one call and run from hidden states.
 *
 *     moejit_block_load(checkpoint, gpu, &options, &block);
 *     moejit_block_run(block, &args);
 *     moejit_block_destroy(block); */
#ifndef MOEJIT_BLOCK_H
#define MOEJIT_BLOCK_H

#include <moejit/checkpoint.h>
#include <moejit/memory.h>

typedef struct moejit_block moejit_block;

typedef struct moejit_block_options {
    uint32_t struct_size;
    moejit_part_of_layer part; /* the layer, and any tensor-parallel rank */
    /* An expert-parallel rank's run of the experts; by default all. The rank with expert 0 also
     * gets the shared expert. With either kind of rank, the ranks' outputs sum to the block's. */
    moejit_range experts;
    uint32_t type; /* of the input and the output; default: the model's own */
    /* 1 takes the routed experts alone, as moejit_checkpoint_experts() does, with `activation` as
     * its argument. Runs then pass ids and weights. */
    uint32_t experts_alone;
    const moejit_activation *activation;
    /* What to load; by default, what moejit_block_describe() gives. A host may first change how
     * that runs, as with `compute_type` or `batch_invariant`, or clear its `router_linear`. */
    const moejit_layer_desc *desc;
    /* The allocator of all the block's memory, aligned to 256 bytes; by default moejit_malloc(), or
     * the C library's where there is no context. Set both functions or neither. */
    moejit_alloc_fn alloc;
    moejit_release_fn release;
    void *user;
    void *stream; /* that loading works on: a CUstream or cudaStream_t */
} moejit_block_options;

/* Packs the block onto the context's device, and returns when it is in place. The checkpoint may
 * then close, but the context must outlive the block. With a NULL context, the block lies in host
 * memory and runs on the C reference. It fails, with the reason, if moejit can't run it whole. */
MOEJIT_API moejit_status moejit_block_load(const moejit_checkpoint *checkpoint,
                                           moejit_context *context,
                                           const moejit_block_options *options,
                                           moejit_block **block);

/* As moejit_layer(), but the block supplies all that came from the checkpoint. So a run needs only
 * `tokens`, `input` and `output`.
 *
 * Without a `workspace`, the block keeps one of its own for each stream, which grows with the
 * batch. Give one to share it among a model's blocks, and in runs that a CUDA graph captures.
 * Threads may share a block. */
MOEJIT_API moejit_status moejit_block_run(moejit_block *block, const moejit_layer_args *args);

/* Frees the block's memory, so its runs must have finished. */
MOEJIT_API void moejit_block_destroy(moejit_block *block);

/* The pointers live as long as the block. */
typedef struct moejit_block_info {
    uint32_t struct_size;
    uint32_t hidden; /* the length of a row of the input and of the output */
    uint64_t bytes;  /* of the weights and the block's other arrays, without any workspace */
    const moejit_layer_desc *desc;
    /* For moejit_plan_warm() and moejit_plan_workspace_bytes(); NULL if there is no context. */
    moejit_plan *plan;
} moejit_block_info;

MOEJIT_API moejit_status moejit_block_query(const moejit_block *block, moejit_block_info *info);

/* The next two are the halves of moejit_block_load(), for a host that keeps the arrays in tensors
 * of its own and calls moejit_layer() itself.
 *
 * This is moejit_checkpoint_layer() for the options' rank and type, with a `router_linear`. Its
 * weights are row-major, and f32 if 16 bits would change them. Set `struct_size` first. */
MOEJIT_API moejit_status moejit_block_describe(const moejit_checkpoint *checkpoint,
                                               const moejit_block_options *options,
                                               moejit_layer_desc *desc);

/* Writes every array that the descriptor calls for and the checkpoint decides: the linears' weights
 * and biases, `mixed`, `correction`, `latent.norm_weight` and `expert_map`. `arrays` points to
 * room for each, with dense strides, on the context's device or else on the host. */
MOEJIT_API moejit_status moejit_block_fill(const moejit_checkpoint *checkpoint,
                                           moejit_context *context,
                                           const moejit_block_options *options,
                                           const moejit_layer_args *arrays);

#endif
