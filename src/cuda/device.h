/* One GPU: what it is, its memory, and its streams' state. */
#pragma once

#include "cuda/driver.h"

typedef struct mj_device {
    const mj_driver *cu;
    int handle;
    char name[96];
    uint32_t sm; /* 90 for capability 9.0 */
    uint32_t multiprocessors, shared_limit, l2_bytes;
} mj_device;

/* A negative ordinal is the device of the thread's CUDA context, else the first. */
moejit_status mj_device_open(int ordinal, mj_device *device);

/* Makes sure that the thread has a CUDA context on this device. */
moejit_status mj_device_enter(const mj_device *device);

moejit_status mj_device_alloc(const mj_device *device, uint64_t bytes, void **memory);
void mj_device_free(const mj_device *device, void *memory);

/* Both copy in any direction, in stream order. mj_copy_now() also waits for the stream. */
moejit_status mj_copy(const mj_device *device, void *to, const void *from, uint64_t bytes,
                      mj_stream stream);
moejit_status mj_copy_now(const mj_device *device, void *to, const void *from, uint64_t bytes,
                          mj_stream stream);
moejit_status mj_fill(const mj_device *device, void *to, uint8_t byte, uint64_t bytes,
                      mj_stream stream);

/* Repeats the first `filled` bytes of device memory until `total` are filled. */
moejit_status mj_repeat(const mj_device *device, void *memory, uint64_t filled, uint64_t total,
                        mj_stream stream);

moejit_status mj_is_capturing(const mj_device *device, mj_stream stream, bool *capturing);

/* Switches this thread to the relaxed capture mode, in which it may load kernels and allocate
 * memory without invalidating a CUDA graph capture. Returns the mode to restore. */
unsigned mj_relax_capture(const mj_device *device);
void mj_restore_capture(const mj_device *device, unsigned mode);
