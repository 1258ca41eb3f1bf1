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
                                const mj_shard *shard)
{
    char path[PATH_MAX];
    if (!mj_path(path, "%s/%s", folder, name))
        return mj_fail(MOEJIT_ERR_IO, "the path of %s is too long", name);
    return mj_safetensors_read_shard(tensors, path, shard);
}

/* Only listed tensors have been added, each of them once, so equal counts mean that none is
 * missing. */
static moejit_status check_all_found(mj_tensors *tensors, const char *folder, json_t *map)
{
    const size_t found = tensors->stored.size / sizeof(mj_stored);
    const char *tensor;
    json_t *file;
    if (found == json_object_size(map))
        return MOEJIT_OK;
    if (found)
        MJ_TRY(mj_tensors_sort(tensors));
    json_object_foreach (map, tensor, file)
        if (!found || !mj_tensors_find(tensors, "%s", tensor))
            return mj_fail(MOEJIT_ERR_CORRUPT,
                           "%s/%s lacks tensor %s, which model.safetensors.index.json puts there",
                           folder, json_string_value(file), tensor);
    return MOEJIT_OK;
}

/* A shard that was reused or overlaid still holds tensors that the index no longer takes from it.
 */
static moejit_status read_indexed(mj_tensors *tensors, const char *folder, json_t *index,
                                  json_t *seen)
{
    json_t *map = json_object_get(index, "weight_map"), *file;
    const char *tensor;
    if (!json_object_size(map))
        return mj_fail(MOEJIT_ERR_CORRUPT, "the index in %s has no weight_map", folder);
    json_object_foreach (map, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || name[0] == '/' || strstr(name, "../"))
            return mj_fail(MOEJIT_ERR_CORRUPT, "the index in %s puts %s in no file of that folder",
                           folder, tensor);
        if (json_object_get(seen, name))
            continue;
        if (json_object_set(seen, name, json_true()))
            return mj_no_memory();
        MJ_TRY(read_shard(tensors, folder, name, &(mj_shard){map, file}));
    }
    return check_all_found(tensors, folder, map);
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
moejit_status mj_refuse_adapter(const char *folder)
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
    MJ_TRY(mj_refuse_adapter(folder));
    /* As in Transformers, the single file wins: tools often leave the source's index behind. */
    if (has_file(folder, "model.safetensors", path))
        return mj_safetensors_read(tensors, path, NULL);
    if (!has_file(folder, "model.safetensors.index.json", path))
        return read_all(tensors, folder);

    json_t *index = NULL, *seen = json_object();
    moejit_status status = seen ? mj_json_read(path, &index) : mj_no_memory();
    if (status == MOEJIT_OK)
        status = read_indexed(tensors, folder, index, seen);
    json_decref(index);
    json_decref(seen);
    return status;
}
