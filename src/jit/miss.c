/* Finding out why the cache lacks a kernel, for the error's message. */
#include "jit/entry.h"
#include "jit/jit.h"

#include <string.h>
#include <unistd.h>

/* What the cache holds instead. */
typedef struct survey {
    const mj_jit *jit;
    bool any, same_target;
    char targets[256]; /* of the kernels from these templates */
} survey;

static moejit_status note_kernel(void *data, const mj_cache_file *file)
{
    survey *s = data;
    mj_buffer start = {0};
    if (s->same_target)
        return MOEJIT_OK;
    s->any = true;
    if (!mj_peek_file(file->path, sizeof(mj_entry_header), &start) &&
        !mj_entry_check_header(&start)) {
        const mj_entry_header header = mj_entry_header_of(&start);
        if (!memcmp(header.templates, s->jit->templates.hash, sizeof header.templates) &&
            !mj_is_listed(header.target, s->targets)) {
            s->same_target = !strcmp(header.target, s->jit->target.name);
            mj_append(s->targets, sizeof s->targets, " %s", header.target);
        }
    }
    mj_buffer_free(&start);
    return MOEJIT_OK;
}

static void explain_absence(const mj_jit *jit, const mj_cache *cache, char *cause, size_t size)
{
    char root[PATH_MAX];
    survey s = {jit};
    if (!mj_cache_root(cache, 0, root)) {
        mj_append(cause, size, "neither MOEJIT_CACHE_PATH nor MOEJIT_CACHE_DIR names a cache");
        return;
    }
    mj_append(cause, size, "the cache (");
    for (size_t i = 0; mj_cache_root(cache, i, root); i++)
        mj_append(cause, size, "%s%s%s", i ? "; " : "", root,
                  access(root, F_OK) ? ", which does not exist" : "");
    mj_cache_visit_all(cache, MJ_KERNELS, MJ_KERNEL_SUFFIX, note_kernel, &s);
    if (s.same_target)
        mj_append(cause, size, ") was not warmed for this descriptor and token count");
    else if (s.targets[0])
        mj_append(cause, size, ") was warmed only for%s", s.targets);
    else if (s.any)
        mj_append(cause, size, ") was warmed by a moejit with other kernel templates");
    else
        mj_append(cause, size, ") holds no kernels");
}

void mj_explain_miss(const mj_jit *jit, const char *key, char *cause, size_t size)
{
    const mj_cache cache = mj_cache_quietly(&jit->cache);
    mj_buffer entry = {0};
    const moejit_status status = mj_cache_read_kernel(&cache, key, 0, &entry);
    const int major = status == MOEJIT_OK ? (int)(mj_entry_header_of(&entry).compiler / 1000) : 0;
    mj_buffer_free(&entry);
    if (jit->newest_major && major > jit->newest_major)
        mj_append(cause, size, "it was compiled by NVRTC %d, which a CUDA %d driver can't load",
                  major, jit->newest_major);
    else if (status == MOEJIT_OK)
        mj_append(cause, size, "it could not be read a moment ago");
    else if (status != MOEJIT_ERR_NOT_CACHED)
        mj_append(cause, size, "%s", moejit_last_error());
    else
        explain_absence(jit, &cache, cause, size);
}
