/* Checks the files that the user names for output, so that a mistyped path can't overwrite a
 * checkpoint, which may be a download of many gigabytes. */
#include "cli/cli.h"

#include "util/files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

typedef enum contents { OTHER, WEIGHTS, SAVED_RUN } contents;

static contents recognize(const char *path)
{
    /* A safetensors file begins with the 64-bit length of its JSON header. */
    static const char saved_run[] = "{\"x\":{\"dtype\":\"F32\"";
    mj_buffer start = {0};
    contents found = OTHER;
    if (mj_peek_file(path, 8 + strlen(saved_run), &start) == MOEJIT_OK && start.size > 8) {
        if (!strcmp(start.data + 8, saved_run))
            found = SAVED_RUN;
        else if (!memcmp(start.data, "GGUF", 4) || !memcmp(start.data + 4, "\0\0\0\0{", 5))
            found = WEIGHTS;
    }
    mj_buffer_free(&start);
    return found;
}

/* Compares inodes, so that symbolic and hard links count. */
static bool is_same_file(const char *a, const char *b)
{
    struct stat one, other;
    return !stat(a, &one) && !stat(b, &other) && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static bool is_in_folder(const char *path, const char *folder)
{
    char member[PATH_MAX];
    bool found = false;
    DIR *files = opendir(folder);
    for (const struct dirent *file; files && !found && (file = readdir(files));)
        found = mj_path(member, "%s/%s", folder, file->d_name) && is_same_file(path, member);
    if (files)
        closedir(files);
    return found;
}

/* Whether a new file at `path` would become part of the checkpoint in `folder`, because loaders
 * search a folder for these names. */
static bool would_join(const char *path, const char *folder)
{
    static const char *const names[] = {"*.json", "model*.safetensors", "adapter*.safetensors"};
    char parent[PATH_MAX];
    const char *slash = strrchr(path, '/');
    if (!mj_path(parent, "%s", path) || !is_same_file(dirname(parent), folder))
        return false;
    for (size_t i = 0; i < MJ_COUNT(names); i++)
        if (!fnmatch(names[i], slash ? slash + 1 : path, 0))
            return true;
    return false;
}

/* Whether `path` is the config or the index of some checkpoint, whose tensors lie beside it. */
static bool describes_tensors(const char *path)
{
    char parent[PATH_MAX];
    if (fnmatch("*config.json", path, 0) && fnmatch("*.safetensors.index.json", path, 0))
        return false;
    bool found = false;
    DIR *files = mj_path(parent, "%s", path) ? opendir(dirname(parent)) : NULL;
    for (const struct dirent *file; files && !found && (file = readdir(files));)
        found = !fnmatch("*.safetensors", file->d_name, 0);
    if (files)
        closedir(files);
    return found;
}

moejit_status cli_check_output(const char *path, const char *checkpoint)
{
    struct stat info;
    if (!stat(path, &info) && !S_ISREG(info.st_mode))
        return MOEJIT_OK; /* It is a pipe or a device, and reading would consume its data. */
    const contents old = recognize(path);
    if (checkpoint && old != SAVED_RUN &&
        (is_in_folder(path, checkpoint) || would_join(path, checkpoint)))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "writing %s would change the checkpoint %s; name another file", path,
                       checkpoint);
    if (describes_tensors(path))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "writing %s would change the checkpoint beside it; name another file", path);
    if (old == WEIGHTS)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "writing %s would destroy a checkpoint's tensors; name another file", path);
    return MOEJIT_OK;
}
