/* For tests: prints the format that a folder's config alone implies for each module, a line each.
 * The model is bf16, and each module has 1024 inputs.
 *
 *     imply_format FOLDER MODULE... */
#include "checkpoint/quantization/quantization.h"
#include "formats/format.h"
#include "util/files.h"

#include <stdio.h>

static moejit_status print_formats(char **words, json_t **config, mj_quantization *quantization)
{
    char path[PATH_MAX];
    mj_path(path, "%s/config.json", words[0]);
    MJ_TRY(mj_json_read(path, config));
    MJ_TRY(mj_quantization_read(words[0], *config, quantization));
    for (char **module = words + 1; *module; module++) {
        moejit_format format;
        MJ_TRY(mj_implied_format(quantization, *module, 1024, MOEJIT_TYPE_BF16, 0, &format));
        puts(mj_format_name(&format).text);
    }
    return MOEJIT_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    json_t *config = NULL;
    mj_quantization quantization = {0};
    const moejit_status status = print_formats(argv + 1, &config, &quantization);
    if (status != MOEJIT_OK)
        fprintf(stderr, "%s\n", moejit_last_error());
    mj_quantization_free(&quantization);
    json_decref(config);
    return status != MOEJIT_OK;
}
