/* Which files of a folder, and which of their tensors, make up the model. */
#include "checkpoint/files/safetensors.h"

#include "util/files.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool has_file(const char *folder, const char *name, char path[PATH_MAX])
{
    return mj_path(path, "%s/%s", folder, name) && !access(path, F_OK);
}

static moejit_status read_shard(mj_tensors *tensors, const char *folder, const char *name,
                                const mj_buffer *listed)
{
    char path[PATH_MAX];
    if (!mj_path(path, "%s/%s", folder, name))
        return mj_fail(MOEJIT_ERR_IO, "the path of %s is too long", name);
    return mj_safetensors_read_shard(tensors, path, listed);
}

/* A file that the index names. The strings belong to the index. */
typedef struct shard {
    const char *name;
    mj_buffer tensors; /* of pointers to their names */
} shard;

/* `numbers` maps a shard's name to its place in `shards`. */
static moejit_status group_by_shard(const char *folder, json_t *map, json_t *numbers,
                                    mj_buffer *shards)
{
    const char *tensor;
    json_t *file;
    if (!json_object_size(map))
        return mj_fail(MOEJIT_ERR_CORRUPT, "the index in %s has no weight_map", folder);
    json_object_foreach (map, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || name[0] == '/' || strstr(name, "../"))
            return mj_fail(MOEJIT_ERR_CORRUPT, "the index in %s puts %s in no file of that folder",
                           folder, tensor);
        const json_t *known = json_object_get(numbers, name);
        const size_t number =
            known ? (size_t)json_integer_value(known) : shards->size / sizeof(shard);
        if (number == MJ_MAX_FILES)
            return mj_fail(MOEJIT_ERR_CORRUPT,
                           "the index in %s names more files than the limit of %d", folder,
                           MJ_MAX_FILES);
        if (!known) {
            mj_buffer_append(shards, &(shard){name}, sizeof(shard));
            if (shards->failed ||
                json_object_set_new(numbers, name, json_integer((json_int_t)number)))
                return mj_no_memory();
        }
        shard *own = (shard *)shards->data + number;
        mj_buffer_append(&own->tensors, &tensor, sizeof tensor);
    }
    return MOEJIT_OK;
}

/* A shard that was reused or overlaid still holds tensors that the index no longer takes from it.
 */
static moejit_status read_indexed(mj_tensors *tensors, const char *folder, const json_t *index)
{
    mj_buffer shards = {0};
    json_t *numbers = json_object();
    moejit_status status =
        numbers ? group_by_shard(folder, json_object_get(index, "weight_map"), numbers, &shards)
                : mj_no_memory();
    for (size_t i = 0; i < shards.size / sizeof(shard); i++) {
        shard *s = (shard *)shards.data + i;
        if (status == MOEJIT_OK)
            status = s->tensors.failed ? mj_no_memory()
                                       : read_shard(tensors, folder, s->name, &s->tensors);
        mj_buffer_free(&s->tensors);
    }
    mj_buffer_free(&shards);
    json_decref(numbers);
    return status;
}

static int is_shard(const struct dirent *file)
{
    const char *dot = strrchr(file->d_name, '.');
    return file->d_name[0] != '.' && dot &&
           !strcmp(dot, ".safetensors"); /* macOS leaves ._ twins */
}

static moejit_status explain_no_shards(const char *folder)
{
    char path[PATH_MAX];
    const bool is_pickled = has_file(folder, "pytorch_model.bin", path) ||
                            has_file(folder, "pytorch_model.bin.index.json", path);
    return mj_fail(MOEJIT_ERR_IO, "%s has no .safetensors files%s", folder,
                   is_pickled ? "; convert its pytorch_model .bin files to safetensors" : "");
}

static moejit_status read_all(mj_tensors *tensors, const char *folder)
{
    struct dirent **files = NULL;
    const int count = scandir(folder, &files, is_shard, alphasort);
    if (count < 0)
        return mj_io_error("list", folder);
    moejit_status status = count ? MOEJIT_OK : explain_no_shards(folder);
    for (int i = 0; i < count; i++) {
        if (status == MOEJIT_OK)
            status = read_shard(tensors, folder, files[i]->d_name, NULL);
        free(files[i]);
    }
    free(files);
    return status;
}

/* Transformers would apply the adapter, so the weights alone are a different model. */
static moejit_status refuse_adapter(const char *folder)
{
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "adapter_model.bin"};
    char path[PATH_MAX];
    for (size_t i = 0; i < MJ_COUNT(names); i++)
        if (has_file(folder, names[i], path))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                           "%s belongs to an adapter, which moejit does not apply: merge it into "
                           "the weights (PEFT's merge_and_unload()), or move its files away to run "
                           "the base model",
                           path);
    return MOEJIT_OK;
}

moejit_status mj_safetensors_read_folder(mj_tensors *tensors, const char *folder)
{
    char path[PATH_MAX];
    MJ_TRY(refuse_adapter(folder));
    /* As in Transformers, the single file wins: tools often leave the source's index behind. */
    if (has_file(folder, "model.safetensors", path))
        return mj_safetensors_read(tensors, path, NULL);
    if (!has_file(folder, "model.safetensors.index.json", path))
        return read_all(tensors, folder);

    json_t *index = NULL;
    moejit_status status = mj_json_read(path, &index);
    if (status == MOEJIT_OK)
        status = read_indexed(tensors, folder, index);
    json_decref(index);
    return status;
}
