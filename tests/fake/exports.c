/* Exports the functions of the CUDA driver and runtime under their real names, for the example
 * hosts, which link them. To stand in for the runtime, this library must be preloaded. */
#include "cuda/driver.h"
#include "fake.h"

/* As the runtime does, each of its calls gives the thread a context. */
static const mj_driver *runtime(void)
{
    mj_cuda_context context;
    fake_driver.cuDevicePrimaryCtxRetain(&context, 0);
    fake_driver.cuCtxSetCurrent(context);
    return &fake_driver;
}

// clang-format off
#define EXPORT(name, parameters, call) mj_result name parameters; mj_result name parameters { return call; }
EXPORT(cuInit, (unsigned flags), fake_driver.cuInit(flags))
EXPORT(cuDeviceGet, (int *device, int ordinal), fake_driver.cuDeviceGet(device, ordinal))
EXPORT(cuDevicePrimaryCtxRetain, (mj_cuda_context *context, int device), fake_driver.cuDevicePrimaryCtxRetain(context, device))
EXPORT(cuCtxSetCurrent, (mj_cuda_context context), fake_driver.cuCtxSetCurrent(context))
EXPORT(cuStreamCreate, (mj_stream *stream, unsigned flags), fake_driver.cuStreamCreate(stream, flags))
EXPORT(cuStreamSynchronize, (mj_stream stream), fake_driver.cuStreamSynchronize(stream))
EXPORT(cuStreamDestroy_v2, (mj_stream stream), fake_driver.cuStreamDestroy(stream))
EXPORT(cuMemAlloc_v2, (mj_address *address, size_t bytes), fake_driver.cuMemAlloc(address, bytes))
EXPORT(cuMemFree_v2, (mj_address address), fake_driver.cuMemFree(address))
EXPORT(cuMemcpyHtoD_v2, (mj_address to, mj_address from, size_t bytes), fake_driver.cuMemcpyAsync(to, from, bytes, NULL))
EXPORT(cuMemcpyDtoH_v2, (mj_address to, mj_address from, size_t bytes), fake_driver.cuMemcpyAsync(to, from, bytes, NULL))

EXPORT(cudaMalloc, (mj_address *address, size_t bytes), runtime()->cuMemAlloc(address, bytes))
EXPORT(cudaFree, (mj_address address), runtime()->cuMemFree(address))
EXPORT(cudaMemcpy, (mj_address to, mj_address from, size_t bytes, int kind), runtime()->cuMemcpyAsync(to, from, bytes, NULL))
EXPORT(cudaStreamCreate, (mj_stream *stream), runtime()->cuStreamCreate(stream, 0))
EXPORT(cudaStreamSynchronize, (mj_stream stream), runtime()->cuStreamSynchronize(stream))
EXPORT(cudaStreamDestroy, (mj_stream stream), runtime()->cuStreamDestroy(stream))
EXPORT(cudaStreamBeginCapture, (mj_stream stream, unsigned mode), runtime()->cuStreamBeginCapture(stream, mode))
EXPORT(cudaStreamEndCapture, (mj_stream stream, mj_cuda_graph *graph), runtime()->cuStreamEndCapture(stream, graph))
EXPORT(cudaGraphInstantiate, (mj_graph_exec *exec, mj_cuda_graph graph, unsigned long long flags), runtime()->cuGraphInstantiateWithFlags(exec, graph, flags))
EXPORT(cudaGraphLaunch, (mj_graph_exec exec, mj_stream stream), runtime()->cuGraphLaunch(exec, stream))
EXPORT(cudaGraphExecDestroy, (mj_graph_exec exec), runtime()->cuGraphExecDestroy(exec))
EXPORT(cudaGraphDestroy, (mj_cuda_graph graph), runtime()->cuGraphDestroy(graph))
// clang-format on
