/* The format that a config implies for a module whose tensors are not at hand. */
#include "checkpoint/quantization/scheme.h"

#include "util/numbers.h"

static bool is_fp8(const mj_scheme *s)
{
    return s->origin == MOEJIT_ORIGIN_FP8 || s->origin == MOEJIT_ORIGIN_FP8_DIVIDED;
}

/* Spells the format that the origin's importer would find. */
static void spell_format(const mj_scheme *s, uint32_t k, uint32_t scale_type, char *name,
                         size_t size)
{
    const bool hqq = s->origin == MOEJIT_ORIGIN_HQQ, grouped = s->group && s->group < k;
    if (s->origin == MOEJIT_ORIGIN_MXFP4) {
        mj_append(name, size, "%s", s->scale_type == MOEJIT_TYPE_F32 ? "e2m1-g32-f32" : "mxfp4");
        return;
    }
    if (s->origin == MOEJIT_ORIGIN_NVFP4_MODELOPT ||
        s->origin == MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS) {
        mj_append(name, size, "nvfp4");
        return;
    }
    if (is_fp8(s))
        mj_append(name, size, "e4m3");
    else
        mj_append(name, size, "int%u", s->bits);
    if (grouped)
        mj_append(name, size, "-g%u%s", s->group, s->act_order ? "-actorder" : "");
    mj_append(name, size, "-%s",
              grouped || hqq || scale_type == MOEJIT_TYPE_E8M0 ? moejit_type_name(scale_type)
                                                               : "row");
    if (hqq || (!is_fp8(s) && !s->symmetric))
        mj_append(name, size, "-%s", hqq ? "fzp" : "zp");
}

moejit_status mj_implied_format(const mj_quantization *q, const char *module, uint32_t k,
                                uint32_t model_type, uint32_t scale_type, moejit_format *format)
{
    const mj_query query = {q, q->config, module};
    char name[MOEJIT_FORMAT_NAME_SIZE] = "";
    bool skipped = !q->config;
    mj_scheme scheme;
    if (!skipped)
        MJ_TRY(q->reader->note_skipped(&query, &skipped));
    if (skipped)
        return moejit_format_parse(moejit_type_name(model_type), format);
    MJ_TRY(mj_quantization_scheme(&query, &scheme));
    if (scheme.origin == MOEJIT_ORIGIN_FP8 && scheme.group == 32 &&
        (scheme.block_rows <= 1 || scheme.scale_type == MOEJIT_TYPE_E8M0)) /* MXFP8 */
        scale_type = MOEJIT_TYPE_E8M0;
    spell_format(&scheme, k, (uint32_t)mj_or(scale_type, mj_or(scheme.scale_type, model_type)),
                 name, sizeof name);
    return moejit_format_parse(name, format);
}
