/* GGUF files, versions 2 and 3, whole or split. */
#include "checkpoint/checkpoint.h"

#include "formats/ggml_types.h"
#include "portable.h"
#include "util/files.h"
#include "util/numbers.h"

#include <moejit/sort.h>

#include <stdio.h>
#include <string.h>

enum {
    FLOAT = 6,
    STRING = 8,
    ARRAY = 9,
    MAX_NESTING = 4,
    GGML_F32 = 0,
    SPLIT_SUFFIX = sizeof "-00001-of-00002.gguf" - 1
};

/* Reading past the file's end, or the limit of a header, sticks and yields zeros. */
typedef struct reader {
    mj_mapping file;
    size_t at;
    bool overran;
} reader;

typedef struct text {
    const char *data;
    size_t size;
} text;

typedef struct metadata {
    uint64_t alignment, splits, layers, experts, top_k, hidden;
    text architecture;
    mj_block_settings block;
} metadata;

static const char *take(reader *r, uint64_t bytes)
{
    r->overran = r->overran || bytes > mj_min(r->file.size, MJ_MAX_HEADER_BYTES) - r->at;
    if (r->overran)
        return NULL;
    r->at += bytes;
    return r->file.data + r->at - bytes;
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
    const char *data = take(r, size);
    return data ? (text){data, size} : (text){"", 0};
}

static size_t scalar_bytes(uint64_t type)
{
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return type < MJ_COUNT(sizes) ? sizes[type] : 0;
}

static moejit_status skip_values(reader *r, uint64_t type, uint64_t count, int depth)
{
    if (scalar_bytes(type)) {
        take(r, mj_min(count, r->file.size) * scalar_bytes(type));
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

/* With a leading dot, `name` is a setting of the architecture, as in "llama.block_count". */
static bool key_is(text key, const char *name)
{
    const char *start = name[0] == '.' ? memchr(key.data, '.', key.size) : key.data;
    return start && (size_t)(key.data + key.size - start) == strlen(name) &&
           !memcmp(start, name, strlen(name));
}

static moejit_status read_setting(reader *r, metadata *m)
{
    const struct {
        const char *name;
        uint64_t *value;
    } numbers[] = {{"general.alignment", &m->alignment},
                   {"split.count", &m->splits},
                   {".block_count", &m->layers},
                   {".expert_count", &m->experts},
                   {".expert_used_count", &m->top_k},
                   {".embedding_length", &m->hidden},
                   {".expert_gating_func", &m->block.scoring},
                   {".expert_group_count", &m->block.groups},
                   {".expert_group_used_count", &m->block.top_groups}};
    const text key = read_text(r);
    const uint64_t type = read_number(r, 4);
    if (type == STRING && key_is(key, "general.architecture")) {
        m->architecture = read_text(r);
        return MOEJIT_OK;
    }
    if (type == FLOAT && key_is(key, ".expert_weights_scale")) {
        m->block.factor = mj_bits_float((uint32_t)read_number(r, 4));
        return MOEJIT_OK;
    }
    if (scalar_bytes(type) && key_is(key, ".expert_weights_norm")) {
        m->block.has_normalize = true;
        m->block.normalize = read_number(r, scalar_bytes(type));
        return MOEJIT_OK;
    }
    for (size_t i = 0; i < MJ_COUNT(numbers); i++) {
        if (scalar_bytes(type) && key_is(key, numbers[i].name)) {
            *numbers[i].value = read_number(r, scalar_bytes(type));
            return MOEJIT_OK;
        }
    }
    return skip_values(r, type, 1, 0);
}

/* GGUF lists dimensions fastest first. Rows other than f32 are given as their bytes. */
static moejit_status read_tensor(reader *r, text *name, mj_stored *stored, uint64_t *offset)
{
    moejit_tensor *tensor = &stored->tensor;
    *name = read_text(r);
    *stored = (mj_stored){.tensor.rank = (uint32_t)read_number(r, 4)};
    const int shown = (int)mj_min(name->size, 128);
    if (!r->overran && (!tensor->rank || tensor->rank > MJ_COUNT(tensor->shape)))
        return mj_fail(MOEJIT_ERR_CORRUPT, "tensor %.*s has %u dimensions", shown, name->data,
                       tensor->rank);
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
                           name->data, type.name);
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
        if (data_at > r->file.size || offset > r->file.size - data_at ||
            stored.bytes > r->file.size - data_at - offset)
            return mj_fail(MOEJIT_ERR_CORRUPT, "it is truncated: tensor %.*s lies past its end",
                           (int)mj_min(name.size, 128), name.data);
        stored.tensor.data = r->file.data + data_at + offset;
        MJ_TRY(mj_tensors_add(tensors, name.data, name.size, stored));
    }
    if (r->overran && r->file.size > MJ_MAX_HEADER_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "its header is over the limit of %d bytes",
                       MJ_MAX_HEADER_BYTES);
    return r->overran ? mj_fail(MOEJIT_ERR_CORRUPT, "it is truncated within its header")
                      : MOEJIT_OK;
}

