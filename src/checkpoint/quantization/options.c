/* Reading the options of any quantization method. */
#include "checkpoint/quantization/scheme.h"

#include "util/buffer.h"

moejit_status mj_refuse_unlisted_keys(const json_t *object, const char *where,
                                      const char *const *lists)
{
    const char *key;
    json_t *value;
    if (!json_is_object(object))
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s is not a JSON object", where);
    json_object_foreach ((json_t *)object, key, value) {
        bool is_harmless = mj_json_is_blank(value);
        for (const char *const *list = lists; *list && !is_harmless; list++)
            is_harmless = mj_is_listed(key, *list);
        if (!is_harmless)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the option \"%s\" of %s is not supported", key,
                           where);
    }
    return MOEJIT_OK;
}

moejit_status mj_read_choice(const json_t *object, const char *key, const char *known,
                             const char **choice)
{
    *choice = "";
    if (mj_json_is_blank(mj_json_get(object, key)))
        return MOEJIT_OK;
    MJ_TRY(mj_json_string(object, key, choice));
    if (!mj_is_listed(*choice, known))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "\"%s\": \"%s\" is not supported; known: %s", key,
                       *choice, known);
    return MOEJIT_OK;
}

moejit_status mj_read_block(const json_t *object, const char *key, mj_scheme *scheme)
{
    const json_t *block = mj_json_get(object, key);
    const double rows = json_number_value(json_array_get(block, 0)),
                 columns = json_number_value(json_array_get(block, 1));
    if (!block)
        return MOEJIT_OK;
    if (json_array_size(block) != 2 || rows < 1 || columns < 1 || rows > INT32_MAX ||
        columns > INT32_MAX)
        return mj_fail(MOEJIT_ERR_CORRUPT, "\"%s\" must be [rows, columns]", key);
    scheme->block_rows = (uint32_t)rows;
    scheme->group = (uint32_t)columns;
    return MOEJIT_OK;
}

moejit_status mj_read_bits_and_group(const json_t *object, const char *bits_key,
                                     const char *group_key, mj_scheme *scheme)
{
    int64_t bits = scheme->bits, group = scheme->group;
    MJ_TRY(mj_json_integer(object, bits_key, 1, &bits));
    MJ_TRY(mj_json_integer(object, group_key, -1, &group));
    scheme->bits = (uint32_t)bits;
    scheme->group = group > 0 ? (uint32_t)group : 0;
    return MOEJIT_OK;
}

moejit_status mj_note_excluded(const mj_query *query, const json_t *options, bool *skipped)
{
    static const char *const lists[] = {"ignore", "exclude_modules", "modules_to_not_convert",
                                        "skip_modules"};
    for (size_t i = 0; i < MJ_COUNT(lists); i++)
        MJ_TRY(mj_note_named(query->quantization->patterns, mj_json_get(options, lists[i]),
                             query->module, skipped));
    return MOEJIT_OK;
}
