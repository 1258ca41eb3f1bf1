#include "fuzz.h"

#include "util/files.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void fuzz_fail(const char *what)
{
    fprintf(stderr, "failed: %s\nthe last error: %s\n", what, moejit_last_error());
    abort();
}

bool fuzz_ok(moejit_status status)
{
    FUZZ_CHECK(status == MOEJIT_OK || moejit_last_error()[0]);
    moejit_set_last_error("");
    return status == MOEJIT_OK;
}

bool fuzz_accepts(moejit_status status)
{
    FUZZ_CHECK(status == MOEJIT_OK || !getenv("FUZZ_SEEDS"));
    return fuzz_ok(status);
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(fuzz_folder(), remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_folder(void)
{
    static char folder[PATH_MAX];
    if (!folder[0]) {
        mj_path(folder, "%s/moejit-fuzz-XXXXXX", access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm");
        FUZZ_CHECK(mkdtemp(folder) && !atexit(remove_folder));
    }
    return folder;
}

const char *fuzz_write(const char *name, const void *data, size_t size)
{
    static char path[PATH_MAX];
    mj_path(path, "%s/%s", fuzz_folder(), name);
    if (data)
        FUZZ_CHECK(mj_replace_file(path, data, size) == MOEJIT_OK);
    else
        unlink(path);
    return path;
}

char *fuzz_string(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    FUZZ_CHECK(text);
    return text;
}

void fuzz_touch(const void *data, size_t size)
{
    const volatile char *bytes = data;
    if (size)
        (void)(bytes[0] + bytes[size - 1]);
}

/* The linker sends the library's mappings of files to the heap, where a stray read is seen. */
// NOLINTBEGIN(bugprone-reserved-identifier)
void *__wrap_mmap64(void *at, size_t size, int access, int flags, int file, off_t offset);
int __wrap_munmap(void *data, size_t size);

void *__wrap_mmap64(void *at, size_t size, int access, int flags, int file, off_t offset)
{
    (void)at, (void)access, (void)flags;
    void *data = malloc(size);
    FUZZ_CHECK(data && pread(file, data, size, offset) == (ssize_t)size);
    return data;
}

int __wrap_munmap(void *data, size_t size)
{
    (void)size;
    free(data);
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier)
