/* The Queue of ggml's CUDA backend. Only ggml-cuda.cu includes it, after its own headers. */
#pragma once

#include "ggml-moejit.h"

namespace ggml_moejit
{

static __global__ void gather_words(uint32_t *to, const Words from, const int64_t count)
{
    const int64_t index = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count)
        to[index] = word_at(from, index);
}

struct CudaQueue : Queue {
    ggml_backend_cuda_context &context;
    ggml_cuda_pool_alloc<char> lent;

    explicit CudaQueue(ggml_backend_cuda_context &context) : context(context) {}

    void *stream() override { return context.stream(); }

    void *workspace(size_t bytes) override
    {
        return bytes ? lent.alloc(context.pool(), bytes) : nullptr;
    }

    void gather(void *to, const Words &from) override
    {
        const int64_t count = from.sizes[0] * from.sizes[1] * from.sizes[2] * from.sizes[3];
        gather_words<<<(count + 255) / 256, 256, 0, context.stream()>>>((uint32_t *)to, from,
                                                                        count);
        CUDA_CHECK(cudaGetLastError());
    }
};

} // namespace ggml_moejit
