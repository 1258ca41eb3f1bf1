/* Bringing a block's tensors to where they will run. */
#pragma once

#include "checkpoint/block/block.h"

#include <moejit/block.h>

/* memory.c */

/* Where tensors go: to the context's device, or with no context to the host. */
typedef struct mj_destination {
    moejit_context *context;
    void *stream;
    moejit_alloc_fn alloc;
    moejit_release_fn release;
    void *user;
} mj_destination;

moejit_status mj_destination_init(mj_destination *to, moejit_context *context,
                                  const moejit_block_options *options);
moejit_status mj_allocate(const mj_destination *to, uint64_t bytes, void **memory);
void mj_release(const mj_destination *to, void *memory);

/* Copies host memory after the stream's earlier work, and waits. With zero bytes it only waits. */
moejit_status mj_upload(const mj_destination *to, void *memory, const void *from, uint64_t bytes);

/* experts.c */

/* Holds one expert's tensors on their way to the packer. */
typedef struct mj_staging {
    const mj_destination *to;
    void *device;
    uint64_t device_bytes;
    mj_arena host;
} mj_staging;

/* Packs one expert to `matrix`. On a device the work is only enqueued. */
moejit_status mj_pack_expert(mj_staging *staging, const mj_selection *selection, uint32_t index,
                             const moejit_matrix *matrix, void *packed);

/* Waits for the last expert and frees the memory. Returns `status` if that is a failure. */
moejit_status mj_staging_finish(mj_staging *staging, moejit_status status);

/* router.c */

/* Fills in the `router_linear` of a descriptor that is otherwise complete. */
moejit_status mj_describe_router_linear(const moejit_checkpoint *checkpoint, uint32_t layer,
                                        moejit_layer_desc *desc);

/* Writes the weights of the descriptor's `router_linear` to host memory, and its bias if it has
 * one. */
moejit_status mj_write_router_linear(const moejit_router_tensors *tensors,
                                     const moejit_layer_desc *desc, void *weights, void *bias);

/* describe.c */

/* Copies the caller's options, and gives their `desc` or the default one. */
moejit_status mj_resolve_block(const moejit_checkpoint *checkpoint,
                               const moejit_block_options *given, moejit_block_options *options,
                               moejit_layer_desc *desc);

/* arrays.c */

/* One packed linear of a descriptor, and its arguments. Its matrix's n is 0 if there is none. */
typedef struct mj_packed_linear {
    uint32_t projection, experts;
    const moejit_linear *desc;
    moejit_linear_args *args;
    const moejit_second_format *second; /* these two are NULL unless the linear is mixed */
    moejit_second_args *second_args;
} mj_packed_linear;

/* The routed experts' gate, up and down, then the shared expert's, then the latent projections. */
enum { MJ_PACKED_LINEARS = 8 };
mj_packed_linear mj_packed_linear_at(const moejit_layer_desc *desc, moejit_layer_args *args,
                                     int index);

/* The arrays that mj_fill_arrays() has allocated, which its caller frees even after a failure. */
typedef struct mj_owned {
    uint32_t count;
    uint64_t bytes;
    /* A linear has up to two arrays of weights, its places and a bias. The router has two arrays,
     * and the correction, the norm and the map one each. */
    void *arrays[4 * MJ_PACKED_LINEARS + 5];
} mj_owned;

/* As moejit_block_fill(). With `owned`, it first allocates each array and points `arrays` to it. */
moejit_status mj_fill_arrays(const moejit_checkpoint *checkpoint, const mj_destination *to,
                             const moejit_block_options *options, const moejit_layer_desc *desc,
                             moejit_layer_args *arrays, mj_owned *owned);
