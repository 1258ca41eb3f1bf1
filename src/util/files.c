/* Reading and writing files, with the permissions that a shared cache needs. */
#include "util/files.h"

#include "util/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

moejit_status mj_io_error(const char *verb, const char *path)
{
    const moejit_status status = errno == ENOMEM ? MOEJIT_ERR_NO_MEMORY : MOEJIT_ERR_IO;
    return mj_fail(status, "cannot %s %s: %s", verb, path, strerror(errno));
}

static moejit_status read_open_file(int file, const char *path, size_t limit, bool cuts,
                                    mj_buffer *contents)
{
    struct stat info;
    if (fstat(file, &info))
        return mj_io_error("read", path);
    if (!S_ISREG(info.st_mode))
        return mj_fail(MOEJIT_ERR_IO, "%s is not a regular file", path);
    const size_t size = mj_min((size_t)info.st_size, cuts ? limit : SIZE_MAX);
    if (size > limit)
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s has %zu bytes, over the limit of %zu", path, size,
                       limit);
    char *to = mj_buffer_extend(contents, size);
    if (!to)
        return mj_no_memory();
    for (size_t done = 0; done < size;) {
        const ssize_t got = read(file, to + done, size - done);
        if (got == 0)
            return mj_fail(MOEJIT_ERR_IO, "%s shrank while it was read", path);
        if (got < 0 && errno != EINTR)
            return mj_io_error("read", path);
        done += got > 0 ? (size_t)got : 0;
    }
    return MOEJIT_OK;
}

static moejit_status read_file(const char *path, size_t limit, bool peeks, mj_buffer *contents)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. Linux grants O_NOATIME only to
     * the file's owner, so anyone else opens the file in the ordinary way. */
    const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
    int file = peeks ? open(path, flags | O_NOATIME) : -1;
    if (file < 0 && (file = open(path, flags)) < 0)
        return mj_io_error("open", path);
    const moejit_status status = read_open_file(file, path, limit, peeks, contents);
    close(file);
    return status;
}

moejit_status mj_read_file(const char *path, size_t limit, mj_buffer *contents)
{
    return read_file(path, limit, false, contents);
}

moejit_status mj_peek_file(const char *path, size_t most, mj_buffer *contents)
{
    return read_file(path, most, true, contents);
}

/* If the parent folder is writable by its group, but not by everyone, gives the new file to that
 * group. Returns S_IWGRP if the file then belongs to the group, and else 0. */
static mode_t inherit_group(int file, const char *path)
{
    char parent[PATH_MAX];
    struct stat folder, own;
    const char *slash = strrchr(path, '/');
    mj_path(parent, "%.*s.", slash ? (int)(slash - path) + 1 : 0, path);
    if (stat(parent, &folder) || (folder.st_mode & (S_IWGRP | S_IWOTH)) != S_IWGRP ||
        fstat(file, &own))
        return 0;
    return own.st_gid == folder.st_gid || !fchown(file, (uid_t)-1, folder.st_gid) ? S_IWGRP : 0;
}

/* Whether this is the home folder or the root of the user's caches, which the XDG Base Directory
 * Specification says to create with mode 0700. */
static bool is_private(const struct stat *folder)
{
    static const char *const places[][2] = {
        {"HOME", ""}, {"HOME", "/.cache"}, {"XDG_CACHE_HOME", ""}};
    char path[PATH_MAX];
    struct stat info;
    for (size_t i = 0; i < MJ_COUNT(places); i++)
        if (mj_getenv(places[i][0]) &&
            mj_path(path, "%s%s", mj_getenv(places[i][0]), places[i][1]) && !stat(path, &info) &&
            info.st_dev == folder->st_dev && info.st_ino == folder->st_ino)
            return true;
    return false;
}

/* The mode ignores the umask, because one user may warm a cache that another serves from. A file
 * system without modes, such as a mounted object store, refuses fchmod(), which does no harm. */
static void set_folder_mode(const char *path)
{
    struct stat info;
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return;
    if (!fstat(folder, &info))
        fchmod(folder, is_private(&info)
                           ? 0700
                           : 0755 | (info.st_mode & S_ISGID) | inherit_group(folder, path));
    close(folder);
}

moejit_status mj_make_parents(const char *path)
{
    char folder[PATH_MAX];
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (!access(folder, F_OK))
            continue;
        if (mkdir(folder, 0755) && errno != EEXIST)
            return mj_io_error("create", folder);
        set_folder_mode(folder);
    }
    return MOEJIT_OK;
}

int mj_open_shared(const char *path, int flags)
{
    const int made = open(path, flags | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (made < 0)
        return open(path, flags | O_CREAT | O_CLOEXEC, 0644);
    struct stat info;
    if (inherit_group(made, path) && !fstat(made, &info))
        fchmod(made, (info.st_mode & 0644) | S_IRGRP | S_IWGRP);
    return made;
}

/* Some file systems lack fsync(). If a crash then truncates a file, its checksum shows that. */
static bool sync_if_possible(int file)
{
    return !fsync(file) || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS;
}

static bool write_all(int file, const char *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        const ssize_t wrote = write(file, bytes + done, count - done);
        if (wrote < 0 && errno != EINTR)
            return false;
        done += wrote > 0 ? (size_t)wrote : 0;
    }
    return true;
}

moejit_status mj_replace_file(const char *path, const void *bytes, size_t count)
{
    char temporary[PATH_MAX];
    if (!mj_path(temporary, "%s" MJ_UNFINISHED "XXXXXX", path))
        return mj_fail(MOEJIT_ERR_IO, "the path %s is too long", path);
    MJ_TRY(mj_make_parents(path));
    const int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return mj_io_error("write", path);

    fchmod(file, 0644 | inherit_group(file, path)); /* This may fail harmlessly, as for folders. */
    bool written = write_all(file, bytes, count) && sync_if_possible(file);
    written = !close(file) && written;
    if (written && !rename(temporary, path))
        return MOEJIT_OK;
    const moejit_status status = mj_io_error("write", path);
    unlink(temporary);
    return status;
}

moejit_status mj_extend_file(const char *path, const void *bytes, size_t count)
{
    const int file = mj_open_shared(path, O_WRONLY | O_APPEND);
    if (file < 0)
        return mj_io_error("write", path);
    const bool written = write_all(file, bytes, count);
    return !close(file) && written ? MOEJIT_OK : mj_io_error("write", path);
}

bool mj_path(char path[PATH_MAX], const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(path, PATH_MAX, format, args);
    va_end(args);
    return length < PATH_MAX;
}

void mj_append_path(mj_buffer *to, const char *path, size_t length)
{
    const char *home = mj_getenv("HOME");
    const bool in_home = home && length && path[0] == '~' && (length == 1 || path[1] == '/');
    mj_buffer_printf(to, "%s%.*s", in_home ? home : "", (int)(length - in_home), path + in_home);
}

char *mj_copy_path(const char *path)
{
    mj_buffer copy = {0};
    mj_append_path(&copy, path, strlen(path));
    return copy.data;
}

const char *mj_getenv(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
