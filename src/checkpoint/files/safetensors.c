#include "checkpoint/files/safetensors.h"

#include "util/files.h"

#include <stdlib.h>
#include <string.h>

/* The part of a file that follows its header. */
typedef struct payload {
    const char *data;
    size_t size;
} payload;

static uint32_t type_named(const char *name)
{
    static const char *const names[] = {
        [MOEJIT_TYPE_BF16] = "BF16",    [MOEJIT_TYPE_F16] = "F16",      [MOEJIT_TYPE_F32] = "F32",
        [MOEJIT_TYPE_E4M3] = "F8_E4M3", [MOEJIT_TYPE_E8M0] = "F8_E8M0", [MOEJIT_TYPE_U8] = "U8",
        [MOEJIT_TYPE_I8] = "I8",        [MOEJIT_TYPE_I32] = "I32",      [MOEJIT_TYPE_U32] = "U32",
        [MOEJIT_TYPE_I64] = "I64",
    };
    for (uint32_t type = 0; type < MJ_COUNT(names); type++)
        if (names[type] && !strcmp(names[type], name))
            return type;
    return MOEJIT_TYPE_NONE;
}

static const char *describe_unsupported(const char *dtype)
{
#define DTYPE(name) {name, "the dtype " name}
    static const char *const known[][2] = {
        DTYPE("F8_E5M2"), DTYPE("F8_E4M3FNUZ"), DTYPE("F8_E5M2FNUZ"), DTYPE("F6_E2M3"),
        DTYPE("F6_E3M2"), DTYPE("F4"),          DTYPE("F64"),         DTYPE("I16"),
        DTYPE("U16"),     DTYPE("U64"),         DTYPE("BOOL")};
    for (size_t i = 0; i < MJ_COUNT(known); i++)
        if (!strcmp(known[i][0], dtype))
            return known[i][1];
    return "an unknown dtype";
}

static bool read_size(const json_t *list, size_t index, uint64_t *size)
{
    const json_t *value = json_array_get(list, index);
    *size = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

/* Leaves out as many inner dimensions of 1 as the rest need to fit, since ModelOpt gives a stack's
 * block scales five: [experts, rows, 1, columns, 1]. Returns whether they fit. */
static bool keep_dimensions(const json_t *shape, size_t kept[4], uint32_t *rank)
{
    size_t left = json_array_size(shape);
    *rank = 0;
    for (size_t i = 0; i < json_array_size(shape); i++) {
        if (i && left > 4 && json_integer_value(json_array_get(shape, i)) == 1)
            left--;
        else if (*rank < 4)
            kept[(*rank)++] = i;
    }
    return left <= 4;
}

/* Tensors of other types or higher ranks are no experts' weights, so they are only bounded. */
static moejit_status read_tensor(const json_t *entry, payload data, mj_stored *stored)
{
    const json_t *shape = json_object_get(entry, "shape"),
                 *offsets = json_object_get(entry, "data_offsets");
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    uint64_t begin, end;
    if (!dtype || !json_is_array(shape) || !read_size(offsets, 0, &begin) ||
        !read_size(offsets, 1, &end) || begin > end)
        return mj_fail(MOEJIT_ERR_CORRUPT, "has no valid dtype, shape and data_offsets");
    if (end > data.size)
        return mj_fail(MOEJIT_ERR_CORRUPT, "ends at byte %zu of %zu: the file is truncated",
                       (size_t)end, data.size);

    moejit_tensor *tensor = &stored->tensor;
    *stored = (mj_stored){.tensor.data = data.data + begin, .bytes = end - begin};
    size_t kept[MJ_COUNT(tensor->shape)];
    uint32_t rank;
    if (!keep_dimensions(shape, kept, &rank)) {
        stored->unsupported = "more than 4 dimensions";
        return MOEJIT_OK;
    }
    tensor->type = type_named(dtype);
    stored->unsupported = tensor->type ? NULL : describe_unsupported(dtype);
    tensor->rank = rank;
    uint64_t bytes = moejit_type_bits(tensor->type) / 8;
    for (uint32_t i = 0; i < tensor->rank; i++)
        if (!read_size(shape, kept[i], &tensor->shape[i]) ||
            __builtin_mul_overflow(bytes, tensor->shape[i], &bytes))
            return mj_fail(MOEJIT_ERR_CORRUPT, "has an invalid shape");
    if (tensor->type && bytes != stored->bytes)
        return mj_fail(MOEJIT_ERR_CORRUPT, "has %zu bytes, but its shape and dtype need %zu",
                       (size_t)stored->bytes, (size_t)bytes);
    return MOEJIT_OK;
}

static moejit_status add_tensor(mj_tensors *tensors, const char *path, const char *name,
                                const json_t *entry, payload data)
{
    mj_stored stored;
    if (!entry)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "%s lacks tensor %s, which model.safetensors.index.json puts there", path,
                       name);
    if (!strcmp(name, "__metadata__"))
        return MOEJIT_OK;
    if (read_tensor(entry, data, &stored) != MOEJIT_OK)
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s: tensor %s %s", path, name, moejit_last_error());
    return mj_tensors_add(tensors, name, strlen(name), stored);
}

