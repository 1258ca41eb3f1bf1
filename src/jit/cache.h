/* The cache's folders, and the kernels in them:
 *
 *     kernels/<the key's first two digits>/<key>-<compiler version>.kernel
 */
#pragma once

#include "util/files.h"
#include "util/report.h"

typedef struct mj_cache {
    char *read_only; /* colon-separated; may be "" */
    char *writable;  /* "" for none */
    const mj_reporter *reporter;
} mj_cache;

/* NULL folders come from the environment. Touches no file. Close the cache even if this fails. */
moejit_status mj_cache_open(mj_cache *cache, const char *read_only, const char *writable,
                            const mj_reporter *reporter);
void mj_cache_close(mj_cache *cache);

/* Visits the files of one subfolder whose names begin with `prefix` and end in `suffix`: in the
 * read-only folders and then the writable one, each in order of name. */
typedef void (*mj_cache_visitor)(void *data, const char *path);
void mj_cache_visit(const mj_cache *cache, const char *subfolder, const char *prefix,
                    const char *suffix, mj_cache_visitor visit, void *data);

/* Writes a file in the writable folder. A failure is logged, since deployments may mount it
 * read-only. */
bool mj_cache_store(const mj_cache *cache, const char *name, const mj_buffer *contents);

/* Reads the sound entry from the newest compiler of major `newest_major` or older (0: any). */
bool mj_cache_read_kernel(const mj_cache *cache, const char *key, int newest_major,
                          mj_buffer *entry);
bool mj_cache_write_kernel(const mj_cache *cache, const mj_buffer *entry);
