#include "checkpoint/files/json.h"

#include "util/files.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A parsed value takes up to about 300 bytes. A model of a trillion weights has 300,000 tensors,
 * and a header spends 8 values on each. */
enum { MAX_VALUES = 4000000, MAX_NESTING = 64 };

static moejit_status convert_from_utf16(mj_buffer *text, const char *path)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1) /* NOLINT(performance-no-int-to-ptr) */
        return mj_io_error("convert from UTF-16", path);
    mj_buffer utf8 = {0};
    size_t left = text->size, room = text->size / 2 * 3;
    char *from = text->data, *to = mj_buffer_extend(&utf8, room);
    const bool converted = to && iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    iconv_close(converter);
    mj_buffer_free(text);
    *text = utf8;
    if (!converted)
        return to ? mj_fail(MOEJIT_ERR_CORRUPT, "%s is not valid UTF-16", path) : mj_no_memory();
    text->size -= room;
    *to = '\0';
    return MOEJIT_OK;
}

/* The closing quote of the string that opens at `quote`; the text's last byte if there is none.
 * Most of an index or a header is names, which this passes over at the speed of memchr(). */
static const char *skip_string(const char *quote, const char *end)
{
    while ((quote = memchr(quote + 1, '"', (size_t)(end - quote - 1)))) {
        const char *escapes = quote;
        while (escapes[-1] == '\\')
            escapes--;
        if ((quote - escapes) % 2 == 0)
            return quote;
    }
    return end - 1;
}

/* Overwrites a byte-order mark, and turns the numbers that JSON lacks into empty lists. */
static void mend(mj_buffer *text)
{
    static const char *const words[] = {"NaN", "-Infinity", "Infinity"};
    if (!strncmp(text->data, "\xef\xbb\xbf", 3))
        memset(text->data, ' ', 3);
    for (char *c = text->data, *end = c + text->size; c < end; c++) {
        if (*c == '"')
            c = (char *)skip_string(c, end);
        for (size_t i = 0; i < MJ_COUNT(words); i++) {
            if (*c == words[i][0] && !strncmp(c, words[i], strlen(words[i]))) {
                memset(c, ' ', strlen(words[i]));
                c[0] = '[';
                c[1] = ']';
            }
        }
    }
}

/* Bounds the parser's memory and stack, before it starts. */
static moejit_status check_limits(const char *text, size_t size, const char *what)
{
    long values = 0, nesting = 0;
    for (const char *c = text; c < text + size; c++) {
        if (*c == '"') {
            c = skip_string(c, text + size);
            continue;
        }
        const bool opens = *c == '[' || *c == '{';
        nesting += opens - (*c == ']' || *c == '}');
        values += opens || *c == ',';
        if (nesting > MAX_NESTING)
            return mj_fail(MOEJIT_ERR_CORRUPT, "%s nests deeper than the limit of %d levels", what,
                           MAX_NESTING);
        if (values > MAX_VALUES)
            return mj_fail(MOEJIT_ERR_CORRUPT, "%s has more values than the limit of %d", what,
                           MAX_VALUES);
    }
    return MOEJIT_OK;
}

moejit_status mj_json_parse(const char *text, size_t size, size_t flags, const char *what,
                            json_t **root)
{
    json_error_t error;
    MJ_TRY(check_limits(text, size, what));
    errno = 0;
    *root = json_loadb(text, size, flags, &error);
    if (!*root && errno == ENOMEM) /* which Jansson reports as a fault of the text */
        return mj_no_memory();
    if (!*root)
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s is not valid JSON: line %d, column %d: %s", what,
                       error.line, error.column, error.text);
    return json_is_object(*root)
               ? MOEJIT_OK
               : mj_fail(MOEJIT_ERR_CORRUPT, "%s holds a list, not a JSON object", what);
}

moejit_status mj_json_read(const char *path, json_t **root)
{
    mj_buffer text = {0};
    moejit_status status = mj_read_file(path, MJ_MAX_HEADER_BYTES, &text);
    if (status == MOEJIT_OK &&
        (!strncmp(text.data, "\xff\xfe", 2) || !strncmp(text.data, "\xfe\xff", 2)))
        status = convert_from_utf16(&text, path);
    if (status == MOEJIT_OK) {
        mend(&text);
        status = mj_json_parse(text.data, text.size, JSON_DECODE_INT_AS_REAL, path, root);
    }
    mj_buffer_free(&text);
    return status;
}

const json_t *mj_json_get(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static moejit_status wrong_value(const char *key, const json_t *value, const char *expected)
{
    char text[64] = "";
    if (json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12)) >=
        sizeof text)
        text[0] = '\0';
    if (!strcmp(text, "[]"))
        snprintf(text, sizeof text, "NaN, infinite or []");
    return mj_fail(MOEJIT_ERR_CORRUPT, "\"%s\" is %s; expected %s", key,
                   text[0] ? text : "a long value", expected);
}

moejit_status mj_json_integer(const json_t *object, const char *key, int64_t least, int64_t *value)
{
    const json_t *found = mj_json_get(object, key);
    if (!found)
        return MOEJIT_OK;
    double number = json_number_value(found);
    bool is_number = json_is_number(found);
    if (json_string_length(found)) {
        char *end;
        number = (double)strtoll(json_string_value(found), &end, 10);
        is_number = !*end;
    }
    if (!is_number || number < (double)least || number > INT32_MAX ||
        number != (double)(int64_t)number)
        return wrong_value(key, found, least > 0 ? "a positive whole number" : "a whole number");
    *value = (int64_t)number;
    return MOEJIT_OK;
}

moejit_status mj_json_real(const json_t *object, const char *key, double *value)
{
    const json_t *found = mj_json_get(object, key);
    const char *text = json_string_value(found);
    errno = 0;
    json_t *quoted = text && !strpbrk(text, "[{") ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    if (!quoted && errno == ENOMEM)
        return mj_no_memory();
    const bool is_number = json_is_number(found) || json_is_number(quoted);
    *value = is_number ? json_number_value(quoted ? quoted : found) : *value;
    json_decref(quoted);
    return found && !is_number ? wrong_value(key, found, "a number") : MOEJIT_OK;
}

moejit_status mj_json_boolean(const json_t *object, const char *key, bool *value)
{
    const json_t *found = mj_json_get(object, key);
    const char *text = json_is_string(found) ? json_string_value(found) : "";
    const double number = json_is_number(found) ? json_number_value(found) : -1;
    if (json_is_true(found) || !strcasecmp(text, "true") || number == 1)
        *value = true;
    else if (json_is_false(found) || !strcasecmp(text, "false") || number == 0)
        *value = false;
    else if (found)
        return wrong_value(key, found, "true or false");
    return MOEJIT_OK;
}

moejit_status mj_json_string(const json_t *object, const char *key, const char **value)
{
    const json_t *found = mj_json_get(object, key);
    if (found && !json_is_string(found))
        return wrong_value(key, found, "a string");
    *value = found ? json_string_value(found) : *value;
    return MOEJIT_OK;
}

bool mj_json_is_blank(const json_t *value)
{
    return !value || (!json_is_true(value) && !json_is_number(value) && !json_object_size(value) &&
                      !json_array_size(value) && !json_string_length(value));
}
