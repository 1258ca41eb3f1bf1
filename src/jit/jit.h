/* A context's kernels: from memory, else the disk, else the compiler; then onto the device.
 * Callers hold the context's lock, except for mj_launch(). */
#pragma once

#include "jit/cache.h"
#include "jit/compile.h"

typedef struct mj_kernel {
    struct mj_kernel *next;
    char key[MOEJIT_KEY_SIZE];
    mj_buffer entry;
    moejit_kernel_state state;
    uint32_t threads, shared_bytes;
    mj_library library;
    mj_cuda_kernel handle; /* set once loaded; serves every CUDA context of the device */
} mj_kernel;

typedef struct mj_jit {
    const mj_reporter *reporter;
    const mj_device *device; /* NULL if there is none */
    mj_target target;
    mj_templates templates;
    mj_cache cache;
    char *nvrtc_path;
    mj_nvrtc nvrtc;
    uint32_t threads;
    bool may_compile;
    mj_kernel *kernels;
    uint64_t compiled, cached, unsaved;
    double compile_seconds;
} mj_jit;

/* Close the JIT even if this fails. */
moejit_status mj_jit_open(mj_jit *jit, const moejit_context_options *options,
                          const mj_device *device, const mj_reporter *reporter);
void mj_jit_close(mj_jit *jit);

/* A kernel to get. */
typedef struct mj_request {
    const mj_spec *spec;
    mj_kernel **kernel; /* gets NULL if it can't be had */
} mj_request;

/* Gets all that can be had, compiling in parallel. Fails as the first that can't does. */
moejit_status mj_jit_get(mj_jit *jit, const mj_request *requests, size_t count);

/* NULL unless the context has got this kernel already. */
mj_kernel *mj_jit_find(const mj_jit *jit, const char *key);

moejit_status mj_jit_load(mj_jit *jit, mj_kernel *kernel);

/* Every kernel takes one struct. */
static inline moejit_status mj_launch(const mj_device *device, const mj_kernel *kernel,
                                      uint64_t blocks, void *params, mj_stream stream)
{
    if (blocks > INT32_MAX)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%zu blocks are too many for one launch",
                       (size_t)blocks);
    return MJ_CU(device->cu, cuLaunchKernel, (mj_function)kernel->handle, (unsigned)blocks, 1, 1,
                 kernel->threads, 1, 1, kernel->shared_bytes, stream, &params, NULL);
}
