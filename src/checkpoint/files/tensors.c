#include "checkpoint/files/tensors.h"

#include "checkpoint/files/read.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS = 4000000, MAX_NAME_BYTES = 500 };

/* Positions lie where no process has memory, so that dereferencing one fails at once. */
static const uint64_t first_position = 1ull << 55, position_limit = 1ull << 56;

/* Names lie together in blocks. Allocated one by one, they would land among the values of the
 * header that is being parsed, and fragment the heap for the next. */
struct mj_name_block {
    struct mj_name_block *previous;
    size_t used;
    char text[1 << 18];
};

/* An empty table, as of a config.json alone, still has an address to compare with its end. */
static mj_stored *first_of(const mj_tensors *tensors)
{
    static mj_stored none;
    return tensors->stored.data ? (mj_stored *)tensors->stored.data : &none;
}

static size_t count_of(const mj_tensors *tensors)
{
    return tensors->stored.size / sizeof(mj_stored);
}

static mj_file *files_of(const mj_tensors *tensors, size_t *count)
{
    *count = tensors->files.size / sizeof(mj_file);
    return (mj_file *)tensors->files.data;
}

static moejit_status check_start(const mj_file *file)
{
    static const char lfs[] = "version https://git-lfs";
    char start[sizeof lfs] = "";
    if (file->size < 8)
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s is truncated: it has %zu bytes", file->path,
                       (size_t)file->size);
    if (file->size > strlen(lfs))
        MJ_TRY(mj_file_read(file, 0, start, strlen(lfs)));
    if (!strcmp(start, lfs))
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "%s is a Git LFS pointer, not the weights: run `git lfs pull`", file->path);
    return MOEJIT_OK;
}

moejit_status mj_tensors_add_file(mj_tensors *tensors, const char *path, const mj_file **added)
{
    size_t count;
    const mj_file *files = files_of(tensors, &count);
    if (count == MJ_MAX_FILES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "the checkpoint has more files than the limit of %d",
                       MJ_MAX_FILES);
    /* A gap of one byte keeps an empty tensor at a file's end within that file. */
    const uint64_t position =
        count ? files[count - 1].position + files[count - 1].size + 1 : first_position;
    tensors->kept = tensors->kept ? tensors->kept : mj_kept_create();
    mj_file *file = (mj_file *)mj_buffer_extend(&tensors->files, sizeof *file);
    if (file)
        *file = (mj_file){0};
    if (!file || !tensors->kept)
        return mj_no_memory();
    MJ_TRY(mj_file_identify(path, file));
    if (file->size >= position_limit - position)
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s is too large", path);
    file->position = position;
    *added = file;
    return check_start(file);
}

const mj_file *mj_tensors_file_at(const mj_tensors *tensors, const void *data)
{
    const uint64_t position = (uintptr_t)data;
    if (position < first_position || position >= position_limit)
        return NULL;
    size_t low = 0, high;
    const mj_file *files = files_of(tensors, &high);
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        if (files[middle].position <= position)
            low = middle;
        else
            high = middle;
    }
    return &files[low];
}

/* NULL if memory has run out. */
static const char *copy_name(mj_tensors *tensors, const char *name, size_t length)
{
    struct mj_name_block *block = tensors->names;
    if (!block || length >= sizeof block->text - block->used) {
        block = malloc(sizeof *block);
        if (!block)
            return NULL;
        block->previous = tensors->names;
        block->used = 0;
        tensors->names = block;
    }
    char *copy = memcpy(block->text + block->used, name, length);
    copy[length] = '\0';
    block->used += length + 1;
    return copy;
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
    stored.tensor.name = copy_name(tensors, name, length);
    if (!stored.tensor.name)
        return mj_no_memory();
    mj_buffer_append(&tensors->stored, &stored, sizeof stored);
    return mj_buffer_status(&tensors->stored);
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
    size_t count;
    const mj_file *files = files_of(tensors, &count);
    while (tensors->names) {
        struct mj_name_block *previous = tensors->names->previous;
        free(tensors->names);
        tensors->names = previous;
    }
    for (size_t i = 0; i < count; i++)
        free(files[i].path);
    mj_kept_free(tensors->kept);
    mj_buffer_free(&tensors->stored);
    mj_buffer_free(&tensors->files);
    tensors->kept = NULL;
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

uint64_t mj_element_count(const moejit_tensor *tensor)
{
    uint64_t count = tensor->data ? 1 : 0;
    for (uint32_t i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

uint64_t mj_tensor_bytes(const moejit_tensor *tensor)
{
    return mj_element_count(tensor) * (moejit_type_bits(tensor->type) / 8);
}
