/* The public calls. */
#include "checkpoint/checkpoint.h"

#include "checkpoint/implied.h"
#include "formats/types.h"
#include "util/numbers.h"

#include <moejit/memory.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { TENSORS_PER_SOURCE = 5 };

static moejit_status open_checkpoint(const char *path, bool is_config_only,
                                     moejit_checkpoint **checkpoint)
{
    struct stat info;
    MJ_REQUIRE(checkpoint);
    *checkpoint = NULL;
    MJ_REQUIRE(path);
    if (stat(path, &info))
        return mj_fail(MOEJIT_ERR_IO, "cannot open %s: %s", path, strerror(errno));
    moejit_checkpoint *made = calloc(1, sizeof *made);
    if (!made)
        return mj_no_memory();
    made->is_config_only = is_config_only;
    const moejit_status status = S_ISDIR(info.st_mode) || is_config_only
                                     ? mj_folder_open(made, path)
                                     : mj_gguf_open(made, path);
    made->info.architecture = made->architecture;
    if (status == MOEJIT_OK)
        *checkpoint = made;
    else
        moejit_checkpoint_close(made);
    return status;
}

moejit_status moejit_checkpoint_open(const char *path, moejit_checkpoint **checkpoint)
{
    return open_checkpoint(path, false, checkpoint);
}

moejit_status moejit_checkpoint_open_config(const char *folder, uint32_t scale_type,
                                            moejit_checkpoint **checkpoint)
{
    MJ_REQUIRE(checkpoint);
    *checkpoint = NULL;
    if (scale_type && !mj_is_wide_float(scale_type))
        return mj_fail(MOEJIT_ERR_INVALID, "scale_type is %s; it must be bf16, f16, f32 or 0",
                       moejit_type_name(scale_type));
    MJ_TRY(open_checkpoint(folder, true, checkpoint));
    (*checkpoint)->implied.scale_type = scale_type;
    return MOEJIT_OK;
}

void moejit_checkpoint_close(moejit_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    mj_tensors_free(&checkpoint->tensors);
    json_decref(checkpoint->config);
    mj_quantization_free(&checkpoint->quantization);
    free(checkpoint);
}

moejit_status moejit_checkpoint_query(const moejit_checkpoint *checkpoint,
                                      moejit_checkpoint_info *info)
{
    MJ_REQUIRE(checkpoint);
    return mj_write_struct(info, &checkpoint->info, sizeof checkpoint->info,
                           "moejit_checkpoint_info");
}

int32_t moejit_checkpoint_has_experts(const moejit_checkpoint *checkpoint, uint32_t layer)
{
    if (!checkpoint || layer >= checkpoint->info.layers)
        return 0;
    return checkpoint->is_config_only ? checkpoint->implied.has_experts[layer]
                                      : mj_has_experts(checkpoint, layer);
}

moejit_status mj_check_place(const moejit_checkpoint *checkpoint, uint32_t layer,
                             uint32_t projection)
{
    MJ_REQUIRE(checkpoint);
    if (layer >= checkpoint->info.layers)
        return mj_fail(MOEJIT_ERR_INVALID, "there is no layer %u: the checkpoint has %u", layer,
                       checkpoint->info.layers);
    if (!moejit_checkpoint_has_experts(checkpoint, layer))
        return mj_fail(MOEJIT_ERR_INVALID, "layer %u has no experts", layer);
    if (projection > MOEJIT_SHARED + MOEJIT_UP)
        return mj_fail(MOEJIT_ERR_INVALID, "projection %u is not a moejit_projection", projection);
    return MOEJIT_OK;
}

static moejit_status check_tensors(const moejit_checkpoint *checkpoint, uint32_t layer,
                                   uint32_t projection)
{
    MJ_TRY(mj_check_place(checkpoint, layer, projection));
    return checkpoint->is_config_only
               ? mj_fail(MOEJIT_ERR_INVALID, "only config.json was opened, so there are no tensors")
               : MOEJIT_OK;
}

/* A projection of a layer, and the part of each expert's width that is wanted: by default, all. */
typedef struct selection {
    const moejit_checkpoint *checkpoint;
    uint32_t layer, projection, experts;
    moejit_range width;
} selection;

static void slice(const selection *s, mj_expert *expert)
{
    moejit_source *parts = expert->parts;
    const uint32_t projection = s->projection % MOEJIT_SHARED;
    if (projection == MOEJIT_DOWN) {
        parts[0].columns = s->width;
    } else if (projection != MOEJIT_GATE_UP || expert->count == 2) {
        parts[0].rows = parts[1].rows = s->width;
    } else if (s->checkpoint->info.interleaved) {
        parts[0].rows = (moejit_range){2 * s->width.first, 2 * s->width.count};
    } else if (s->width.count) { /* the same rows of both halves */
        parts[0].rows = s->width;
        parts[expert->count++] = parts[0];
        parts[1].rows.first += parts[0].n / 2;
    }
}

