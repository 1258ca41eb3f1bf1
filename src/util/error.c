#include "util/error.h"

#include "util/numbers.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void mj_set_error(const char *format, ...)
{
    char message[MJ_ERROR_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    moejit_set_last_error(message);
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
