/* A fake CUDA driver and NVRTC, for tests. It records calls and invents times, and can run the real
 * templates on the CPU. It proves nothing about speed or memory ordering, and is never installed.
 *
 * Programs that don't link it can set FAKE_CUDA_SM, such as 80, FAKE_CUDA_EXECUTE=0
 * and FAKE_CUDA_REPLAY=0. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct fake_controls {
    int version, sm, multiprocessors, l2_bytes;
    const char *name;
    bool execute, replay; /* whether kernels run at all, and also in graphs */
    size_t free_bytes;    /* for all allocations together */
    double (*microseconds)(const char *kernel);
    void (*after_kernel)(const char *kernel, const void *params);
    /* Sees each launch as it is enqueued. False makes it take its time, but do nothing. */
    bool (*on_launch)(const char *kernel, const void *params);
    /* Sees each call of the driver or NVRTC, and gives an error for it, or 0. A call that releases
     * something does so even then. */
    unsigned (*on_call)(const char *name);
    /* What was called. Objects are libraries, streams, events and graphs. */
    _Atomic unsigned launches, loads, allocations, live_allocations, live_objects, waits;
    _Atomic unsigned dependent_launches;
    _Atomic size_t live_bytes;
    void *_Atomic last_waited; /* a stream */
    char last_kernel[160];
} fake_controls;

extern fake_controls fake;
extern const struct mj_driver fake_driver;

/* Ends the calling function of a fake, if the test wants it to fail. */
#define FAKE_MAY_FAIL()                                                                            \
    do {                                                                                           \
        const unsigned injected = fake.on_call ? fake.on_call(__func__) : 0;                       \
        if (injected)                                                                              \
            return injected;                                                                       \
    } while (0)

/* Restores the defaults, and zeroes the counts. */
void fake_reset(void);
