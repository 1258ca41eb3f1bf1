/* Opening and closing a checkpoint, and the calls that are about all of it. */
#include "checkpoint/block/derived.h"

#include "formats/types.h"
#include "util/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Whether a path that does not exist has the form "owner/model" of a name on the Hugging Face Hub,
 * and not that of a file in a folder that does. */
static bool looks_like_hub_name(const char *path)
{
    const char *slash = strchr(path, '/');
    return !strncmp(path, "hf://", 5) || !strncmp(path, "https://", 8) ||
           (slash && slash > path && slash[1] && !strchr(slash + 1, '/') && !strchr(".~", path[0]));
}

static moejit_status report_missing(const char *path)
{
    if (errno != ENOENT || !looks_like_hub_name(path))
        return mj_io_error("open", path);
    return mj_fail(MOEJIT_ERR_IO,
                   "cannot open %s: %s. moejit needs a local folder or GGUF file; for a model on "
                   "the Hugging Face Hub, first run: hf download %s --local-dir FOLDER",
                   path, strerror(ENOENT), strchr(path, ':') ? "OWNER/MODEL" : path);
}

static moejit_status read_checkpoint(moejit_checkpoint *c, const char *path)
{
    struct stat info;
    if (stat(path, &info))
        return report_missing(path);
    MJ_TRY(S_ISDIR(info.st_mode) || c->is_config_only ? mj_folder_open(c, path)
                                                      : mj_gguf_open(c, path));
    c->model.info.architecture = c->model.name;
    const moejit_status status = mj_locate_layers(c);
    if (status != MOEJIT_OK)
        return mj_fail(status, "%s: %s", path, moejit_last_error());
    return mj_derived_create(c);
}

static moejit_status open_checkpoint(const char *path, bool is_config_only,
                                     moejit_checkpoint **checkpoint)
{
    MJ_REQUIRE(checkpoint);
    *checkpoint = NULL;
    MJ_REQUIRE(path);
    moejit_checkpoint *made = calloc(1, sizeof *made);
    if (!made)
        return mj_no_memory();
    made->is_config_only = is_config_only;
    const moejit_status status = read_checkpoint(made, path);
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
    (*checkpoint)->implied_scale_type = scale_type;
    return MOEJIT_OK;
}

void moejit_checkpoint_close(moejit_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    mj_derived_free(checkpoint);
    mj_tensors_free(&checkpoint->tensors);
    mj_quantization_free(&checkpoint->quantization);
    json_decref(checkpoint->model.settings);
    json_decref(checkpoint->config);
    json_decref(checkpoint->singled_out);
    free(checkpoint);
}

moejit_status moejit_checkpoint_query(const moejit_checkpoint *checkpoint,
                                      moejit_checkpoint_info *info)
{
    MJ_REQUIRE(checkpoint);
    return mj_write_struct(info, &checkpoint->model.info, sizeof checkpoint->model.info,
                           "moejit_checkpoint_info");
}

int32_t moejit_checkpoint_has_experts(const moejit_checkpoint *checkpoint, uint32_t layer)
{
    return checkpoint && mj_has_experts(checkpoint, layer);
}

/* Checks the arguments of a call that finds a source by name, and starts `found` with its sizes. */
static moejit_status start_source(const moejit_checkpoint *checkpoint, const char *name,
                                  const moejit_source *source, moejit_source *found)
{
    moejit_source given;
    MJ_REQUIRE(checkpoint);
    MJ_REQUIRE(name);
    MJ_TRY(mj_read_struct(&given, sizeof given, source, "moejit_source"));
    MJ_TRY(mj_require_tensors(checkpoint));
    if (strlen(name) >= MJ_NAME_SIZE)
        return mj_fail(MOEJIT_ERR_INVALID, "a module's name must be under %d bytes", MJ_NAME_SIZE);
    *found = (moejit_source){sizeof *found, .n = given.n, .k = given.k};
    return MOEJIT_OK;
}

moejit_status moejit_checkpoint_module(const moejit_checkpoint *checkpoint, const char *name,
                                       moejit_source *source)
{
    moejit_source found;
    MJ_TRY(start_source(checkpoint, name, source, &found));
    MJ_TRY(checkpoint->container->module(checkpoint, name, &found));
    MJ_TRY(mj_source_keep(&checkpoint->tensors, &found));
    return mj_write_struct(source, &found, sizeof found, "moejit_source");
}

moejit_status moejit_checkpoint_stack(const moejit_checkpoint *checkpoint, const char *name,
                                      uint32_t count, uint32_t index, moejit_source *source)
{
    moejit_source found;
    MJ_TRY(start_source(checkpoint, name, source, &found));
    const mj_tensors *tensors = &checkpoint->tensors;
    if (checkpoint->container->tensors_decide)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "only a folder's stacks can be read by name");
    if (index >= count)
        return mj_fail(MOEJIT_ERR_INVALID, "there is no matrix %u in a stack of %u", index, count);
    MJ_TRY(mj_find_in_stack(tensors, name, count, index, &found));
    if (!found.origin)
        MJ_TRY(
            mj_stack_source(tensors, &checkpoint->quantization, name, (mj_stack_form){0}, &found));
    MJ_TRY(mj_source_keep(tensors, &found));
    return mj_write_struct(source, &found, sizeof found, "moejit_source");
}
