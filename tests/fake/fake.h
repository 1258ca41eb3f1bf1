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
    int version, sm, multiprocessors;
    const char *name;
    bool execute, replay; /* whether kernels run at all, and also in graphs */
    size_t free_bytes;    /* a larger allocation fails */
    double (*microseconds)(const char *kernel);
    void (*after_kernel)(const char *kernel, const void *params);
    /* What was called. */
    unsigned launches, loads, allocations, live_allocations, waits;
    char last_kernel[160];
} fake_controls;

extern fake_controls fake;
extern const struct mj_driver fake_driver;

/* Restores the defaults, and zeroes the counts. */
void fake_reset(void);