static moejit_status read_header(mj_tensors *tensors, const char *path, json_t *header,
                                 payload data, const mj_buffer *listed)
{
    const char *name;
    json_t *entry;
    if (!listed) {
        json_object_foreach (header, name, entry)
            MJ_TRY(add_tensor(tensors, path, name, entry, data));
        return MOEJIT_OK;
    }
    const char *const *names = (const char *const *)listed->data;
    for (size_t i = 0; i < listed->size / sizeof *names; i++)
        MJ_TRY(add_tensor(tensors, path, names[i], json_object_get(header, names[i]), data));
    return MOEJIT_OK;
}

static moejit_status read_file(mj_tensors *tensors, const char *path, const mj_buffer *listed,
                               json_t **metadata)
{
    const mj_file *file;
    uint64_t length;
    MJ_TRY(mj_tensors_add_file(tensors, path, &file));
    MJ_TRY(mj_file_read(file, 0, &length, sizeof length));
    if (length > file->size - sizeof length || length > MJ_MAX_HEADER_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "%s is truncated, or not safetensors: its header claims %zu of its %zu "
                       "bytes (the limit is %d)",
                       path, (size_t)length, (size_t)file->size, MJ_MAX_HEADER_BYTES);

    char what[PATH_MAX] = "", *text = malloc(length + 1);
    mj_append(what, sizeof what, "the header of %s", path);
    json_t *header = NULL;
    const size_t start = sizeof length + length;
    moejit_status status = text ? mj_file_read(file, sizeof length, text, length) : mj_no_memory();
    if (status == MOEJIT_OK)
        status = mj_json_parse(text, length, JSON_REJECT_DUPLICATES, what, &header);
    free(text);
    if (status == MOEJIT_OK)
        status = read_header(tensors, path, header,
                             (payload){mj_position(file, start), file->size - start}, listed);
    if (metadata)
        *metadata = json_incref(json_object_get(header, "__metadata__"));
    json_decref(header);
    return status;
}

moejit_status mj_safetensors_read(mj_tensors *tensors, const char *path, json_t **metadata)
{
    return read_file(tensors, path, NULL, metadata);
}

moejit_status mj_safetensors_read_shard(mj_tensors *tensors, const char *path,
                                        const mj_buffer *listed)
{
    return read_file(tensors, path, listed, NULL);
}

moejit_status mj_safetensors_write_floats(const char *path, const moejit_tensor *tensors,
                                          size_t count)
{
    mj_buffer header = {0};
    size_t at = 0;
    for (const moejit_tensor *t = tensors; t < tensors + count; at += mj_tensor_bytes(t++)) {
        mj_buffer_printf(&header, "%s\"%s\":{\"dtype\":\"F32\",\"shape\":[",
                         t == tensors ? "{" : ",", t->name);
        for (uint32_t i = 0; i < t->rank; i++)
            mj_buffer_printf(&header, "%s%zu", i ? "," : "", (size_t)t->shape[i]);
        mj_buffer_printf(&header, "],\"data_offsets\":[%zu,%zu]}", at,
                         at + (size_t)mj_tensor_bytes(t));
    }
    mj_buffer_printf(&header, "}       ");
    const uint64_t length = header.size / 8 * 8;
    FILE *file = header.failed ? NULL : fopen(path, "we");
    bool written = file && fwrite(&length, 8, 1, file) && fwrite(header.data, length, 1, file);
    for (size_t i = 0; written && i < count; i++)
        written = fwrite(tensors[i].data, mj_tensor_bytes(&tensors[i]), 1, file);
    written = file && !fclose(file) && written;
    mj_buffer_free(&header);
    return written ? MOEJIT_OK : mj_io_error("write", path);
}
