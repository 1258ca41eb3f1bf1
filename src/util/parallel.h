/* A parallel loop on threads that last for one call, which the JIT compiles on. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef void (*mj_task)(void *data, size_t index);

/* The CPUs that this process may use, by its affinity and its cgroup's quota. */
uint32_t mj_usable_cpus(void);

/* Runs `work` for each index on up to `threads` threads, and `finished` on the calling thread as
 * each one ends. No thread outlives the call. If none can be started, the caller does the work. */
void mj_parallel_for(size_t count, uint32_t threads, mj_task work, mj_task finished, void *data);
