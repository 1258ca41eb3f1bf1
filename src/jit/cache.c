/* Finds the cache's folders, checks that they can be trusted, and reads and writes kernels
 * there. */
#include "jit/cache.h"

#include "jit/entry.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define DEFAULT_LIMIT (4ul << 30)
enum { LOCK_TIMEOUT_SECONDS = 30 }; /* several times what the slowest kernel takes to compile */

static void default_folder(mj_buffer *folder)
{
    const char *own = mj_getenv("MOEJIT_CACHE_DIR"), *xdg = mj_getenv("XDG_CACHE_HOME"),
               *home = mj_getenv("HOME");
    if (own)
        mj_append_path(folder, own, strlen(own));
    else if (xdg && xdg[0] == '/') /* The XDG specification says to ignore a relative path. */
        mj_buffer_printf(folder, "%s/moejit", xdg);
    else
        mj_buffer_printf(folder, "%s%s", home ? home : "", home ? "/.cache/moejit" : "");
}

static moejit_status default_limit(uint64_t *limit)
{
    const char *wanted = mj_getenv("MOEJIT_CACHE_LIMIT");
    *limit = DEFAULT_LIMIT;
    if (wanted && (!mj_parse_size(wanted, limit) || !*limit))
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "MOEJIT_CACHE_LIMIT is \"%s\"; use a size above 0, such as 500M or 1.5G, or none",
            wanted);
    return MOEJIT_OK;
}

static moejit_status refuse_open_to_all(const char *path, mode_t mode)
{
    mj_set_error(MOEJIT_ERR_IO, "any user can write to %s, and a cached kernel is code", path);
    const char *quote = strpbrk(path, " \"$&()*;<>?[\\`|") ? "'" : "";
    /* A sticky folder, such as /tmp, is open to all on purpose, so chmod would be bad advice. */
    return mode & S_ISVTX
               ? mj_fail(MOEJIT_ERR_IO, "%s: use a folder of your own", moejit_last_error())
               : mj_fail(MOEJIT_ERR_IO, "%s: run `chmod -R go-w %s%s%s`", moejit_last_error(),
                         quote, path, quote);
}

/* Fails if any user can write to the root, or to an existing component of `name` below it. */
static moejit_status check_components(const char *root, const char *name, bool refuses_links)
{
    char path[PATH_MAX], component[NAME_MAX + 1];
    struct stat info;
    mj_path(path, "%s", root);
    for (bool below = false; !(below && refuses_links ? lstat : stat)(path, &info); below = true) {
        if (S_ISLNK(info.st_mode))
            return mj_fail(MOEJIT_ERR_IO, "%s is a link, which could lead out of the cache", path);
        if (info.st_mode & S_IWOTH && (S_ISDIR(info.st_mode) || S_ISREG(info.st_mode)))
            return refuse_open_to_all(path, info.st_mode);
        if (!(name = mj_next_item(name, "/", component, sizeof component)))
            break;
        mj_append(path, sizeof path, "/%s", component);
    }
    return MOEJIT_OK;
}

static char *copy_folder_list(const char *list)
{
    mj_buffer copy = {0};
    do {
        const size_t length = strcspn(list, ":");
        mj_append_path(&copy, list, length);
        list += length;
        mj_buffer_append(&copy, ":", *list != '\0');
    } while (*list++);
    if (copy.failed)
        mj_buffer_free(&copy);
    return copy.data;
}

moejit_status mj_cache_open(mj_cache *cache, const moejit_context_options *options,
                            const mj_reporter *reporter)
{
    const char *path = options->cache_path ? options->cache_path : mj_getenv("MOEJIT_CACHE_PATH");
    char root[PATH_MAX];
    mj_buffer folder = {0};
    if (options->cache_dir)
        mj_append_path(&folder, options->cache_dir, strlen(options->cache_dir));
    else
        default_folder(&folder);
    *cache = (mj_cache){.read_only = copy_folder_list(path ? path : ""),
                        .writable = folder.data,
                        .limit = options->cache_limit,
                        .patience = LOCK_TIMEOUT_SECONDS,
                        .lacks_home = !options->cache_dir && !folder.size,
                        .reporter = reporter};
    if (!cache->read_only || !cache->writable)
        return mj_no_memory();
    for (size_t i = 0; mj_cache_root(cache, i, root); i++)
        MJ_TRY(check_components(root, "", false));
    return cache->limit ? MOEJIT_OK : default_limit(&cache->limit);
}

