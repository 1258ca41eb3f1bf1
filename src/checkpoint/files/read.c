#include "checkpoint/files/read.h"

#include "formats/types.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Smaller tensors are copied, because Linux allows a process only 65530 mappings by default. */
enum { LEAST_MAPPED_BYTES = 256 << 10 };

/* A run of a file's bytes in memory. */
typedef struct extent {
    uint64_t position, bytes;
    bool is_mapped;
    size_t lead; /* a mapping starts at a page, this many bytes before the tensor */
    void *memory;
} extent;

struct mj_kept {
    pthread_mutex_t lock;
    mj_arena arena;
};

static int by_place(const void *left, const void *right)
{
    const extent *a = left, *b = right;
    if (a->position != b->position)
        return a->position < b->position ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static void free_extent(void *item)
{
    extent *e = item;
    if (e->is_mapped)
        munmap(e->memory, e->lead + e->bytes);
    else
        free(e->memory);
    free(e);
}

void mj_arena_free(mj_arena *arena)
{
    tdestroy(arena->tree, free_extent);
    arena->tree = NULL;
}

static moejit_status fill(const mj_file *file, extent *e, bool may_map)
{
    const uint64_t offset = e->position - file->position;
    if (may_map && e->bytes >= LEAST_MAPPED_BYTES) {
        void *mapping;
        e->lead = offset % (size_t)sysconf(_SC_PAGESIZE);
        MJ_TRY(mj_file_map(file, offset - e->lead, e->lead + e->bytes, &mapping));
        e->memory = mapping;
        e->is_mapped = true;
        return MOEJIT_OK;
    }
    e->memory = malloc(e->bytes ? e->bytes : 1);
    if (!e->memory)
        return mj_no_memory();
    return mj_file_read(file, offset, e->memory, e->bytes);
}

static double number_at(const void *array, uint32_t type, uint64_t i)
{
    switch (type) {
    case MOEJIT_TYPE_BF16: return mj_bits_float((uint32_t)((const uint16_t *)array)[i] << 16);
    case MOEJIT_TYPE_F16: return mj_f16_float(((const uint16_t *)array)[i]);
    case MOEJIT_TYPE_F32: return ((const float *)array)[i];
    case MOEJIT_TYPE_I32: return ((const int32_t *)array)[i];
    case MOEJIT_TYPE_I64: return (double)((const int64_t *)array)[i];
    default: return ((const int8_t *)array)[i];
    }
}

/* Reads zero points that have the type of `stored`, and keeps each as a signed byte. */
static moejit_status fill_zeros(const mj_file *file, extent *e, const moejit_tensor *stored,
                                uint32_t bits)
{
    extent wide = {e->position, e->bytes * mj_type_bytes(stored->type)};
    int8_t *zeros = e->memory = malloc(e->bytes ? e->bytes : 1);
    const double half = 1 << (bits - 1);
    if (!zeros)
        return mj_no_memory();
    moejit_status status = fill(file, &wide, false);
    for (uint64_t i = 0; status == MOEJIT_OK && i < e->bytes; i++) {
        const double value = number_at(wide.memory, stored->type, i);
        if (value >= -half && value < half && value == (int8_t)value)
            zeros[i] = (int8_t)value;
        else
            status = mj_fail(
                MOEJIT_ERR_CORRUPT,
                "tensor %s holds %g, but a zero point of %u bits is a whole number from %g to %g",
                stored->name, value, bits, -half, half - 1);
    }
    free(wide.memory);
    return status;
}

/* A `zero_bits` that is not 0 says that the tensor is unpacked zero points of that width. */
static moejit_status fetch(const mj_tensors *tensors, moejit_tensor *tensor, mj_arena *arena,
                           bool may_map, uint32_t zero_bits)
{
    const mj_file *file = mj_tensors_file_at(tensors, tensor->data);
    if (!file)
        return MOEJIT_OK;
    const extent wanted = {(uintptr_t)tensor->data, mj_tensor_bytes(tensor)};
    extent *const *known = tfind(&wanted, &arena->tree, by_place);
    extent *e = known ? *known : malloc(sizeof *e);
    if (!e)
        return mj_no_memory();
    if (!known) {
        *e = wanted;
        moejit_status status =
            zero_bits ? fill_zeros(file, e, &mj_tensors_find(tensors, "%s", tensor->name)->tensor,
                                   zero_bits)
                      : fill(file, e, may_map);
        if (status == MOEJIT_OK && !tsearch(e, &arena->tree, by_place))
            status = mj_no_memory();
        if (status != MOEJIT_OK) {
            free_extent(e);
            return status;
        }
    } else if (e->is_mapped) {
        MJ_TRY(mj_file_check(file));
    }
    tensor->data = (const char *)e->memory + e->lead;
    return MOEJIT_OK;
}

static moejit_status fetch_source(const mj_tensors *tensors, moejit_source *s, mj_arena *arena,
                                  bool may_map)
{
    moejit_tensor *all[] = {&s->codes, &s->scales, &s->zeros, &s->group_index, &s->global_scale};
    const uint32_t zero_bits = s->zeros.type == MOEJIT_TYPE_I8 && s->bits <= 8 ? s->bits : 0;
    for (size_t i = 0; i < MJ_COUNT(all); i++)
        MJ_TRY(fetch(tensors, all[i], arena, may_map, all[i] == &s->zeros ? zero_bits : 0));
    return MOEJIT_OK;
}

moejit_status mj_tensor_read(const mj_tensors *tensors, moejit_tensor *tensor, mj_arena *arena)
{
    return fetch(tensors, tensor, arena, false, 0);
}

moejit_status mj_source_read(const mj_tensors *tensors, moejit_source *source, mj_arena *arena)
{
    return fetch_source(tensors, source, arena, false);
}

moejit_status mj_tensor_keep(const mj_tensors *tensors, moejit_tensor *tensor)
{
    if (!tensor->data)
        return MOEJIT_OK;
    pthread_mutex_lock(&tensors->kept->lock);
    const moejit_status status = fetch(tensors, tensor, &tensors->kept->arena, false, 0);
    pthread_mutex_unlock(&tensors->kept->lock);
    return status;
}

moejit_status mj_source_keep(const mj_tensors *tensors, moejit_source *source)
{
    pthread_mutex_lock(&tensors->kept->lock);
    const moejit_status status = fetch_source(tensors, source, &tensors->kept->arena, true);
    pthread_mutex_unlock(&tensors->kept->lock);
    return status;
}

struct mj_kept *mj_kept_create(void)
{
    struct mj_kept *kept = malloc(sizeof *kept);
    if (kept)
        *kept = (struct mj_kept){PTHREAD_MUTEX_INITIALIZER};
    return kept;
}

void mj_kept_free(struct mj_kept *kept)
{
    if (kept)
        mj_arena_free(&kept->arena);
    free(kept);
}
