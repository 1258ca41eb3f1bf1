#pragma once

#include "util/buffer.h"

#include <limits.h>

/* Appends a regular file of at most `limit` bytes. */
moejit_status mj_read_file(const char *path, size_t limit, mj_buffer *contents);

/* Readers see the old file or the whole new one, never a part. Creates the folders above it. */
moejit_status mj_replace_file(const char *path, const void *bytes, size_t count);

/* False if the path doesn't fit. */
bool mj_path(char path[PATH_MAX], const char *format, ...) MJ_PRINTF(2, 3);

/* The variable's value; NULL if it is unset or empty. */
const char *mj_getenv(const char *name);
