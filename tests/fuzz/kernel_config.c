/* A byte that picks the target, and then "FORMAT CONFIG", as a host names them for a GEMM. What
 * moejit accepts and spells out, it must accept again, and spell alike. */
#include "support/fuzz.h"

#include <moejit/moejit.h>

#include <stdlib.h>
#include <string.h>

static bool read_format(const char *name, moejit_format *format)
{
    char spelled[MOEJIT_FORMAT_NAME_SIZE];
    moejit_format again;
    if (!fuzz_accepts(moejit_format_parse(name, format)))
        return false;
    FUZZ_CHECK(!moejit_format_name(format, spelled) && !moejit_format_parse(spelled, &again));
    FUZZ_CHECK(!memcmp(format, &again, sizeof again));
    return true;
}

/* Plans one bucket, and gives its config with all the knobs. */
static moejit_status spell(moejit_context *context, moejit_format format, const char *config,
                           moejit_bucket_info *bucket)
{
    const uint32_t tokens = 256;
    const moejit_gemm_desc desc = {.struct_size = sizeof desc,
                                   .experts = 8,
                                   .weights = {format, MOEJIT_LAYOUT_PACKED_V1, 512, 1024},
                                   .bucket_count = 1,
                                   .buckets = &tokens,
                                   .config = config};
    moejit_plan *plan;
    *bucket = (moejit_bucket_info){.struct_size = sizeof *bucket};
    MJ_TRY(moejit_gemm_plan(context, &desc, &plan));
    FUZZ_CHECK(moejit_plan_query(plan, tokens, bucket) == MOEJIT_OK);
    moejit_plan_destroy(plan);
    return MOEJIT_OK;
}

/* Contexts are slow to make, so they are kept. */
static moejit_context *context_for(uint8_t choice)
{
    static const char *const archs[] = {"sm_70", "sm_75", "sm_80", "sm_89", "sm_90", "sm_120"};
    static moejit_context *contexts[MJ_COUNT(archs)];
    const size_t i = choice % MJ_COUNT(archs);
    const moejit_context_options options = {sizeof options, MOEJIT_NO_DEVICE, archs[i],
                                            .cache_dir = ""};
    FUZZ_CHECK(contexts[i] || moejit_context_create(&options, &contexts[i]) == MOEJIT_OK);
    return contexts[i];
}

static void plan_with(moejit_context *context, moejit_format format, const char *config)
{
    moejit_bucket_info first, second;
    const moejit_status status = spell(context, format, config, &first);
    if (!(status == MOEJIT_ERR_UNSUPPORTED ? fuzz_ok : fuzz_accepts)(status))
        return;
    FUZZ_CHECK(spell(context, format, first.config, &second) == MOEJIT_OK);
    FUZZ_CHECK(!strcmp(first.config, second.config));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    char *text = fuzz_string(data + 1, size - 1), *config = text;
    const char *name = strsep(&config, " ");
    moejit_format format;
    if (read_format(name, &format))
        plan_with(context_for(data[0]), format, config);
    free(text);
    return 0;
}
