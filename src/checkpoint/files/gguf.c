#include "checkpoint/files/gguf.h"

#include "formats/ggml_types.h"
#include "util/files.h"
#include "util/numbers.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The types of metadata values. */
enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 };

enum {
    MAX_NESTING = 4,
    MAX_ARRAY = 4096,
    MAX_VALUES = 1000000, /* that are kept, in all of a checkpoint's metadata */
    MAX_KEY_BYTES = 65535,
    READ_AHEAD = 1 << 20,
    GGML_F32 = 0,
    SPLIT_SUFFIX = sizeof "-00001-of-00002.gguf" - 1
};

/* A header does not state its size, so it is read as far as the parser gets. Reading past the
 * file's end or the limit of a header, or a failed read, sets `overran` and yields zeros from then
 * on. */
typedef struct reader {
    const mj_file *file;
    mj_buffer header;
    size_t at, values;
    bool overran;
    moejit_status read_status;
} reader;

/* A string within the header. It holds an offset, because the header moves as it grows. */
typedef struct text {
    size_t at, size;
} text;

static const char *take(reader *r, uint64_t bytes)
{
    const size_t limit = mj_min(r->file->size, MJ_MAX_HEADER_BYTES), have = r->header.size;
    r->overran = r->overran || bytes > limit - r->at;
    if (!r->overran && r->at + bytes > have) {
        const size_t more = mj_min(r->at + bytes + READ_AHEAD, limit) - have;
        char *to = mj_buffer_extend(&r->header, more);
        r->read_status = to ? mj_file_read(r->file, have, to, more) : mj_no_memory();
        r->overran = r->read_status != MOEJIT_OK;
    }
    if (r->overran)
        return NULL;
    r->at += bytes;
    return r->header.data + r->at - bytes;
}

static uint64_t read_number(reader *r, size_t bytes)
{
    uint64_t value = 0;
    const char *from = take(r, bytes);
    if (from)
        memcpy(&value, from, bytes);
    return value;
}

static text read_text(reader *r)
{
    const uint64_t size = read_number(r, 8);
    return take(r, size) ? (text){r->at - size, size} : (text){0};
}

static const char *start_of(const reader *r, text t)
{
    return r->header.data + t.at;
}

static size_t scalar_bytes(uint64_t type)
{
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return type < MJ_COUNT(sizes) ? sizes[type] : 0;
}

static moejit_status skip_values(reader *r, uint64_t type, uint64_t count, int depth)
{
    if (scalar_bytes(type)) {
        take(r, mj_min(count, r->file->size) * scalar_bytes(type));
        return MOEJIT_OK;
    }
    if (type != STRING && type != ARRAY)
        return mj_fail(MOEJIT_ERR_CORRUPT, "its metadata has a value of type %zu", (size_t)type);
    if (type == ARRAY && depth == MAX_NESTING)
        return mj_fail(MOEJIT_ERR_CORRUPT, "its metadata nests deeper than the limit of %d levels",
                       MAX_NESTING);
    for (uint64_t i = 0; i < count && !r->overran; i++) {
        if (type == STRING) {
            read_text(r);
        } else {
            const uint64_t inner = read_number(r, 4);
            MJ_TRY(skip_values(r, inner, read_number(r, 8), depth + 1));
        }
    }
    return MOEJIT_OK;
}

/* NULL if memory has run out. */
static json_t *read_scalar(reader *r, uint64_t type)
{
    const size_t spare_bits = 64 - 8 * scalar_bytes(type);
    const union {
        uint64_t bits;
        float f32;
        double f64;
    } value = {read_number(r, scalar_bytes(type))};
    r->values++;
    if (type == BOOL)
        return json_boolean(value.bits);
    if (type == F32 || type == F64) {
        const double number = type == F32 ? value.f32 : value.f64;
        return isfinite(number) ? json_real(number) : json_array();
    }
    if (type == I8 || type == I16 || type == I32 || type == I64)
        return json_integer((int64_t)(value.bits << spare_bits) >> spare_bits);
    return value.bits > INT64_MAX ? json_real((double)value.bits)
                                  : json_integer((json_int_t)value.bits);
}

