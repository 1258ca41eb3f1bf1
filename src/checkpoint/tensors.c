#include "checkpoint/tensors.h"

#include "util/files.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FILES = 10000, MAX_TENSORS = 4000000, MAX_NAME_BYTES = 500 };

static mj_stored *first_of(const mj_tensors *tensors)
{
    return (mj_stored *)tensors->stored.data;
}

static size_t count_of(const mj_tensors *tensors)
{
    return tensors->stored.size / sizeof(mj_stored);
}

static moejit_status map_open_file(int file, const char *path, mj_mapping *mapping)
{
    struct stat info;
    if (fstat(file, &info) || !S_ISREG(info.st_mode))
        return mj_fail(MOEJIT_ERR_IO, "%s is not a regular file", path);
    if (info.st_size < 8)
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s is truncated: it has %zu bytes", path,
                       (size_t)info.st_size);
    *mapping = (mj_mapping){mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file, 0),
                            (size_t)info.st_size};
    if (mapping->data == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr) */
        return mj_io_error("map", path);
    return MOEJIT_OK;
}

moejit_status mj_tensors_map(mj_tensors *tensors, const char *path, mj_mapping *mapping)
{
    static const char lfs[] = "version https://git-lfs";
    if (tensors->mappings.size / sizeof *mapping == MAX_FILES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "the checkpoint has more files than the limit of %d",
                       MAX_FILES);
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return mj_io_error("open", path);
    const moejit_status status = map_open_file(file, path, mapping);
    close(file);
    MJ_TRY(status);
    mj_buffer_append(&tensors->mappings, mapping, sizeof *mapping);
    if (tensors->mappings.failed) {
        munmap((void *)mapping->data, mapping->size);
        return mj_no_memory();
    }
    if (mapping->size > strlen(lfs) && !memcmp(mapping->data, lfs, strlen(lfs)))
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "%s is a Git LFS pointer, not the weights: run `git lfs pull`", path);
    return MOEJIT_OK;
}

moejit_status mj_tensors_add(mj_tensors *tensors, const char *name, size_t length, mj_stored stored)
{
    if (length > MAX_NAME_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "the name of tensor %.64s... is over the limit of %d bytes", name,
                       MAX_NAME_BYTES);
    if (count_of(tensors) == MAX_TENSORS)
        return mj_fail(MOEJIT_ERR_CORRUPT, "the checkpoint has more tensors than the limit of %d",
                       MAX_TENSORS);
    char *copy = strndup(name, length);
    stored.tensor.name = copy;
    if (copy)
        mj_buffer_append(&tensors->stored, &stored, sizeof stored);
    if (copy && !tensors->stored.failed)
        return MOEJIT_OK; /* NOLINT(clang-analyzer-unix.Malloc): the table has the name */
    free(copy);
    return mj_no_memory();
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const mj_stored *)a)->tensor.name, ((const mj_stored *)b)->tensor.name);
}

moejit_status mj_tensors_sort(mj_tensors *tensors)
{
    mj_stored *all = first_of(tensors);
    if (!count_of(tensors))
        return mj_fail(MOEJIT_ERR_CORRUPT, "the checkpoint holds no tensors");
    qsort(all, count_of(tensors), sizeof *all, by_name);
    for (size_t i = 1; i < count_of(tensors); i++)
        if (!by_name(&all[i - 1], &all[i]))
            return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %s stands twice in the checkpoint's files",
                           all[i].tensor.name);
    return MOEJIT_OK;
}

void mj_tensors_free(mj_tensors *tensors)
{
    const mj_mapping *mappings = (const mj_mapping *)tensors->mappings.data;
    for (size_t i = 0; i < count_of(tensors); i++)
        free((char *)first_of(tensors)[i].tensor.name);
    for (size_t i = 0; i < tensors->mappings.size / sizeof *mappings; i++)
        munmap((void *)mappings[i].data, mappings[i].size);
    mj_buffer_free(&tensors->stored);
    mj_buffer_free(&tensors->mappings);
}

const mj_stored *mj_tensors_from(const mj_tensors *tensors, const char *name)
{
    size_t low = 0, high = count_of(tensors);
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (strcmp(first_of(tensors)[middle].tensor.name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return first_of(tensors) + low;
}

const mj_stored *mj_tensors_end(const mj_tensors *tensors)
{
    return first_of(tensors) + count_of(tensors);
}

bool mj_tensors_have_prefix(const mj_tensors *tensors, const char *prefix)
{
    const mj_stored *next = mj_tensors_from(tensors, prefix);
    return next < mj_tensors_end(tensors) && !strncmp(next->tensor.name, prefix, strlen(prefix));
}

const mj_stored *mj_tensors_find(const mj_tensors *tensors, const char *format, ...)
{
    char name[MAX_NAME_BYTES + 2]; /* one that is cut short matches none */
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    const mj_stored *found = mj_tensors_from(tensors, name);
    return found < mj_tensors_end(tensors) && !strcmp(found->tensor.name, name) ? found : NULL;
}

uint64_t mj_tensor_bytes(const moejit_tensor *tensor)
{
    uint64_t bytes = tensor->data ? moejit_type_bits(tensor->type) / 8 : 0;
    for (uint32_t i = 0; i < tensor->rank; i++)
        bytes *= tensor->shape[i];
    return bytes;
}

void mj_tensor_evict(const moejit_tensor *tensor)
{
    const size_t into_page = (uintptr_t)tensor->data % (size_t)sysconf(_SC_PAGESIZE);
    if (tensor->data)
        madvise((char *)tensor->data - into_page, into_page + mj_tensor_bytes(tensor),
                MADV_DONTNEED);
}
