/* JSON as Python and editors save it. */
#pragma once

#include "util/error.h"

#include <jansson.h>

/* Of a JSON file, or of the header of any other. It is safetensors' own limit, and five times the
 * index of a model of a trillion weights. */
enum { MJ_MAX_HEADER_BYTES = 100000000 };

/* Parses an object, with Jansson's flags. The caller drops `root`, even after a failure. */
moejit_status mj_json_parse(const char *text, size_t size, size_t flags, const char *what,
                            json_t **root);

/* Reads an object. Takes UTF-8 or UTF-16 with a byte-order mark, and Python's NaN and Infinity. */
moejit_status mj_json_read(const char *path, json_t **root);

/* NULL if the key is absent or null, or if there is no object. */
const json_t *mj_json_get(const json_t *object, const char *key);

/* Each leaves `value` as it is if the key is absent, and names the key if it holds something else.
 * Numbers and booleans may be quoted, and whole numbers written as 8.0. */
moejit_status mj_json_integer(const json_t *object, const char *key, int64_t least, int64_t *value);
moejit_status mj_json_real(const json_t *object, const char *key, double *value);
moejit_status mj_json_boolean(const json_t *object, const char *key, bool *value);
moejit_status mj_json_string(const json_t *object, const char *key, const char **value);

/* Whether a value says nothing: absent, null, false, or empty. */
bool mj_json_is_blank(const json_t *value);
