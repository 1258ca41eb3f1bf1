/* Lets processes that share a cache compile each kernel only once. A lock merely saves work, so a
 * process that can't get one compiles anyway. A key's lock is one byte of an empty file, which is
 * never removed. The operating system releases the locks of a process that dies. */
#pragma once

#include "jit/cache.h"

/* Waits for at most `cache->patience` seconds. Returns the lock, or -1. */
int mj_cache_lock(const mj_cache *cache, const char *key);

/* Does nothing if `lock` is -1. */
void mj_cache_unlock(int lock);