static moejit_status read_array(reader *r, json_t **array)
{
    const uint64_t type = read_number(r, 4), count = read_number(r, 8);
    if (!scalar_bytes(type) || count > MAX_ARRAY) {
        MJ_TRY(skip_values(r, type, count, 1));
        r->values += 4; /* an object takes the memory of several numbers */
        *array = json_pack("{sI}", "count", (json_int_t)count);
        return MOEJIT_OK;
    }
    *array = json_array();
    for (uint64_t i = 0; i < count; i++)
        if (json_array_append_new(*array, read_scalar(r, type)))
            return mj_no_memory();
    return MOEJIT_OK;
}

static moejit_status read_value(reader *r, json_t **value)
{
    const uint64_t type = read_number(r, 4);
    if (type == ARRAY)
        return read_array(r, value);
    if (type == STRING) {
        const text string = read_text(r);
        *value = json_stringn_nocheck(start_of(r, string), string.size);
        return MOEJIT_OK;
    }
    *value = scalar_bytes(type) ? read_scalar(r, type) : NULL;
    return scalar_bytes(type) ? MOEJIT_OK : skip_values(r, type, 1, 0);
}

static moejit_status read_setting(reader *r, json_t *metadata)
{
    char key[MAX_KEY_BYTES + 1];
    const text name = read_text(r);
    if (name.size > MAX_KEY_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "a key of its metadata is over the limit of %d bytes",
                       MAX_KEY_BYTES);
    snprintf(key, sizeof key, "%.*s", (int)name.size, start_of(r, name));
    json_t *value = NULL;
    moejit_status status = read_value(r, &value);
    if (status == MOEJIT_OK && !r->overran) {
        if (++r->values > MAX_VALUES)
            status = mj_fail(MOEJIT_ERR_CORRUPT,
                             "its metadata has more values than the limit of %d", MAX_VALUES);
        else if (json_object_get(metadata, key))
            status = mj_fail(MOEJIT_ERR_CORRUPT, "its metadata has the key \"%.200s\" twice", key);
        else if (json_object_set_nocheck(metadata, key, value))
            status = mj_no_memory();
    }
    json_decref(value);
    return status;
}

/* GGUF lists dimensions fastest first. Rows other than f32 are given as their bytes. */
static moejit_status read_tensor(reader *r, text *name, mj_stored *stored, uint64_t *offset)
{
    moejit_tensor *tensor = &stored->tensor;
    *name = read_text(r);
    *stored = (mj_stored){.tensor.rank = (uint32_t)read_number(r, 4)};
    const int shown = (int)mj_min(name->size, 128);
    if (!r->overran && (!tensor->rank || tensor->rank > MJ_COUNT(tensor->shape)))
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %.*s has %u dimensions", shown,
                       start_of(r, *name), tensor->rank);
    for (uint32_t i = tensor->rank; i-- > 0;)
        tensor->shape[i] = read_number(r, 8);
    stored->ggml_type = (uint32_t)read_number(r, 4);
    *offset = read_number(r, 8);
    if (r->overran)
        return MOEJIT_OK;

    const mj_ggml_type type = mj_ggml_type_of(stored->ggml_type);
    uint64_t *columns = &tensor->shape[tensor->rank - 1];
    stored->ggml_columns = *columns;
    bool sound = !type.weights || *columns % type.weights == 0;
    tensor->type = stored->ggml_type == GGML_F32 ? MOEJIT_TYPE_F32 : MOEJIT_TYPE_U8;
    if (stored->ggml_type != GGML_F32)
        sound = sound &&
                !__builtin_mul_overflow(*columns / mj_or(type.weights, 1), type.bytes, columns);
    stored->bytes = moejit_type_bits(tensor->type) / 8;
    for (uint32_t i = 0; i < tensor->rank; i++)
        sound = sound && !__builtin_mul_overflow(stored->bytes, tensor->shape[i], &stored->bytes);
    return sound ? MOEJIT_OK
                 : mj_fail(MOEJIT_ERR_CORRUPT, "tensor %.*s has a shape that %s can't have", shown,
                           start_of(r, *name), type.name);
}