static moejit_status read_contents(reader *r, mj_tensors *tensors, metadata *m)
{
    if (read_number(r, 4) != 0x46554747)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "it is no GGUF file; for safetensors, name the folder that has config.json");
    const uint64_t version = read_number(r, 4), count = read_number(r, 8),
                   settings = read_number(r, 8);
    if (version != 2 && version != 3)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "it is GGUF version %zu; only little-endian 2 and 3 are supported",
                       (size_t)version);
    m->alignment = 32;
    for (uint64_t i = 0; i < settings && !r->overran; i++)
        MJ_TRY(read_setting(r, m));
    if (!r->overran && m->alignment != mj_alignment_of(m->alignment, 1 << 30))
        return mj_fail(MOEJIT_ERR_CORRUPT, "general.alignment is %zu, not a power of two",
                       (size_t)m->alignment);

    reader again = *r;
    MJ_TRY(read_tensors(r, count, NULL, 0));
    return read_tensors(&again, count, tensors, mj_round_up(r->at, mj_or(m->alignment, 1)));
}

static moejit_status read_file(moejit_checkpoint *c, const char *path, metadata *m)
{
    reader r = {0};
    MJ_TRY(mj_tensors_map(&c->tensors, path, &r.file));
    const moejit_status status = read_contents(&r, &c->tensors, m);
    return status == MOEJIT_OK ? status : mj_fail(status, "%s: %s", path, moejit_last_error());
}

static moejit_status read_other_splits(moejit_checkpoint *c, const char *path, metadata *m)
{
    const size_t splits = m->splits, stem = strlen(path) - mj_min(strlen(path), SPLIT_SUFFIX);
    char suffix[48], other[PATH_MAX];
    snprintf(suffix, sizeof suffix, "-of-%05zu.gguf", splits);
    if (strlen(path) < SPLIT_SUFFIX || strcmp(path + stem + 6, suffix) != 0)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "%s is one of %zu files, so its name must end as in -00001%s", path, splits,
                       suffix);
    for (size_t i = 1; i <= splits; i++)
        if (mj_path(other, "%.*s-%05zu%s", (int)stem, path, i, suffix) && strcmp(other, path) != 0)
            MJ_TRY(read_file(c, other, m));
    return MOEJIT_OK;
}

moejit_status mj_gguf_open(moejit_checkpoint *c, const char *path)
{
    metadata m = {.architecture = {"", 0}};
    c->is_gguf = true;
    MJ_TRY(read_file(c, path, &m));
    if (m.splits > 1)
        MJ_TRY(read_other_splits(c, path, &m));
    MJ_TRY(mj_tensors_sort(&c->tensors));
    snprintf(c->architecture, sizeof c->architecture, "%.*s", (int)mj_min(m.architecture.size, 63),
             m.architecture.data);

    uint64_t intermediate = 0;
    for (uint32_t layer = 0; layer < mj_min(m.layers, MJ_MAX_LAYERS) && !intermediate; layer++) {
        const mj_stored *down = mj_tensors_find(&c->tensors, "blk.%u.ffn_down_exps.weight", layer);
        const mj_stored *shared =
            mj_tensors_find(&c->tensors, "blk.%u.ffn_down_shexp.weight", layer);
        intermediate = down ? down->ggml_columns : 0;
        m.block.shared_width = shared ? shared->ggml_columns : 0;
    }
    if (!m.experts || !intermediate)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s has no expert_count, or no ffn_down_exps tensor; is this a "
                       "Mixture-of-Experts model?",
                       path);
    if (m.experts > MOEJIT_MAX_EXPERTS || !m.top_k || m.top_k > m.experts ||
        m.layers > MJ_MAX_LAYERS || !m.hidden || mj_max(m.hidden, intermediate) > 1 << 23)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s: %zu layers of %zu experts, top %zu, hidden size %zu and width %zu are "
                       "out of range",
                       path, (size_t)m.layers, (size_t)m.experts, (size_t)m.top_k, (size_t)m.hidden,
                       (size_t)intermediate);
    c->block = m.block;
    c->info = (moejit_checkpoint_info){.layers = (uint32_t)m.layers,
                                       .experts = (uint32_t)m.experts,
                                       .top_k = (uint32_t)m.top_k,
                                       .hidden = (uint32_t)m.hidden,
                                       .intermediate = (uint32_t)intermediate,
                                       .activation_type = MOEJIT_TYPE_BF16};
    return MOEJIT_OK;
}
