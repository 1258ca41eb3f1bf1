/* Lets processes that share a cache compile each kernel once. A lock only saves work, so whoever
 * can't have it goes on without. Each key is a byte of one empty file, which is never removed; the
 * operating system frees the locks of a process that dies. */
#pragma once

#include "jit/cache.h"

/* Waits no longer than the cache's patience. Returns the lock, or -1. */
int mj_cache_lock(const mj_cache *cache, const char *key);

/* Takes -1 too. */
void mj_cache_unlock(int lock);
