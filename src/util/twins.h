/* The body of the `_r` twin of a public call: see moejit/reentrant.h. */
#pragma once

#include "util/error.h"

#include <moejit/reentrant.h>

#include <stdio.h>

_Static_assert(MOEJIT_ERROR_SIZE == MJ_ERROR_SIZE, "a twin must be able to return any message");

static inline void mj_keep_error(moejit_error_message *error)
{
    if (error)
        snprintf(error->text, sizeof error->text, "%s", moejit_last_error());
}

/* Takes the call's name, its arguments in parentheses, and then its parameters. */
#define MJ_DEFINE_TWIN(name, arguments, ...)                                                       \
    moejit_status name##_r(__VA_ARGS__, moejit_error_message *error)                               \
    {                                                                                              \
        const moejit_status status = name arguments;                                               \
        if (status != MOEJIT_OK)                                                                   \
            mj_keep_error(error);                                                                  \
        return status;                                                                             \
    }
