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
    uint64_t limit;  /* the most bytes of kernels that the writable folder keeps */
    uint64_t room;   /* bytes that may be written before the folder is measured again */
    double patience; /* seconds to wait for another process's lock */
    bool lacks_home; /* no folder was named, and there is no default */
    const mj_reporter *reporter;
} mj_cache;

/* Creates nothing. Close the cache even if this fails. */
moejit_status mj_cache_open(mj_cache *cache, const moejit_context_options *options,
                            const mj_reporter *reporter);
void mj_cache_close(mj_cache *cache);

/* Returns a copy that logs nothing. It shares the original's strings, so it must not be closed. */
mj_cache mj_cache_quietly(const mj_cache *cache);

/* Gives root folder `index` in the order of look-ups: the read-only ones, then the writable one.
 * Returns false past the last. */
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

/* Gives the path of `name` in the writable folder. Fails unless it is safe to write or remove that
 * file: no folder on the way may be writable by all, or be a link, which could lead out of the
 * cache. */
moejit_status mj_cache_own_path(const mj_cache *cache, const char *name, char path[PATH_MAX]);

moejit_status mj_cache_store(const mj_cache *cache, const char *name, const mj_buffer *contents);

/* Logs a write that has just failed, and counts it in `unsaved`. The failure is no error for the
 * host, whose cache may well be read-only. */
void mj_cache_bear_failure(const mj_cache *cache, uint64_t *unsaved);

/* Reads the kernel's entry. Of the undamaged ones, it takes that of the newest NVRTC whose major
 * version is at most `newest_major`; 0 allows any. If there is none, it fails with the error of a
 * file or folder that could not be used, or else with MOEJIT_ERR_NOT_CACHED. */
moejit_status mj_cache_read_kernel(const mj_cache *cache, const char *key, int newest_major,
                                   mj_buffer *entry);

void mj_kernel_file_name(const mj_buffer *entry, char name[MJ_CACHE_NAME_SIZE]);
moejit_status mj_cache_write_kernel(const mj_cache *cache, const mj_buffer *entry);
