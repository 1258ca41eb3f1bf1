/* All that the patch calls. It needs no CUDA header, so a CPU backend can host it in the tests.
 * Unless a function says otherwise, the caller has made its GPU the thread's current one. */
#pragma once

#include "ggml-backend-impl.h"

namespace ggml_moejit
{

/* A 4-D array of 4-byte words. Its strides are in words too, and a stride of 0 repeats. */
struct Words {
    const void *data;
    int64_t sizes[4], strides[4];
};

/* Word `index` of the array, where the first axis counts fastest. */
#ifdef __CUDACC__
__device__
#endif
    inline uint32_t
    word_at(const Words &words, int64_t index)
{
    int64_t at = 0;
    for (int axis = 0; axis < 4; axis++) {
        at += index % words.sizes[axis] * words.strides[axis];
        index /= words.sizes[axis];
    }
    return ((const uint32_t *)words.data)[at];
}

/* The host's stream, for the length of one call. */
struct Queue {
    virtual void *stream() = 0;
    /* Lends device memory that is aligned to 16 bytes, until the call's work is done. A call asks
     * at most once. */
    virtual void *workspace(size_t bytes) = 0;
    /* Enqueues a copy that makes the array dense. */
    virtual void gather(void *to, const Words &from) = 0;
};

/* The device's extra buffer types, which end with NULL. There are none if moejit is switched off
 * or can't serve this GPU. `ordinal` is CUDA's number for it, and it need not be current. */
ggml_backend_buffer_type_t *buffer_types(ggml_backend_dev_t device, int ordinal);

/* These four only look at their arguments, so they need no current GPU. */
bool is_buffer_type(ggml_backend_buffer_type_t type);
/* Whether the op may not have its operands in moejit's buffers. */
bool refuses(const ggml_tensor *op);
/* Whether the node is a MUL_MAT_ID whose weights only moejit can read. */
bool reads_packed(const ggml_tensor *node);
/* Whether one of ggml's fusions that starts at this node could reach such a MUL_MAT_ID. */
bool bars_fusion(const ggml_cgraph *graph, int index);

/* Packs the experts that this graph is the first to use, if moejit can run them. It must see each
 * graph before the graph runs, and outside any capture. With `params`, it also keeps each block's
 * inputs allocated until the block's output is written. */
void prepare(const ggml_cgraph *graph, ggml_backend_graph_optimize_params *params);

/* Runs the MoE block that starts at this node, if there is one. Returns how many further nodes that
 * covered, or 0. */
int run_block(const ggml_cgraph *graph, int index, Queue &&queue);

/* Runs a node for which reads_packed() holds. */
void run_mul_mat_id(ggml_tensor *node, Queue &&queue);

} // namespace ggml_moejit
