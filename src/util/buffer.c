/* Growing buffers, and helpers for the words, lists and sizes that users type. */
#include "util/buffer.h"

#include "util/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

char *mj_buffer_extend(mj_buffer *buffer, size_t count)
{
    if (buffer->failed)
        return NULL;
    if (!buffer->data || count >= buffer->capacity - buffer->size) {
        const size_t capacity = mj_max(buffer->size + count + 1, 2 * buffer->capacity);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size += count;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - count;
}

void mj_buffer_append(mj_buffer *buffer, const void *bytes, size_t count)
{
    char *to = mj_buffer_extend(buffer, count);
    if (to && count)
        memcpy(to, bytes, count);
}

void mj_buffer_printf(mj_buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text;
    const int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    mj_buffer_append(buffer, text, (size_t)length);
    free(text);
}

void mj_buffer_free(mj_buffer *buffer)
{
    free(buffer->data);
    *buffer = (mj_buffer){0};
}

void mj_append(char *text, size_t size, const char *format, ...)
{
    const size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, size - used, format, args);
    va_end(args);
}

const char *mj_next_item(const char *list, const char *separators, char *item, size_t size)
{
    if (!list)
        return NULL;
    list += strspn(list, separators);
    const size_t length = strcspn(list, separators);
    snprintf(item, size, "%.*s", (int)length, list);
    return length ? list + length : NULL;
}

static int normalized(char c)
{
    return c == '_' ? '-' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool mj_is_same_word(const char *a, const char *b)
{
    for (; *a && normalized(*a) == normalized(*b); b++)
        a++;
    return !*a && !*b;
}

bool mj_is_listed(const char *word, const char *list)
{
    char item[64];
    while ((list = mj_next_item(list, " ", item, sizeof item)))
        if (!strcasecmp(item, word))
            return true;
    return false;
}

/* Returns the text after the digits, or NULL if there are none or they overflow 64 bits. */
static const char *read_digits(const char *text, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !errno ? end : NULL;
}

bool mj_parse_number(const char *text, uint64_t most, uint64_t *number)
{
    const char *rest = read_digits(text, number);
    return rest && !*rest && *number <= most;
}

bool mj_parse_size(const char *text, uint64_t *bytes)
{
    static const char *const units[] = {"B bytes", "K KB Ki KiB", "M MB Mi MiB", "G GB Gi GiB",
                                        "T TB Ti TiB"};
    char unit[8] = "";
    double fraction = 0, place = 1;
    text += strspn(text, " ");
    *bytes = mj_is_listed(text, "none unlimited") ? UINT64_MAX : 0;
    if (*bytes)
        return true;
    const char *rest = *text == '.' ? text : read_digits(text, bytes);
    /* strtod() would take the decimal point from the host program's locale. */
    if (rest && *rest == '.' && isdigit((unsigned char)rest[1]))
        while (isdigit((unsigned char)*++rest))
            fraction += (*rest - '0') * (place /= 10);
    const char *after_unit = mj_next_item(rest, " \r\n", unit, sizeof unit);
    if (!rest || (after_unit && after_unit[strspn(after_unit, " \r\n")]))
        return false;
    for (size_t i = 0; i < MJ_COUNT(units); i++) {
        const uint64_t each = 1ul << 10 * i;
        if (!unit[0] || mj_is_listed(unit, units[i]))
            return (i || fraction == 0) && !__builtin_mul_overflow(*bytes, each, bytes) &&
                   !__builtin_add_overflow(*bytes, (uint64_t)(fraction * (double)each), bytes);
    }
    return false;
}
