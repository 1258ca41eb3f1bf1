#include "checkpoint/files/file.h"

#include "util/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

moejit_status mj_file_identify(const char *path, mj_file *file)
{
    char folder[PATH_MAX] = "", absolute[PATH_MAX];
    struct stat info;
    if (stat(path, &info) || (path[0] != '/' && !getcwd(folder, sizeof folder)))
        return mj_io_error("open", path);
    if (!S_ISREG(info.st_mode))
        return mj_fail(MOEJIT_ERR_IO, "%s is not a regular file", path);
    if (!mj_path(absolute, "%s%s%s", folder, folder[0] ? "/" : "", path))
        return mj_fail(MOEJIT_ERR_IO, "the path of %s is too long", path);
    *file = (mj_file){.path = strdup(absolute),
                      .size = (uint64_t)info.st_size,
                      .inode = info.st_ino,
                      .modified = info.st_mtim};
    return file->path ? MOEJIT_OK : mj_no_memory();
}

static moejit_status open_file(const mj_file *file, int *descriptor)
{
    /* O_NONBLOCK keeps a FIFO that has taken the file's place from blocking the call. */
    *descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return *descriptor < 0 ? mj_io_error("open", file->path) : MOEJIT_OK;
}

/* Checking after the access also catches a change that was made during it. A change explains a
 * failed access better than errno does, so it takes precedence over `status`. */
static moejit_status check_and_close(const mj_file *file, int descriptor, moejit_status status)
{
    struct stat now;
    if (fstat(descriptor, &now))
        status = mj_io_error("read", file->path);
    else if (now.st_ino == file->inode && (uint64_t)now.st_size < file->size)
        status = mj_fail(MOEJIT_ERR_IO,
                         "%s was truncated from %zu to %zu bytes while the checkpoint was open",
                         file->path, (size_t)file->size, (size_t)now.st_size);
    else if (now.st_ino != file->inode || (uint64_t)now.st_size != file->size ||
             now.st_mtim.tv_sec != file->modified.tv_sec ||
             now.st_mtim.tv_nsec != file->modified.tv_nsec)
        status = mj_fail(MOEJIT_ERR_IO,
                         "%s was changed or replaced while the checkpoint was open: open it again",
                         file->path);
    close(descriptor);
    return status;
}

moejit_status mj_file_check(const mj_file *file)
{
    int descriptor;
    MJ_TRY(open_file(file, &descriptor));
    return check_and_close(file, descriptor, MOEJIT_OK);
}

moejit_status mj_file_read(const mj_file *file, uint64_t offset, void *to, size_t bytes)
{
    int descriptor;
    MJ_TRY(open_file(file, &descriptor));
    moejit_status status = MOEJIT_OK;
    for (size_t done = 0; done < bytes && status == MOEJIT_OK;) {
        const ssize_t got =
            pread(descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (!got)
            status = mj_fail(MOEJIT_ERR_IO, "%s is truncated", file->path);
        else if (errno != EINTR)
            status = mj_io_error("read", file->path);
    }
    return check_and_close(file, descriptor, status);
}

moejit_status mj_file_map(const mj_file *file, uint64_t offset, size_t bytes, void **mapping)
{
    int descriptor;
    MJ_TRY(open_file(file, &descriptor));
    *mapping = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, descriptor, (off_t)offset);
    const bool mapped = *mapping != MAP_FAILED; /* NOLINT(performance-no-int-to-ptr) */
    const moejit_status status =
        check_and_close(file, descriptor, mapped ? MOEJIT_OK : mj_io_error("map", file->path));
    if (mapped && status != MOEJIT_OK)
        munmap(*mapping, bytes);
    return status;
}
