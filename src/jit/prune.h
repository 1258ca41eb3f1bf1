/* Removing files from the writable cache. */
#pragma once

#include "jit/cache.h"

typedef enum mj_verdict { MJ_KEEP, MJ_KEEP_IF_ROOM, MJ_REMOVE } mj_verdict;

typedef struct mj_pruning {
    const char *kind, *suffix; /* of the files, as for mj_cache_visit_all() */
    uint64_t limit;            /* the most bytes to keep; the least recently used go first */
    /* Decides a file's fate. `idle` is the seconds since its last use. If this is NULL, every file
     * gets MJ_KEEP_IF_ROOM. */
    mj_verdict (*judge)(void *data, const mj_cache_file *file, double idle);
    void (*removed)(void *data, const char *path, uint64_t bytes); /* may be NULL */
    void *data;
    bool dry;       /* reports, but removes nothing */
    uint64_t slack; /* if the files exceed the limit, prune to this many bytes below it */
} mj_pruning;

/* Also removes the temporary files of writers that were killed, once they are an hour old. Files
 * with other names stay. `kept` gets the bytes that remain. */
moejit_status mj_cache_prune(const mj_cache *cache, const mj_pruning *pruning, uint64_t *kept);

/* Call it after writing a kernel. It prunes when the cache may be over its limit. */
void mj_cache_keep_limit(mj_cache *cache, uint64_t written);
