/* A context's kernels: from memory, else the disk, else the compiler; then onto the device.
 * Callers hold the context's lock, except to launch. */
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
    int newest_major; /* of the compilers whose kernels the driver can load; 0 for any */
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

/* Gets all that can be had, compiling in parallel. Fails as the first that can't does. */
moejit_status mj_jit_get(mj_jit *jit, const mj_request *requests, size_t count);

/* Getting a kernel does this when it first must. */
moejit_status mj_jit_open_compiler(mj_jit *jit);

/* How many may compile at once. The default takes system calls, which a warm start is spared. */
uint32_t mj_jit_threads(const mj_jit *jit);

/* Reads a kernel that was compiled for one of the target's relatives; with `or_earlier`, even for
 * an earlier minor version. Fails with MOEJIT_ERR_NOT_CACHED if there is none. */
moejit_status mj_jit_read_relative(const mj_jit *jit, const mj_spec *spec, bool or_earlier,
                                   mj_buffer *entry);

/* Writes why the cache can't serve a key, as a clause. */
void mj_explain_miss(const mj_jit *jit, const char *key, char *cause, size_t size);

/* NULL unless the context has got this kernel already. */
mj_kernel *mj_jit_find(const mj_jit *jit, const char *key);

/* If a step lacked memory, asks the host to free some. Returns whether to try the step again. */
bool mj_jit_reclaim(const mj_jit *jit, moejit_status status);

moejit_status mj_jit_load(mj_jit *jit, mj_kernel *kernel);

/* Every kernel takes one struct. */
moejit_status mj_launch(const mj_device *device, const mj_kernel *kernel, uint64_t blocks,
                        void *params, mj_stream stream);

/* What sm_90 adds. A dependent kernel may start early, and waits for the one before by itself. */
typedef struct mj_launch_options {
    uint32_t cluster; /* blocks; 0 or 1 for none */
    bool dependent;
} mj_launch_options;

moejit_status mj_launch_with(const mj_device *device, const mj_kernel *kernel, uint64_t blocks,
                             mj_launch_options options, void *params, mj_stream stream);
