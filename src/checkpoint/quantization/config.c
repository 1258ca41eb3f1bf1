/* Finding a folder's quantization config. */
#include "checkpoint/quantization/quantization.h"

#include "checkpoint/quantization/scheme.h"
#include "util/files.h"

#include <unistd.h>

/* Some quantization tools leave config.json as it was, and write a file of their own. */
static moejit_status find_side_file(const char *folder, char *path, mj_quantization *q)
{
    static const struct {
        const char *file, *method;
    } files[] = {{"quantize_config.json", "gptq"},
                 {"quant_config.json", "awq"},
                 {"hf_quant_config.json", "modelopt"},
                 {"quantization_config.json", NULL}};
    for (size_t i = 0; i < MJ_COUNT(files) && !q->side_file; i++) {
        if (mj_path(path, "%s/%s", folder, files[i].file) && !access(path, F_OK)) {
            MJ_TRY(mj_json_read(path, &q->side_file));
            q->config = q->side_file;
            q->method = files[i].method;
        }
    }
    return MOEJIT_OK;
}

static moejit_status check_config(mj_quantization *q)
{
    /* Early releases of ModelOpt left their own name out. */
    if (!q->method && mj_json_get(q->config, "quant_algo"))
        q->method = "modelopt";
    MJ_TRY(mj_json_string(q->config, "quant_method", &q->method));
    MJ_TRY(mj_find_method(q->method, &q->reader));
    q->patterns = mj_patterns_create();
    return q->patterns ? q->reader->check(q) : mj_no_memory();
}

moejit_status mj_quantization_read(const char *folder, const json_t *config, mj_quantization *q)
{
    const json_t *text_config = mj_json_get(config, "text_config");
    const json_t *places[] = {mj_json_get(config, "quantization_config"),
                              mj_json_get(config, "compression_config"),
                              mj_json_get(text_config, "quantization_config")};
    char path[PATH_MAX];
    *q =
        (mj_quantization){.model = mj_json_get(text_config, "expert_dtype") ? text_config : config};
    mj_path(path, "%s/config.json", folder);
    for (size_t i = 0; i < MJ_COUNT(places) && !q->config; i++)
        q->config = mj_json_is_blank(places[i]) ? NULL : places[i];
    if (!q->config)
        MJ_TRY(find_side_file(folder, path, q));
    if (!q->config)
        return MOEJIT_OK;
    const moejit_status status = check_config(q);
    return status == MOEJIT_OK ? status : mj_fail(status, "%s: %s", path, moejit_last_error());
}

void mj_quantization_free(mj_quantization *quantization)
{
    json_decref(quantization->side_file);
    json_decref(quantization->pattern_overrides);
    mj_patterns_free(quantization->patterns);
    *quantization = (mj_quantization){0};
}
