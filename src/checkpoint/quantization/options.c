/* Reading the options of any quantization method. */
#include "checkpoint/quantization/scheme.h"

#include "util/buffer.h"

moejit_status mj_refuse_unknown_keys(const json_t *object, const char *where, const char *known)
{
    const char *key;
    json_t *value;
    if (!json_is_object(object))
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s is not a JSON object", where);
    json_object_foreach ((json_t *)object, key, value)
        if (!mj_is_listed(key, known) && !mj_json_is_blank(value))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the option \"%s\" of %s is not supported", key,
                           where);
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