/* With no `tensors` it only walks the list, to find where the data starts. */
static moejit_status read_tensors(reader *r, uint64_t count, mj_tensors *tensors, uint64_t data_at)
{
    for (uint64_t i = 0; i < count && !r->overran; i++) {
        text name;
        mj_stored stored;
        uint64_t offset;
        MJ_TRY(read_tensor(r, &name, &stored, &offset));
        if (!tensors)
            continue;
        if (data_at > r->file->size || offset > r->file->size - data_at ||
            stored.bytes > r->file->size - data_at - offset)
            return mj_fail(MOEJIT_ERR_CORRUPT, "it is truncated: tensor %.*s lies past its end",
                           (int)mj_min(name.size, 128), start_of(r, name));
        stored.tensor.data = mj_position(r->file, data_at + offset);
        MJ_TRY(mj_tensors_add(tensors, start_of(r, name), name.size, stored));
    }
    MJ_TRY(r->read_status);
    if (r->overran && r->file->size > MJ_MAX_HEADER_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "its header is over the limit of %d bytes",
                       MJ_MAX_HEADER_BYTES);
    return r->overran ? mj_fail(MOEJIT_ERR_CORRUPT, "it is truncated within its header")
                      : MOEJIT_OK;
}

static moejit_status read_contents(reader *r, mj_tensors *tensors, json_t *metadata)
{
    const uint64_t magic = read_number(r, 4);
    MJ_TRY(r->read_status);
    if (magic != 0x46554747)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "it is no GGUF file; for safetensors, name the folder that has config.json");
    const uint64_t version = read_number(r, 4), count = read_number(r, 8),
                   settings = read_number(r, 8);
    if (version != 2 && version != 3)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "it is GGUF version %zu; only little-endian 2 and 3 are supported",
                       (size_t)version);
    int64_t alignment = 32;
    for (uint64_t i = 0; i < settings && !r->overran; i++)
        MJ_TRY(read_setting(r, metadata));
    MJ_TRY(mj_json_integer(metadata, "general.alignment", 0, &alignment));
    if (!alignment || alignment & (alignment - 1))
        return mj_fail(MOEJIT_ERR_CORRUPT, "general.alignment is %zu, not a power of two",
                       (size_t)alignment);

    const size_t list_at = r->at;
    MJ_TRY(read_tensors(r, count, NULL, 0));
    const uint64_t data_at = mj_round_up(r->at, (uint64_t)alignment);
    r->at = list_at;
    return read_tensors(r, count, tensors, data_at);
}

/* Adds the file's keys to `metadata`. `values` counts what all files so far have kept. */
static moejit_status read_file(mj_tensors *tensors, const char *path, json_t *metadata,
                               size_t *values)
{
    reader r = {.values = *values};
    MJ_TRY(mj_tensors_add_file(tensors, path, &r.file));
    json_t *own = json_object(), *value;
    const char *key;
    moejit_status status = own ? read_contents(&r, tensors, own) : mj_no_memory();
    json_object_foreach (own, key, value)
        if (status == MOEJIT_OK && json_object_set_nocheck(metadata, key, value))
            status = mj_no_memory();
    json_decref(own);
    mj_buffer_free(&r.header);
    *values = r.values;
    return status == MOEJIT_OK ? status : mj_fail(status, "%s: %s", path, moejit_last_error());
}

static moejit_status read_other_splits(mj_tensors *tensors, const char *path, size_t splits,
                                       json_t *metadata, size_t *values)
{
    const size_t stem = strlen(path) - mj_min(strlen(path), SPLIT_SUFFIX);
    char suffix[48], other[PATH_MAX];
    snprintf(suffix, sizeof suffix, "-of-%05zu.gguf", splits);
    if (strlen(path) < SPLIT_SUFFIX || strcmp(path + stem + 6, suffix) != 0)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "%s is one of %zu files, so its name must end as in -00001%s", path, splits,
                       suffix);
    for (size_t i = 1; i <= splits; i++)
        if (mj_path(other, "%.*s-%05zu%s", (int)stem, path, i, suffix) && strcmp(other, path) != 0)
            MJ_TRY(read_file(tensors, other, metadata, values));
    return MOEJIT_OK;
}

moejit_status mj_gguf_read(mj_tensors *tensors, const char *path, json_t **metadata)
{
    size_t values = 0;
    int64_t splits = 1;
    *metadata = json_object();
    if (!*metadata)
        return mj_no_memory();
    MJ_TRY(read_file(tensors, path, *metadata, &values));
    const char *kind = json_string_value(json_object_get(*metadata, "general.type"));
    if (kind && !strcmp(kind, "adapter"))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s is an adapter, which moejit does not apply: merge it into its model "
                       "(llama-export-lora)",
                       path);
    MJ_TRY(mj_json_integer(*metadata, "split.count", 0, &splits));
    if (splits > 1)
        MJ_TRY(read_other_splits(tensors, path, (size_t)splits, *metadata, &values));
    return mj_tensors_sort(tensors);
}
