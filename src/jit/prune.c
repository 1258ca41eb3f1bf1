/* Removes files from the writable cache, least recently used first. */
#include "jit/prune.h"

#include "util/numbers.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ABANDONED_SECONDS = 3600 };

typedef struct item {
    char name[MJ_CACHE_NAME_SIZE];
    uint64_t bytes;
    double idle;
    mj_verdict verdict;
} item;

typedef struct survey {
    const mj_pruning *pruning;
    double now;
    mj_buffer items;
    uint64_t bytes;
} survey;

static double seconds_of(struct timespec time)
{
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static moejit_status add_item(void *data, const mj_cache_file *file)
{
    survey *s = data;
    const mj_pruning *p = s->pruning;
    const char *ending = strstr(file->name, p->suffix);
    struct stat info;
    if (!ending || strlen(file->name) >= MJ_CACHE_NAME_SIZE || lstat(file->path, &info) ||
        S_ISDIR(info.st_mode))
        return MOEJIT_OK;
    ending += strlen(p->suffix);

    /* A cache hit writes nothing, so only the file's access time shows when it was last used. */
    item it = {.bytes = (uint64_t)info.st_size,
               .idle = s->now - fmax(seconds_of(info.st_atim), seconds_of(info.st_mtim))};
    if (!*ending)
        it.verdict = p->judge ? p->judge(p->data, file, it.idle) : MJ_KEEP_IF_ROOM;
    else if (!strncmp(ending, MJ_UNFINISHED, strlen(MJ_UNFINISHED)) && it.idle > ABANDONED_SECONDS)
        it.verdict = MJ_REMOVE;
    else
        return MOEJIT_OK;
    mj_append(it.name, sizeof it.name, "%s", file->name);
    mj_buffer_append(&s->items, &it, sizeof it);
    s->bytes += it.bytes;
    return MOEJIT_OK;
}

static int first_to_go(const void *first, const void *second)
{
    const item *a = first, *b = second;
    return a->verdict != b->verdict ? (int)b->verdict - (int)a->verdict
                                    : (a->idle < b->idle) - (a->idle > b->idle);
}

static moejit_status remove_item(const mj_cache *cache, const mj_pruning *p, const item *it)
{
    char path[PATH_MAX];
    MJ_TRY(mj_cache_own_path(cache, it->name, path));
    if (!p->dry && unlink(path) && errno != ENOENT) /* another process may prune too */
        return mj_io_error("remove", path);
    if (p->removed)
        p->removed(p->data, path, it->bytes);
    return MOEJIT_OK;
}

moejit_status mj_cache_prune(const mj_cache *cache, const mj_pruning *pruning, uint64_t *kept)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    survey s = {pruning, seconds_of(now)};
    mj_cache own = mj_cache_quietly(cache);
    own.read_only = "";
    moejit_status status = mj_cache_visit_all(&own, pruning->kind, "", add_item, &s);
    if (s.items.failed)
        status = mj_no_memory();

    const uint64_t goal = pruning->limit - (s.bytes > pruning->limit ? pruning->slack : 0);
    item *items = (item *)s.items.data;
    const size_t count = s.items.size / sizeof *items;
    if (count)
        qsort(items, count, sizeof *items, first_to_go);
    for (size_t i = 0; i < count && items[i].verdict != MJ_KEEP; i++) {
        if (items[i].verdict != MJ_REMOVE && s.bytes <= goal)
            break;
        const moejit_status removed = remove_item(cache, pruning, &items[i]);
        s.bytes -= removed == MOEJIT_OK ? items[i].bytes : 0;
        status = removed == MOEJIT_OK ? status : removed;
    }
    *kept = s.bytes;
    mj_buffer_free(&s.items);
    return status;
}

void mj_cache_keep_limit(mj_cache *cache, uint64_t written)
{
    if (cache->limit == UINT64_MAX)
        return;
    if (written <= cache->room) {
        cache->room -= written;
        return;
    }
    /* Pruning frees a sixteenth of the limit more than it must, so that a full cache is not
     * measured again at every write. */
    const uint64_t slack = cache->limit / 16;
    const mj_pruning pruning = {MJ_KERNELS, MJ_KERNEL_SUFFIX, cache->limit, .slack = slack};
    uint64_t kept;
    if (mj_cache_prune(cache, &pruning, &kept))
        mj_log(cache->reporter, MOEJIT_LOG_WARNING, "not pruned: %s", moejit_last_error());
    /* Other processes may be writing too, so measure again after at most that many bytes. */
    cache->room = mj_min(cache->limit - mj_min(kept, cache->limit), slack);
}
