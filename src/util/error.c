/* Escapes and sets error messages, and copies the API's structs that begin with struct_size. */
#include "util/error.h"

#include "util/numbers.h"

#include <iconv.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Decodes the UTF-8 character at `text`. Returns its length in bytes, or 0 if it is malformed. */
static size_t decode(const char *text, wchar_t *character)
{
    *character = (unsigned char)*text;
    /* ASCII needs no converter, so "out of host memory" allocates nothing. */
    if (*character < 0x80)
        return 1;
    iconv_t converter = iconv_open("WCHAR_T", "UTF-8");
    if (converter == (iconv_t)-1) /* NOLINT(performance-no-int-to-ptr) */
        return 0;
    char *from = (char *)text, *to = (char *)character;
    iconv(converter, &from, &(size_t){strnlen(text, 4)}, &to, &(size_t){sizeof *character});
    iconv_close(converter);
    return *character <= 0x10ffff ? (size_t)(from - text) : 0;
}

/* These include the C1 controls, such as CSI, which terminals obey as they do ESC. */
static bool is_control(wchar_t character)
{
    return character < ' ' || (character >= 0x7f && character < 0xa0);
}

/* `kept` lists the control characters that may stay, and NULL keeps them all. */
static mj_printable escape(const char *text, const char *kept)
{
    mj_printable safe;
    char *to = safe.text;
    while (*text && to + sizeof "\\x00" <= safe.text + sizeof safe.text) {
        wchar_t character;
        size_t length = decode(text, &character);
        if (kept && is_control(character) && !strchr(kept, *text))
            length = 0;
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

mj_printable mj_as_utf8(const char *text)
{
    return escape(text, NULL);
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
