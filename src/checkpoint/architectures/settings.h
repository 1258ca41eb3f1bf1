/* Reading a row's mj_setting from a checkpoint. A value of the wrong kind is an error that names
 * its key. */
#pragma once

#include "checkpoint/architectures/architecture.h"

enum { MJ_KEY_SIZE = 64 };

/* Copies the first of the space-separated keys that the settings have, even as null. */
bool mj_find_key(const mj_model *model, const char *keys, char key[MJ_KEY_SIZE]);

moejit_status mj_read_real(const mj_model *model, mj_setting setting, uint32_t layer,
                           double *value);
moejit_status mj_read_count(const mj_model *model, mj_setting setting, uint32_t layer,
                            uint32_t *value);
moejit_status mj_read_flag(const mj_model *model, mj_setting setting, bool *value);

/* Leaves `value` as it is where the settings have none of the keys. */
moejit_status mj_read_text(const mj_model *model, const char *keys, const char **value);

/* Whether a value changes nothing: it is null, false, 0, empty, or a list of those. */
bool mj_is_neutral(const json_t *value);

/* Whether the text contains one of the space-separated parts. */
bool mj_contains_any(const char *text, const char *parts);
