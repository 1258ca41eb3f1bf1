#include "checkpoint/architectures/settings.h"

#include "util/buffer.h"

#include <string.h>

bool mj_find_key(const mj_model *model, const char *keys, char key[MJ_KEY_SIZE])
{
    while (keys && (keys = mj_next_item(keys, " ", key, MJ_KEY_SIZE)))
        if (json_object_get(model->settings, key))
            return true;
    return false;
}

static moejit_status read_entry(const json_t *list, const char *key, uint32_t layer, double *value)
{
    const json_t *entry = json_array_get(list, layer);
    if (!json_is_number(entry) && !json_is_null(entry))
        return mj_fail(MOEJIT_ERR_CORRUPT, "\"%s\" is a list with no number for layer %u", key,
                       layer);
    *value = json_number_value(entry);
    return MOEJIT_OK;
}

moejit_status mj_read_real(const mj_model *model, mj_setting setting, uint32_t layer, double *value)
{
    char key[MJ_KEY_SIZE];
    const bool is_stated = mj_find_key(model, setting.keys, key);
    *value = is_stated ? 0 : setting.fallback;
    if (!is_stated)
        return MOEJIT_OK;
    const json_t *stated = json_object_get(model->settings, key);
    return json_array_size(stated) ? read_entry(stated, key, layer, value)
                                   : mj_json_real(model->settings, key, value);
}

moejit_status mj_read_count(const mj_model *model, mj_setting setting, uint32_t layer,
                            uint32_t *value)
{
    char key[MJ_KEY_SIZE] = "";
    double number;
    MJ_TRY(mj_read_real(model, setting, layer, &number));
    if (number < 0 || number > INT32_MAX || number != (double)(uint32_t)number) {
        mj_find_key(model, setting.keys, key);
        return mj_fail(MOEJIT_ERR_CORRUPT, "\"%s\" is %.12g; expected a whole number", key, number);
    }
    *value = (uint32_t)number;
    return MOEJIT_OK;
}

moejit_status mj_read_flag(const mj_model *model, mj_setting setting, bool *value)
{
    char key[MJ_KEY_SIZE];
    const bool is_stated = mj_find_key(model, setting.keys, key);
    *value = !is_stated && setting.fallback != 0;
    return is_stated ? mj_json_boolean(model->settings, key, value) : MOEJIT_OK;
}

moejit_status mj_read_text(const mj_model *model, const char *keys, const char **value)
{
    char key[MJ_KEY_SIZE];
    if (!mj_find_key(model, keys, key))
        return MOEJIT_OK;
    /* DBRX names its activation in an object, as in {"name": "silu"}. */
    const json_t *stated = json_object_get(model->settings, key);
    return json_is_object(stated) ? mj_json_string(stated, "name", value)
                                  : mj_json_string(model->settings, key, value);
}

bool mj_is_neutral(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!mj_is_neutral(json_array_get(value, i)))
            return false;
    return json_is_array(value) || mj_json_is_blank(value) ||
           (json_is_number(value) && json_number_value(value) == 0);
}

bool mj_contains_any(const char *text, const char *parts)
{
    char part[MJ_KEY_SIZE];
    while ((parts = mj_next_item(parts, " ", part, sizeof part)))
        if (strstr(text, part))
            return true;
    return false;
}
