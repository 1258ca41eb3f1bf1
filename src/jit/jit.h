/* A context's kernels. Each comes from memory, else from the disk cache, else from NVRTC, and is
 * then loaded onto the device. Callers hold the context's lock, except to launch. */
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
    uint32_t threads; /* 0 for the default */
    bool may_compile, allows_dependent_launch;
    int newest_major; /* the newest NVRTC major version that the driver supports; 0 for any */
    moejit_reclaim_fn reclaim;
    mj_kernel *kernels;
    uint64_t compiled, cached, missed, unsaved;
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

/* Gets as many of the kernels as it can, and compiles the missing ones in parallel. Returns the
 * first failure. */
moejit_status mj_jit_get(mj_jit *jit, const mj_request *requests, size_t count);

/* Opens NVRTC. mj_jit_get() calls this when it first has to compile. */
moejit_status mj_jit_open_compiler(mj_jit *jit);

/* The number of compile threads. Finding the default takes system calls, so that is put off until
 * something has to be compiled. */
uint32_t mj_jit_threads(const mj_jit *jit);

/* Reads the same kernel as compiled for another target that this GPU can run. That target must have
 * the same compute capability or, with `or_earlier`, an earlier minor version. Fails with
 * MOEJIT_ERR_NOT_CACHED if there is none. */
moejit_status mj_jit_read_relative(const mj_jit *jit, const mj_spec *spec, bool or_earlier,
                                   mj_buffer *entry);

/* Appends to `cause` why the cache can't serve a key, as a clause for an error message. */
void mj_explain_miss(const mj_jit *jit, const char *key, char *cause, size_t size);

/* NULL unless the context has got this kernel already. */
mj_kernel *mj_jit_find(const mj_jit *jit, const char *key);

/* If `status` says that memory ran out, calls the host's reclaim callback. Returns whether the
 * caller should try again. */
bool mj_jit_reclaim(const mj_jit *jit, moejit_status status);

moejit_status mj_jit_load(mj_jit *jit, mj_kernel *kernel);

/* Launches a one-dimensional grid. `params` points to the kernel's only parameter, a struct. */
moejit_status mj_launch(const mj_device *device, const mj_kernel *kernel, uint64_t ctas,
                        void *params, mj_stream stream);

/* The launch attributes of sm_90 and later. A dependent launch uses PDL: the kernel may start
 * before the previous one in the stream has ended, and must wait for it with
 * griddepcontrol.wait. */
typedef struct mj_launch_options {
    uint32_t cluster; /* CTAs in a cluster; 0 or 1 for no clusters */
    bool dependent;
} mj_launch_options;

moejit_status mj_launch_with(const mj_device *device, const mj_kernel *kernel, uint64_t ctas,
                             mj_launch_options options, void *params, mj_stream stream);
