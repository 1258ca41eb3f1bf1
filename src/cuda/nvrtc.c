/* Searches for an NVRTC library that suits the driver and the target, and opens it. */
#include "cuda/nvrtc.h"

#include "util/files.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

typedef struct search {
    const mj_nvrtc_needs *needs;
    mj_nvrtc *nvrtc;
    char rejected[1024]; /* why the last library that was found is unsuitable */
} search;

/* Folders to search after the dynamic loader's own path. Each glob pattern is appended to every
 * folder that the environment variable lists. A pattern with no variable is absolute. */
static const struct place {
    const char *variable, *pattern;
} places[] = {
    {"CUDA_HOME", "/lib{64,}"},
    {"CUDA_PATH", "/lib{64,}"},
    {NULL, "/{usr/local/cuda,usr/local/cuda-1[23]*,opt/cuda}/lib64"},
    {"CONDA_PREFIX", "/{lib,lib/python3*/site-packages/nvidia/{cu13,cuda_nvrtc}/lib}"},
    {"VIRTUAL_ENV", "/lib/python3*/site-packages/nvidia/{cu13,cuda_nvrtc}/lib"},
    {"PYTHONPATH", "/nvidia/{cu13,cuda_nvrtc}/lib"},
    {"HOME", "/.local/lib/python3*/site-packages/nvidia/{cu13,cuda_nvrtc}/lib"},
    {"PATH", "/../lib/python3*/{site,dist}-packages/nvidia/{cu13,cuda_nvrtc}/lib"},
};

static bool knows_sm(const mj_nvrtc *nvrtc, uint32_t sm)
{
    int count = 0, known[256];
    if (nvrtc->nvrtcGetNumSupportedArchs(&count) || count > (int)MJ_COUNT(known) ||
        nvrtc->nvrtcGetSupportedArchs(known))
        return false;
    while (count > 0 && known[count - 1] != (int)sm)
        count--;
    return count > 0;
}

static moejit_status bind(void *library, const char *path, const mj_nvrtc_needs *needs,
                          mj_nvrtc *nvrtc)
{
#define SLOT(name, parameters) {#name, (void **)&nvrtc->name},
    const struct {
        const char *name;
        void **pointer;
    } slots[] = {MJ_NVRTC_FUNCTIONS(SLOT)};
    for (size_t i = 0; i < MJ_COUNT(slots); i++) {
        *slots[i].pointer = dlsym(library, slots[i].name);
        if (!*slots[i].pointer)
            return mj_fail(MOEJIT_ERR_NO_COMPILER, "%s lacks %s", path, slots[i].name);
    }

    int major = 0, minor = 0;
    nvrtc->nvrtcVersion(&major, &minor);
    if (major < OLDEST_MAJOR || major > NEWEST_MAJOR)
        return mj_fail(MOEJIT_ERR_NO_COMPILER, "%s is NVRTC %d.%d, not 12 or 13", path, major,
                       minor);
    if (needs->newest_major && major > needs->newest_major)
        return mj_fail(MOEJIT_ERR_NO_COMPILER, "%s is NVRTC %d.%d, too new for a CUDA %d driver",
                       path, major, minor, needs->newest_major);
    if (needs->sm && !knows_sm(nvrtc, needs->sm))
        return mj_fail(MOEJIT_ERR_NO_COMPILER, "%s is NVRTC %d.%d, which can't compile for sm_%u",
                       path, major, minor, needs->sm);
    /* NVRTC 12.0 lacks the FP8 conversions of sm_89, and the st.async of sm_90. */
    if (major == 12 && minor == 0 && needs->sm >= 89)
        return mj_fail(MOEJIT_ERR_NO_COMPILER, "%s is NVRTC 12.0, but sm_%u needs 12.1 or later",
                       path, needs->sm);
    nvrtc->version = 1000 * major + 10 * minor;

    Dl_info where;
    mj_path(nvrtc->path, "%s", dladdr(*slots[0].pointer, &where) ? where.dli_fname : path);
    /* The NVRTC in pip's wheel has no RPATH, so it finds libnvrtc-builtins only if that is loaded
     * already. */
    char builtins[PATH_MAX];
    const char *slash = strrchr(nvrtc->path, '/');
    if (slash && mj_path(builtins, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - nvrtc->path),
                         nvrtc->path, major, minor))
        dlopen(builtins, RTLD_NOW | RTLD_LOCAL);
    return MOEJIT_OK;
}

static bool try_library(search *s, const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        if (strchr(path, '/'))
            snprintf(s->rejected, sizeof s->rejected, "%s", dlerror());
        return false;
    }
    if (bind(library, path, s->needs, s->nvrtc) == MOEJIT_OK)
        return true;
    snprintf(s->rejected, sizeof s->rejected, "%s", moejit_last_error());
    dlclose(library);
    return false;
}

/* With a NULL folder, the dynamic loader searches its own path. */
static bool try_folder(search *s, const char *folder)
{
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
        char path[PATH_MAX];
        struct stat info;
        if (mj_path(path, "%s%slibnvrtc.so.%d", folder ? folder : "", folder ? "/" : "", major) &&
            (!folder || !stat(path, &info)) && try_library(s, path))
            return true;
    }
    return false;
}

static bool try_path(search *s, const char *path)
{
    struct stat info;
    return !stat(path, &info) && S_ISDIR(info.st_mode) ? try_folder(s, path) : try_library(s, path);
}

static bool try_pattern(search *s, const char *root, const char *pattern)
{
    char whole[PATH_MAX];
    glob_t folders = {0};
    bool found = false;
    if (mj_path(whole, "%s%s", root, pattern) && !glob(whole, GLOB_BRACE, NULL, &folders))
        for (size_t i = 0; i < folders.gl_pathc && !found; i++)
            found = try_folder(s, folders.gl_pathv[i]);
    globfree(&folders);
    return found;
}

static bool try_place(search *s, const struct place *place)
{
    if (!place->variable)
        return try_pattern(s, "", place->pattern);
    char root[PATH_MAX];
    for (const char *list = mj_getenv(place->variable);
         (list = mj_next_item(list, ":", root, sizeof root));)
        if (try_pattern(s, root, place->pattern))
            return true;
    return false;
}

moejit_status mj_nvrtc_open(const mj_nvrtc_needs *needs, mj_nvrtc *nvrtc)
{
    search s = {.needs = needs, .nvrtc = nvrtc};
    if (needs->path) {
        if (try_path(&s, needs->path))
            return MOEJIT_OK;
        return mj_fail(MOEJIT_ERR_NO_COMPILER, "no usable NVRTC at %s%s%s", needs->path,
                       s.rejected[0] ? ": " : "", s.rejected);
    }

    bool found = (MJ_DEFAULT_NVRTC[0] && try_path(&s, MJ_DEFAULT_NVRTC)) || try_folder(&s, NULL);
    for (size_t i = 0; i < MJ_COUNT(places) && !found; i++)
        found = try_place(&s, &places[i]);
    if (found)
        return MOEJIT_OK;
    return mj_fail(
        MOEJIT_ERR_NO_COMPILER,
        "no usable NVRTC 12 or 13 on the loader's path, or in a CUDA install, conda prefix or pip "
        "wheel%s%s. "
        "Install nvidia-cuda-nvrtc (nvidia-cuda-nvrtc-cu12 for CUDA 12), or set MOEJIT_NVRTC",
        s.rejected[0] ? ": " : "", s.rejected);
}
