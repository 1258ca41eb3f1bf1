/* The calls of core.h that hold the library's own state. */
#include "util/error.h"

#include <stdio.h>

static _Thread_local char last_error[MJ_ERROR_SIZE];

void moejit_set_last_error(const char *message)
{
    snprintf(last_error, sizeof last_error, "%s", message);
}

const char *moejit_last_error(void)
{
    return last_error;
}

const char *moejit_version(void)
{
    return MOEJIT_VERSION;
}
