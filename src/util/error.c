#include "util/error.h"

#include "util/numbers.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The length of the UTF-8 character at `c`; 0 if it is malformed or a control character. */
static size_t printable_length(const unsigned char *c)
{
    if (c[0] < 0x80)
        return c[0] >= ' ' && c[0] != 0x7f;
    if (c[0] < 0xc2 || c[0] > 0xf4 || (c[0] == 0xc2 && c[1] < 0xa0)) /* C1 controls, such as CSI */
        return 0;
    const size_t length = c[0] < 0xe0 ? 2 : c[0] < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((c[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

static mj_printable escape(const char *text, const char *kept)
{
    mj_printable safe;
    char *to = safe.text;
    while (*text && to + sizeof "\\x00" <= safe.text + sizeof safe.text) {
        const size_t length =
            strchr(kept, *text) ? 1 : printable_length((const unsigned char *)text);
        to = length ? mempcpy(to, text, length)
                    : to + snprintf(to, sizeof "\\x00", "\\x%02x", (unsigned char)*text);
        text += mj_or(length, 1);
    }
    *to = '\0';
    return safe;
}

mj_printable mj_escaped(const char *text)
{
    return escape(text, "");
}

mj_printable mj_escaped_lines(const char *text)
{
    return escape(text, "\n\t");
}

void mj_set_error(moejit_status status, const char *format, ...)
{
    char message[MJ_ERROR_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    moejit_set_last_error(escape(message, status == MOEJIT_ERR_COMPILE ? "\n\t" : "").text);
}

bool mj_all_zero(const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (((const char *)bytes)[i])
            return false;
    return true;
}

static moejit_status stated_size(const void *object, const char *name, uint32_t *size)
{
    if (!object)
        return mj_fail(MOEJIT_ERR_INVALID, "the %s is NULL", name);
    memcpy(size, object, sizeof *size);
    if (*size < 8 || *size > 4096 || *size % 4)
        return mj_fail(MOEJIT_ERR_INVALID, "struct_size is %u; set it to sizeof(%s)", *size, name);
    return MOEJIT_OK;
}

moejit_status mj_read_struct(void *to, size_t size, const void *from, const char *name)
{
    uint32_t given;
    MJ_TRY(stated_size(from, name, &given));
    if (given > size && !mj_all_zero((const char *)from + size, given - size))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the %s sets fields that moejit %s lacks", name,
                       moejit_version());
    if (given < size)
        memset(to, 0, size);
    memcpy(to, from, mj_min(given, size));
    return MOEJIT_OK;
}

moejit_status mj_write_struct(void *to, const void *from, size_t size, const char *name)
{
    uint32_t given;
    MJ_TRY(stated_size(to, name, &given));
    memset(to, 0, given);
    memcpy(to, from, mj_min(given, size));
    memcpy(to, &given, sizeof given);
    return MOEJIT_OK;
}
