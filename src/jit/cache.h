/* The cache's folders, and the kernels in them:
 *
 *     kernels/<the key's first two digits>/<key>-<compiler version>.kernel
 */
#pragma once

#include "util/files.h"
#include "util/report.h"

#define MJ_KERNELS "kernels"
#define MJ_KERNEL_SUFFIX ".kernel"

enum { MJ_CACHE_NAME_SIZE = 192 };

typedef struct mj_cache {
    char *read_only; /* colon-separated; may be "" */
    char *writable;  /* "" for none */
    uint64_t limit;  /* on the bytes of the writable folder's kernels */
    uint64_t room;   /* what may be written before they are added up again */
    double patience; /* seconds to wait for a lock */
    bool lacks_home; /* no folder was named, and there is no default */
    const mj_reporter *reporter;
} mj_cache;

/* Creates nothing. Close the cache even if this fails. */
moejit_status mj_cache_open(mj_cache *cache, const moejit_context_options *options,
                            const mj_reporter *reporter);
void mj_cache_close(mj_cache *cache);

/* The same cache, but it logs nothing. It must not be closed. */
mj_cache mj_cache_quietly(const mj_cache *cache);

/* Folder `index` in the order of look-ups: the read-only ones, then the writable one. */
bool mj_cache_root(const mj_cache *cache, size_t index, char root[PATH_MAX]);

typedef struct mj_cache_file {
    const char *root, *name; /* the name is the path within the root */
    const char *path;
} mj_cache_file;

typedef moejit_status mj_cache_visitor(void *data, const mj_cache_file *file);

/* Visits the files of a subfolder whose names begin with `prefix` and end in `suffix`, in each
 * root and in order of name. A file that fails, or a folder that can't be read, is logged and
 * passed over. Returns the last such failure. */
moejit_status mj_cache_visit(const mj_cache *cache, const char *subfolder, const char *prefix,
                             const char *suffix, mj_cache_visitor *visit, void *data);

/* The same for all the subfolders of `kind`, such as MJ_KERNELS. */
moejit_status mj_cache_visit_all(const mj_cache *cache, const char *kind, const char *suffix,
                                 mj_cache_visitor *visit, void *data);

/* Refuses a file if any user can write to it, or to a folder from its root down. */
moejit_status mj_cache_check_trust(const mj_cache_file *file);

/* Makes the path of a name in the writable folder, if it is safe to write or remove: the folders
 * on the way are trusted, and none is a link that could lead out. */
moejit_status mj_cache_own_path(const mj_cache *cache, const char *name, char path[PATH_MAX]);

moejit_status mj_cache_store(const mj_cache *cache, const char *name, const mj_buffer *contents);

/* Logs and counts a store that has just failed. A host goes on, as its cache may be read-only. */
void mj_cache_bear_failure(const mj_cache *cache, uint64_t *unsaved);

/* Reads the sound entry from the newest compiler of major `newest_major` or older (0: any).
 * Fails with MOEJIT_ERR_NOT_CACHED if there is none, unless a file or folder is at fault. */
moejit_status mj_cache_read_kernel(const mj_cache *cache, const char *key, int newest_major,
                                   mj_buffer *entry);

void mj_kernel_file_name(const mj_buffer *entry, char name[MJ_CACHE_NAME_SIZE]);
moejit_status mj_cache_write_kernel(const mj_cache *cache, const mj_buffer *entry);