void mj_cache_close(mj_cache *cache)
{
    free(cache->read_only);
    free(cache->writable);
}

mj_cache mj_cache_quietly(const mj_cache *cache)
{
    static const mj_reporter nobody;
    mj_cache quiet = *cache;
    quiet.reporter = &nobody;
    return quiet;
}

bool mj_cache_root(const mj_cache *cache, size_t index, char root[PATH_MAX])
{
    for (const char *list = cache->read_only; (list = mj_next_item(list, ":", root, PATH_MAX));)
        if (strcmp(root, cache->writable) != 0 && !index--)
            return true;
    return !index && cache->writable[0] && mj_path(root, "%s", cache->writable);
}

typedef struct walk {
    const mj_cache *cache;
    const char *prefix, *suffix;
    mj_cache_visitor *visit;
    void *data;
    moejit_status last_failure;
    char root[PATH_MAX];
} walk;

static void pass_over(walk *w, const char *path, moejit_status status)
{
    if (status == MOEJIT_OK)
        return;
    w->last_failure = strstr(moejit_last_error(), path)
                          ? status
                          : mj_fail(status, "%s: %s", path, moejit_last_error());
    mj_log(w->cache->reporter, MOEJIT_LOG_WARNING, "ignoring a part of the cache: %s",
           moejit_last_error());
}

static bool is_wanted(const walk *w, const char *name)
{
    const size_t length = strlen(name), ending = strlen(w->suffix);
    return !strncmp(name, w->prefix, strlen(w->prefix)) && length >= ending &&
           !strcmp(name + length - ending, w->suffix);
}

/* Visits the files that lie `depth` levels of subfolders below `folder`. */
static void visit_folder(walk *w, const char *folder, int depth)
{
    char path[PATH_MAX];
    struct dirent **files;
    const int count = scandir(folder, &files, NULL, alphasort);
    if (count < 0) {
        if (errno != ENOENT && errno != ENOTDIR)
            pass_over(w, folder, mj_io_error("read", folder));
        return;
    }
    for (int i = 0; i < count; i++) {
        const char *name = files[i]->d_name;
        const bool usable = name[0] != '.' && mj_path(path, "%s/%s", folder, name);
        const mj_cache_file file = {w->root, path + strlen(w->root) + 1, path};
        if (usable && depth)
            visit_folder(w, path, depth - 1);
        else if (usable && is_wanted(w, name))
            pass_over(w, path, w->visit(w->data, &file));
        free(files[i]);
    }
    free(files);
}

static moejit_status visit_roots(walk *w, const char *subfolder, int depth)
{
    char folder[PATH_MAX];
    for (size_t i = 0; mj_cache_root(w->cache, i, w->root); i++)
        if (mj_path(folder, "%s/%s", w->root, subfolder))
            visit_folder(w, folder, depth);
    return w->last_failure;
}

moejit_status mj_cache_visit(const mj_cache *cache, const char *subfolder, const char *prefix,
                             const char *suffix, mj_cache_visitor *visit, void *data)
{
    return visit_roots(&(walk){cache, prefix, suffix, visit, data}, subfolder, 0);
}

moejit_status mj_cache_visit_all(const mj_cache *cache, const char *kind, const char *suffix,
                                 mj_cache_visitor *visit, void *data)
{
    return visit_roots(&(walk){cache, "", suffix, visit, data}, kind, 1);
}

moejit_status mj_cache_check_trust(const mj_cache_file *file)
{
    return check_components(file->root, file->name, false);
}