/* Finds an expert. With `matrix->n` 0 it describes the matrix; else the expert must match it. */
static moejit_status find_matching(const selection *s, uint32_t index, mj_expert *expert,
                                   moejit_matrix *matrix)
{
    moejit_matrix own;
    MJ_TRY(mj_find_expert(s->checkpoint, s->layer, s->projection, index, expert));
    slice(s, expert);
    const moejit_status status = moejit_describe(expert->parts, expert->count, &own);
    if (status != MOEJIT_OK)
        return mj_fail(status == MOEJIT_ERR_INVALID ? MOEJIT_ERR_CORRUPT : status,
                       "layer %u, expert %u: %s", s->layer, index, moejit_last_error());
    if (matrix->n && memcmp(&own, matrix, sizeof own) != 0) {
        char names[2][MOEJIT_FORMAT_NAME_SIZE];
        moejit_format_name(&own.format, names[0]);
        moejit_format_name(&matrix->format, names[1]);
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s is %s, but expert 0 is %s; a layer's experts must share one format",
                       expert->parts[0].codes.name, names[0], names[1]);
    }
    *matrix = own;
    return MOEJIT_OK;
}

static moejit_status select_part(const moejit_checkpoint *checkpoint,
                                 const moejit_part_of_layer *part, uint32_t projection,
                                 selection *s)
{
    MJ_TRY(check_tensors(checkpoint, part->layer, projection));
    const uint32_t first = projection - projection % MOEJIT_SHARED;
    *s = (selection){checkpoint, part->layer, projection, first ? 1 : checkpoint->info.experts};
    if (!part->rank && part->ranks <= 1)
        return MOEJIT_OK;
    moejit_matrix down = {0};
    mj_expert expert;
    MJ_TRY(find_matching(&(selection){checkpoint, part->layer, first + MOEJIT_DOWN}, 0, &expert,
                         &down));
    return moejit_shard(&down, part->rank, part->ranks, &s->width);
}

moejit_status mj_describe_projection(const moejit_checkpoint *checkpoint,
                                     const moejit_part_of_layer *part, uint32_t projection,
                                     moejit_matrix *matrix)
{
    selection s;
    mj_expert expert;
    MJ_TRY(mj_check_place(checkpoint, part->layer, projection));
    MJ_REQUIRE(matrix);
    if (checkpoint->is_config_only)
        return mj_imply_projection(checkpoint, part, projection, matrix);
    MJ_TRY(select_part(checkpoint, part, projection, &s));
    *matrix = (moejit_matrix){0};
    for (uint32_t i = 0; i < s.experts; i++)
        MJ_TRY(find_matching(&s, i, &expert, matrix));
    return MOEJIT_OK;
}

moejit_status moejit_checkpoint_matrix(const moejit_checkpoint *checkpoint, uint32_t layer,
                                       uint32_t projection, moejit_matrix *matrix)
{
    return mj_describe_projection(checkpoint, &(moejit_part_of_layer){layer}, projection, matrix);
}

moejit_status moejit_checkpoint_router(const moejit_checkpoint *checkpoint, uint32_t layer,
                                       moejit_router_tensors *tensors)
{
    moejit_router_tensors all = {0};
    MJ_TRY(check_tensors(checkpoint, layer, 0));
    MJ_TRY(mj_find_router(checkpoint, layer, &all));
    moejit_tensor *each[] = {&all.weight, &all.bias, &all.correction, &all.shared_gate};
    for (size_t i = 0; i < MJ_COUNT(each); i++)
        MJ_TRY(mj_tensor_keep(&checkpoint->tensors, each[i]));
    return mj_write_struct(tensors, &all, sizeof all, "moejit_router_tensors");
}

moejit_status moejit_checkpoint_bias(const moejit_checkpoint *checkpoint, uint32_t layer,
                                     uint32_t projection, moejit_tensor *bias)
{
    MJ_TRY(check_tensors(checkpoint, layer, projection));
    MJ_REQUIRE(bias);
    moejit_tensor found;
    MJ_TRY(mj_find_bias(checkpoint, layer, projection, &found));
    MJ_TRY(mj_tensor_keep(&checkpoint->tensors, &found));
    *bias = found;
    return MOEJIT_OK;
}

moejit_status moejit_checkpoint_module(const moejit_checkpoint *checkpoint, const char *name,
                                       moejit_source *source)
{
    moejit_source given;
    MJ_REQUIRE(checkpoint);
    MJ_REQUIRE(name);
    MJ_TRY(mj_read_struct(&given, sizeof given, source, "moejit_source"));
    if (checkpoint->is_gguf || checkpoint->is_config_only)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "only a folder's tensors have modules, not %s",
                       checkpoint->is_gguf ? "GGUF" : "config.json alone");
    if (strlen(name) >= MJ_NAME_SIZE)
        return mj_fail(MOEJIT_ERR_INVALID, "a module's name must be under %d bytes", MJ_NAME_SIZE);
    moejit_source found = {sizeof found, .n = given.n, .k = given.k};
    MJ_TRY(mj_module_source(&checkpoint->tensors, &checkpoint->quantization, name, &found));
    MJ_TRY(mj_source_keep(&checkpoint->tensors, &found));
    return mj_write_struct(source, &found, sizeof found, "moejit_source");
}

