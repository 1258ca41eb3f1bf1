/* The part of the CUDA driver API that moejit uses, declared here so that it builds with no
 * toolkit. tests/cuda/test_declarations.c checks all of it against cuda.h. */
#pragma once

#include "util/error.h"

typedef struct CUctx_st *mj_cuda_context;
typedef struct CUlib_st *mj_library;
typedef struct CUkern_st *mj_cuda_kernel;
typedef struct CUfunc_st *mj_function;
typedef struct CUstream_st *mj_stream;
typedef struct CUevent_st *mj_event;
typedef struct CUgraph_st *mj_cuda_graph;
typedef struct CUgraphExec_st *mj_graph_exec;
typedef struct CUlaunchConfig_st mj_cuda_launch;
typedef struct CUtensorMap_st mj_cuda_tensor_map;
typedef unsigned long long mj_address;
typedef unsigned mj_result; /* CUresult; the driver's other enums are plain `unsigned` */

#define MJ_DRIVER_CONSTANTS(X)                                                                     \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                     \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                       \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                   \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                          \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                                                    \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                    \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                            \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                           \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                                \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                               \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 3)                                                       \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                                            \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

/* Signatures as of CUDA 12.0, which is the version that we ask the driver for. */
#define MJ_DRIVER_FUNCTIONS(X)                                                                     \
    X(cuInit, (unsigned))                                                                          \
    X(cuGetErrorString, (mj_result, const char **))                                                \
    X(cuDeviceGetCount, (int *))                                                                   \
    X(cuDeviceGet, (int *, int))                                                                   \
    X(cuDeviceGetName, (char *, int, int))                                                         \
    X(cuDeviceGetAttribute, (int *, unsigned, int))                                                \
    X(cuDevicePrimaryCtxRetain, (mj_cuda_context *, int))                                          \
    X(cuCtxGetCurrent, (mj_cuda_context *))                                                        \
    X(cuCtxSetCurrent, (mj_cuda_context))                                                          \
    X(cuCtxGetDevice, (int *))                                                                     \
    X(cuLibraryLoadData,                                                                           \
      (mj_library *, const void *, unsigned *, void **, unsigned, unsigned *, void **, unsigned))  \
    X(cuLibraryUnload, (mj_library))                                                               \
    X(cuLibraryGetKernel, (mj_cuda_kernel *, mj_library, const char *))                            \
    X(cuKernelGetFunction, (mj_function *, mj_cuda_kernel))                                        \
    X(cuKernelSetAttribute, (unsigned, int, mj_cuda_kernel, int))                                  \
    X(cuLaunchKernel, (mj_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,    \
                       unsigned, mj_stream, void **, void **))                                     \
    X(cuLaunchKernelEx, (const mj_cuda_launch *, mj_function, void **, void **))                   \
    X(cuTensorMapEncodeTiled,                                                                      \
      (mj_cuda_tensor_map *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *,       \
       const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned))                \
    X(cuMemAlloc, (mj_address *, size_t))                                                          \
    X(cuMemFree, (mj_address))                                                                     \
    X(cuMemcpyAsync, (mj_address, mj_address, size_t, mj_stream))                                  \
    X(cuMemsetD8Async, (mj_address, unsigned char, size_t, mj_stream))                             \
    X(cuStreamCreate, (mj_stream *, unsigned))                                                     \
    X(cuStreamDestroy, (mj_stream))                                                                \
    X(cuStreamSynchronize, (mj_stream))                                                            \
    X(cuStreamIsCapturing, (mj_stream, unsigned *))                                                \
    X(cuStreamBeginCapture, (mj_stream, unsigned))                                                 \
    X(cuStreamEndCapture, (mj_stream, mj_cuda_graph *))                                            \
    X(cuThreadExchangeStreamCaptureMode, (unsigned *))                                             \
    X(cuGraphInstantiateWithFlags, (mj_graph_exec *, mj_cuda_graph, unsigned long long))           \
    X(cuGraphLaunch, (mj_graph_exec, mj_stream))                                                   \
    X(cuGraphDestroy, (mj_cuda_graph))                                                             \
    X(cuGraphExecDestroy, (mj_graph_exec))                                                         \
    X(cuEventCreate, (mj_event *, unsigned))                                                       \
    X(cuEventDestroy, (mj_event))                                                                  \
    X(cuEventRecord, (mj_event, mj_stream))                                                        \
    X(cuEventElapsedTime, (float *, mj_event, mj_event))

/* CUlaunchAttribute and CUlaunchConfig. */
typedef struct mj_launch_attribute {
    unsigned id;
    _Alignas(8) unsigned value[16];
} mj_launch_attribute;

typedef struct mj_launch_config {
    unsigned grid[3], block[3], shared_bytes;
    mj_stream stream;
    mj_launch_attribute *attributes;
    unsigned attribute_count;
} mj_launch_config;

#define MJ_CONSTANT(name, value) MJ_##name = (value),
#define MJ_POINTER(name, parameters)                                                               \
    mj_result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */

enum { MJ_DRIVER_CONSTANTS(MJ_CONSTANT) };

typedef struct mj_driver {
    int version; /* 13000 for 13.0 */
    int device_count;
    mj_result (*cuFuncLoad)(mj_function); /* NULL before 12.4 */
    MJ_DRIVER_FUNCTIONS(MJ_POINTER)
} mj_driver;

/* Opens and initializes the driver, once for the process. */
moejit_status mj_driver_open(const mj_driver **driver);

moejit_status mj_driver_error(const mj_driver *driver, mj_result result, const char *call);

static inline moejit_status mj_driver_status(const mj_driver *driver, mj_result result,
                                             const char *call)
{
    return result ? mj_driver_error(driver, result, call) : MOEJIT_OK;
}

/* Calls a driver function. If that fails, sets an error message that names it. */
#define MJ_CU(driver, name, ...) mj_driver_status(driver, (driver)->name(__VA_ARGS__), #name)