moejit_status mj_cache_own_path(const mj_cache *cache, const char *name, char path[PATH_MAX])
{
    const char *slash = strrchr(name, '/');
    if (!cache->writable[0])
        return mj_fail(MOEJIT_ERR_IO, "there is no writable cache: set MOEJIT_CACHE_DIR");
    mj_path(path, "%.*s", slash ? (int)(slash - name) : 0, name);
    MJ_TRY(check_components(cache->writable, path, true));
    return mj_path(path, "%s/%s", cache->writable, name)
               ? MOEJIT_OK
               : mj_fail(MOEJIT_ERR_IO, "the cache's path is too long");
}

moejit_status mj_cache_store(const mj_cache *cache, const char *name, const mj_buffer *contents)
{
    char path[PATH_MAX];
    MJ_TRY(mj_buffer_status(contents));
    MJ_TRY(mj_cache_own_path(cache, name, path));
    return mj_replace_file(path, contents->data, contents->size);
}

void mj_cache_bear_failure(const mj_cache *cache, uint64_t *unsaved)
{
    ++*unsaved;
    if (cache->writable[0])
        mj_log(cache->reporter, MOEJIT_LOG_WARNING,
               "not cached in %s, so the next process will do this work again: %s", cache->writable,
               moejit_last_error());
    else if (cache->lacks_home)
        mj_log(cache->reporter, MOEJIT_LOG_WARNING,
               "not cached, so the next process will do this work again: neither MOEJIT_CACHE_DIR "
               "nor HOME is set");
}

typedef struct look_up {
    const char *key;
    int newest_major;
    mj_buffer *best;
} look_up;

static bool improves(const look_up *l, uint32_t compiler)
{
    return (!l->newest_major || compiler / 1000 <= (uint32_t)l->newest_major) &&
           (!l->best->size || compiler > mj_entry_header_of(l->best).compiler);
}

static moejit_status consider_kernel(void *data, const mj_cache_file *file)
{
    const look_up *l = data;
    mj_buffer entry = {0};
    MJ_TRY(mj_cache_check_trust(file));
    moejit_status status = mj_read_file(file->path, MJ_MAX_ENTRY_BYTES, &entry);
    if (status == MOEJIT_OK)
        status = mj_entry_check(&entry, l->key);
    if (status == MOEJIT_OK && improves(l, mj_entry_header_of(&entry).compiler)) {
        const mj_buffer older = *l->best;
        *l->best = entry;
        entry = older;
    }
    mj_buffer_free(&entry);
    return status;
}

moejit_status mj_cache_read_kernel(const mj_cache *cache, const char *key, int newest_major,
                                   mj_buffer *entry)
{
    char subfolder[16];
    look_up l = {key, newest_major, entry};
    snprintf(subfolder, sizeof subfolder, MJ_KERNELS "/%.2s", key);
    const moejit_status fault =
        mj_cache_visit(cache, subfolder, key, MJ_KERNEL_SUFFIX, consider_kernel, &l);
    return entry->size          ? MOEJIT_OK
           : fault != MOEJIT_OK ? fault
                                : mj_fail(MOEJIT_ERR_NOT_CACHED, "no kernel has the key %s", key);
}

void mj_kernel_file_name(const mj_buffer *entry, char name[MJ_CACHE_NAME_SIZE])
{
    const mj_entry_header header = mj_entry_header_of(entry);
    snprintf(name, MJ_CACHE_NAME_SIZE, MJ_KERNELS "/%.2s/%.32s-%u.%u" MJ_KERNEL_SUFFIX, header.key,
             header.key, header.compiler / 1000, header.compiler % 1000 / 10);
}

moejit_status mj_cache_write_kernel(const mj_cache *cache, const mj_buffer *entry)
{
    char name[MJ_CACHE_NAME_SIZE];
    mj_kernel_file_name(entry, name);
    return mj_cache_store(cache, name, entry);
}
