/* Launches a loaded kernel, with clusters and PDL if they are asked for. */
#include "jit/jit.h"

moejit_status mj_launch_with(const mj_device *device, const mj_kernel *kernel, uint64_t ctas,
                             mj_launch_options options, void *params, mj_stream stream)
{
    if (ctas > INT32_MAX)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%zu CTAs are too many for one launch",
                       (size_t)ctas);
    if (options.cluster <= 1 && !options.dependent)
        return MJ_CU(device->cu, cuLaunchKernel, (mj_function)kernel->handle, (unsigned)ctas, 1, 1,
                     kernel->threads, 1, 1, kernel->shared_bytes, stream, &params, NULL);

    mj_launch_attribute attributes[2];
    mj_launch_config config = {.grid = {(unsigned)ctas, 1, 1},
                               .block = {kernel->threads, 1, 1},
                               .shared_bytes = kernel->shared_bytes,
                               .stream = stream,
                               .attributes = attributes};
    if (options.cluster > 1)
        attributes[config.attribute_count++] = (mj_launch_attribute){
            MJ_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {options.cluster, 1, 1}};
    if (options.dependent)
        attributes[config.attribute_count++] =
            (mj_launch_attribute){MJ_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    return MJ_CU(device->cu, cuLaunchKernelEx, (const mj_cuda_launch *)&config,
                 (mj_function)kernel->handle, &params, NULL);
}

moejit_status mj_launch(const mj_device *device, const mj_kernel *kernel, uint64_t ctas,
                        void *params, mj_stream stream)
{
    return mj_launch_with(device, kernel, ctas, (mj_launch_options){0}, params, stream);
}
