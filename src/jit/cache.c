#include "jit/cache.h"

#include "jit/entry.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ENTRY_BYTES = 256 << 20 };

static void default_folder(mj_buffer *folder)
{
    const char *own = mj_getenv("MOEJIT_CACHE_DIR"), *xdg = mj_getenv("XDG_CACHE_HOME"),
               *home = mj_getenv("HOME");
    if (own)
        mj_buffer_printf(folder, "%s", own);
    else if (xdg)
        mj_buffer_printf(folder, "%s/moejit", xdg);
    else
        mj_buffer_printf(folder, "%s%s", home ? home : "", home ? "/.cache/moejit" : "");
}

moejit_status mj_cache_open(mj_cache *cache, const char *read_only, const char *writable,
                            const mj_reporter *reporter)
{
    mj_buffer folder = {0};
    if (writable)
        mj_buffer_printf(&folder, "%s", writable);
    else
        default_folder(&folder);
    read_only = read_only ? read_only : mj_getenv("MOEJIT_CACHE_PATH");
    *cache = (mj_cache){.read_only = strdup(read_only ? read_only : ""),
                        .writable = folder.data,
                        .reporter = reporter};
    return cache->read_only && cache->writable ? MOEJIT_OK : mj_no_memory();
}

void mj_cache_close(mj_cache *cache)
{
    free(cache->read_only);
    free(cache->writable);
}

static void visit_folder(const char *root, const char *subfolder, const char *prefix,
                         const char *suffix, mj_cache_visitor visit, void *data)
{
    char folder[PATH_MAX], path[PATH_MAX];
    struct dirent **files;
    const int count =
        mj_path(folder, "%s/%s", root, subfolder) ? scandir(folder, &files, NULL, alphasort) : -1;
    if (count < 0)
        return;
    for (int i = 0; i < count; i++) {
        const char *name = files[i]->d_name, *dot = strrchr(name, '.');
        if (!strncmp(name, prefix, strlen(prefix)) && dot && !strcmp(dot, suffix) &&
            mj_path(path, "%s/%s", folder, name))
            visit(data, path);
        free(files[i]);
    }
    free(files);
}

void mj_cache_visit(const mj_cache *cache, const char *subfolder, const char *prefix,
                    const char *suffix, mj_cache_visitor visit, void *data)
{
    char root[PATH_MAX];
    for (const char *list = cache->read_only; (list = mj_next_item(list, ":", root, sizeof root));)
        visit_folder(root, subfolder, prefix, suffix, visit, data);
    if (cache->writable[0])
        visit_folder(cache->writable, subfolder, prefix, suffix, visit, data);
}

bool mj_cache_store(const mj_cache *cache, const char *name, const mj_buffer *contents)
{
    char path[PATH_MAX];
    if (!cache->writable[0])
        return false;
    if (!mj_path(path, "%s/%s", cache->writable, name))
        mj_set_error("the cache's path is too long");
    else if (!mj_buffer_status(contents) && !mj_replace_file(path, contents->data, contents->size))
        return true;
    mj_log(cache->reporter, MOEJIT_LOG_WARNING, "not cached: %s", moejit_last_error());
    return false;
}

typedef struct look_up {
    const mj_cache *cache;
    const char *key;
    int newest_major;
    mj_buffer *best;
} look_up;

static bool improves(const look_up *l, uint32_t compiler)
{
    return (!l->newest_major || (int)compiler / 1000 <= l->newest_major) &&
           (!l->best->size || compiler > mj_entry_header_of(l->best).compiler);
}

static void consider_kernel(void *data, const char *path)
{
    const look_up *l = data;
    mj_buffer entry = {0};
    if (mj_read_file(path, MAX_ENTRY_BYTES, &entry) || mj_entry_check(&entry, l->key)) {
        mj_log(l->cache->reporter, MOEJIT_LOG_WARNING, "ignoring %s: %s", path,
               moejit_last_error());
    } else if (improves(l, mj_entry_header_of(&entry).compiler)) {
        const mj_buffer older = *l->best;
        *l->best = entry;
        entry = older;
    }
    mj_buffer_free(&entry);
}

bool mj_cache_read_kernel(const mj_cache *cache, const char *key, int newest_major,
                          mj_buffer *entry)
{
    char subfolder[16];
    look_up l = {cache, key, newest_major, entry};
    snprintf(subfolder, sizeof subfolder, "kernels/%.2s", key);
    mj_cache_visit(cache, subfolder, key, ".kernel", consider_kernel, &l);
    return entry->size > 0;
}

bool mj_cache_write_kernel(const mj_cache *cache, const mj_buffer *entry)
{
    char name[96];
    const mj_entry_header header = mj_entry_header_of(entry);
    snprintf(name, sizeof name, "kernels/%.2s/%.32s-%u.%u.kernel", header.key, header.key,
             header.compiler / 1000, header.compiler % 1000 / 10);
    return mj_cache_store(cache, name, entry);
}