static moejit_tensor *tensor_of(mj_expert *expert, size_t index)
{
    moejit_source *s = &expert->parts[index / TENSORS_PER_SOURCE];
    moejit_tensor *tensors[TENSORS_PER_SOURCE] = {&s->codes, &s->scales, &s->zeros, &s->group_index,
                                                  &s->global_scale};
    return tensors[index % TENSORS_PER_SOURCE];
}

/* Host and device memory for one expert's tensors. */
typedef struct staging {
    moejit_context *context;
    void *memory;
    uint64_t bytes;
    mj_arena host;
} staging;

/* Copies wait for the default stream, so the expert before has been packed by then. */
static moejit_status upload(staging *s, mj_expert *expert)
{
    const size_t count = (size_t)expert->count * TENSORS_PER_SOURCE;
    uint64_t needed = 0, used = 0;
    for (size_t i = 0; i < count; i++)
        needed += mj_round_up(mj_tensor_bytes(tensor_of(expert, i)), 16);
    if (needed > s->bytes) {
        moejit_free(s->context, s->memory);
        MJ_TRY(moejit_malloc(s->context, needed, &s->memory));
        s->bytes = needed;
    }
    for (size_t i = 0; i < count; i++) {
        moejit_tensor *tensor = tensor_of(expert, i);
        if (!tensor->data)
            continue;
        MJ_TRY(moejit_copy(s->context, (char *)s->memory + used, tensor->data,
                           mj_tensor_bytes(tensor)));
        tensor->data = (char *)s->memory + used;
        used += mj_round_up(mj_tensor_bytes(tensor), 16);
    }
    return MOEJIT_OK;
}

static moejit_status load_experts(const selection *selected, const moejit_load_args *a, staging *s)
{
    moejit_matrix matrix = {0};
    mj_expert stored;
    MJ_TRY(find_matching(selected, 0, &stored, &matrix));
    const uint64_t bytes = moejit_matrix_bytes(a->matrix ? a->matrix : &matrix);
    if (!bytes)
        return MOEJIT_ERR_INVALID;
    if (a->packed_bytes / bytes < a->expert_count)
        return mj_fail(MOEJIT_ERR_INVALID, "packed_bytes is %zu, but %u experts take %zu each",
                       (size_t)a->packed_bytes, a->expert_count, (size_t)bytes);

    for (uint32_t i = 0; i < a->expert_count; i++) {
        MJ_TRY(find_matching(selected, a->first_expert + i, &stored, &matrix));
        mj_expert at_hand = stored;
        for (uint32_t part = 0; part < at_hand.count; part++)
            MJ_TRY(mj_source_read(&selected->checkpoint->tensors, &at_hand.parts[part], &s->host));
        if (a->context)
            MJ_TRY(upload(s, &at_hand));
        const moejit_pack_args pack = {.struct_size = sizeof pack,
                                       .part_count = at_hand.count,
                                       .parts = at_hand.parts,
                                       .packed = (char *)a->packed + i * bytes,
                                       .packed_bytes = bytes,
                                       .context = a->context,
                                       .matrix = a->matrix};
        const moejit_status status = moejit_pack(&pack);
        if (status != MOEJIT_OK)
            return mj_fail(status, "cannot pack %s: %s", stored.parts[0].codes.name,
                           moejit_last_error());
        mj_arena_free(&s->host);
    }
    return a->context ? moejit_copy(a->context, NULL, NULL, 0) : MOEJIT_OK; /* waits for the last */
}

moejit_status moejit_checkpoint_load(const moejit_checkpoint *checkpoint,
                                     const moejit_load_args *args)
{
    moejit_load_args a;
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_load_args"));
    selection selected;
    MJ_TRY(select_part(checkpoint, &a.part, a.projection, &selected));
    MJ_REQUIRE(a.packed);
    const uint32_t experts = selected.experts;
    if (a.first_expert >= experts || a.expert_count > experts - a.first_expert)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "first_expert is %u and expert_count is %u, but a layer has %u",
                       a.first_expert, a.expert_count, experts);
    a.expert_count = (uint32_t)mj_or(a.expert_count, experts - a.first_expert);

    staging s = {.context = a.context};
    const moejit_status status = load_experts(&selected, &a, &s);
    mj_arena_free(&s.host);
    moejit_free(s.context, s.memory);
    return status;
}
