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
    const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;   /* a FIFO must not hang us */
    int file = peeks ? open(path, flags | O_NOATIME) : -1; /* which only the owner may ask for */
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

moejit_status mj_make_parents(const char *path)
{
    char folder[PATH_MAX];
    struct stat info;
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (!access(folder, F_OK))
            continue;
        if (mkdir(folder, 0755) && errno != EEXIST)
            return mj_io_error("create", folder);
        /* Whatever the umask, since one user may warm a cache that another serves from. */
        if (!lstat(folder, &info) && S_ISDIR(info.st_mode) && (info.st_mode & 0755) != 0755)
            chmod(folder, (info.st_mode & S_ISGID) | 0755);
    }
    return MOEJIT_OK;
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

    bool written = write_all(file, bytes, count) && !fchmod(file, 0644) && !fsync(file);
    written = !close(file) && written;
    if (written && !rename(temporary, path))
        return MOEJIT_OK;
    const moejit_status status = mj_io_error("write", path);
    unlink(temporary);
    return status;
}

moejit_status mj_extend_file(const char *path, const void *bytes, size_t count)
{
    const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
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

const char *mj_getenv(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
