/* Removing files from the writable cache. */
#pragma once

#include "jit/cache.h"

typedef enum mj_verdict { MJ_KEEP, MJ_KEEP_IF_ROOM, MJ_REMOVE } mj_verdict;

typedef struct mj_pruning {
    const char *kind, *suffix; /* of the files, as for mj_cache_visit_all() */
    uint64_t limit;            /* on their bytes; those used longest ago go first */
    /* `idle` is the seconds since its last use. By default each is kept if there is room. */
    mj_verdict (*judge)(void *data, const mj_cache_file *file, double idle);
    void (*removed)(void *data, const char *path, uint64_t bytes); /* may be NULL */
    void *data;
    bool dry;       /* reports, but removes nothing */
    uint64_t slack; /* files that are over the limit are pruned to this far under it */
} mj_pruning;

/* Also removes what killed writers left. Files with other names stay. `kept` gets bytes. */
moejit_status mj_cache_prune(const mj_cache *cache, const mj_pruning *pruning, uint64_t *kept);

/* Call it after writing a kernel. It prunes when the cache may be over its limit. */
void mj_cache_keep_limit(mj_cache *cache, uint64_t written);
