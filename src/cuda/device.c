/* Queries one GPU, makes a CUDA context current on it, and allocates and copies its memory. */
#include "cuda/device.h"

#include "util/numbers.h"

static mj_address address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static moejit_status attribute(const mj_device *device, unsigned which, uint32_t *value)
{
    int read = 0;
    MJ_TRY(MJ_CU(device->cu, cuDeviceGetAttribute, &read, which, device->handle));
    *value = (uint32_t)read;
    return MOEJIT_OK;
}

static moejit_status find_handle(const mj_driver *cu, int ordinal, int *handle)
{
    if (ordinal < 0) {
        mj_cuda_context current = NULL;
        MJ_TRY(MJ_CU(cu, cuCtxGetCurrent, &current));
        if (current)
            return MJ_CU(cu, cuCtxGetDevice, handle);
        ordinal = 0;
    }
    if (ordinal >= cu->device_count)
        return mj_fail(MOEJIT_ERR_NO_DRIVER, "there is no device %d: the driver shows %d", ordinal,
                       cu->device_count);
    return MJ_CU(cu, cuDeviceGet, handle, ordinal);
}

moejit_status mj_device_open(int ordinal, mj_device *device)
{
    uint32_t major, minor;
    MJ_TRY(mj_driver_open(&device->cu));
    MJ_TRY(find_handle(device->cu, ordinal, &device->handle));
    MJ_TRY(MJ_CU(device->cu, cuDeviceGetName, device->name, sizeof device->name, device->handle));
    MJ_TRY(attribute(device, MJ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
    MJ_TRY(attribute(device, MJ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
    device->sm = 10 * major + minor;
    MJ_TRY(
        attribute(device, MJ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->multiprocessors));
    MJ_TRY(attribute(device, MJ_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &device->l2_bytes));
    return attribute(device, MJ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                     &device->shared_limit);
}

moejit_status mj_device_enter(const mj_device *device)
{
    const mj_driver *cu = device->cu;
    mj_cuda_context context = NULL;
    MJ_TRY(MJ_CU(cu, cuCtxGetCurrent, &context));
    if (!context) {
        /* Like the CUDA runtime, we never release the primary context, because the host may go on
         * to allocate its own memory in it. */
        MJ_TRY(MJ_CU(cu, cuDevicePrimaryCtxRetain, &context, device->handle));
        return MJ_CU(cu, cuCtxSetCurrent, context);
    }
    int current = 0;
    MJ_TRY(MJ_CU(cu, cuCtxGetDevice, &current));
    if (current != device->handle)
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "this thread's CUDA context is on device %d, but the moejit context is for device %d",
            current, device->handle);
    return MOEJIT_OK;
}

moejit_status mj_device_alloc(const mj_device *device, uint64_t bytes, void **memory)
{
    mj_address address = 0;
    const moejit_status status = bytes ? MJ_CU(device->cu, cuMemAlloc, &address, bytes) : MOEJIT_OK;
    *memory = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    if (status != MOEJIT_OK)
        return mj_fail(status, "cannot allocate %zu bytes on the GPU: %s", (size_t)bytes,
                       moejit_last_error());
    return MOEJIT_OK;
}

void mj_device_free(const mj_device *device, void *memory)
{
    if (memory)
        device->cu->cuMemFree(address_of(memory));
}

moejit_status mj_copy(const mj_device *device, void *to, const void *from, uint64_t bytes,
                      mj_stream stream)
{
    if (!bytes)
        return MOEJIT_OK;
    return MJ_CU(device->cu, cuMemcpyAsync, address_of(to), address_of(from), bytes, stream);
}

moejit_status mj_copy_now(const mj_device *device, void *to, const void *from, uint64_t bytes,
                          mj_stream stream)
{
    MJ_TRY(mj_copy(device, to, from, bytes, stream));
    return MJ_CU(device->cu, cuStreamSynchronize, stream);
}

moejit_status mj_fill(const mj_device *device, void *to, uint8_t byte, uint64_t bytes,
                      mj_stream stream)
{
    return bytes ? MJ_CU(device->cu, cuMemsetD8Async, address_of(to), byte, bytes, stream)
                 : MOEJIT_OK;
}

moejit_status mj_repeat(const mj_device *device, void *memory, uint64_t filled, uint64_t total,
                        mj_stream stream)
{
    for (; filled && filled < total; filled *= 2)
        MJ_TRY(mj_copy(device, (char *)memory + filled, memory, mj_min(filled, total - filled),
                       stream));
    return MOEJIT_OK;
}

moejit_status mj_is_capturing(const mj_device *device, mj_stream stream, bool *capturing)
{
    unsigned state = 0;
    const mj_result result = device->cu->cuStreamIsCapturing(stream, &state);
    /* The driver gives this error for the legacy default stream while a blocking stream is being
     * captured. */
    const bool implicit = result == MJ_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *capturing = state || implicit;
    return mj_driver_status(device->cu, implicit ? 0 : result, "cuStreamIsCapturing");
}

unsigned mj_relax_capture(const mj_device *device)
{
    unsigned mode = MJ_CU_STREAM_CAPTURE_MODE_RELAXED;
    device->cu->cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void mj_restore_capture(const mj_device *device, unsigned mode)
{
    device->cu->cuThreadExchangeStreamCaptureMode(&mode);
}
