#pragma once

#include "util/buffer.h"

#include <limits.h>

/* Appends a regular file of at most `limit` bytes. */
moejit_status mj_read_file(const char *path, size_t limit, mj_buffer *contents);

/* Appends no more than its first `most` bytes, and leaves its time of last use as it is. */
moejit_status mj_peek_file(const char *path, size_t most, mj_buffer *contents);

/* Creates the missing folders above a path. All may read them, except for the user's ~/.cache. As
 * with the files below, their owner may write to them, and so may the group if it may write to the
 * folder above. */
moejit_status mj_make_parents(const char *path);

/* open(), which creates the file if it must. */
int mj_open_shared(const char *path, int flags);

/* Readers see the old file or the whole new one, never a part. Creates the folders above it.
 * Until it is whole, its name has MJ_UNFINISHED and six characters at the end. */
#define MJ_UNFINISHED ".tmp-"
moejit_status mj_replace_file(const char *path, const void *bytes, size_t count);

/* Adds to a file's end in one write, so that processes may share it. Creates the file. */
moejit_status mj_extend_file(const char *path, const void *bytes, size_t count);

/* Fails with "cannot <verb> <path>", and what errno says. */
moejit_status mj_io_error(const char *verb, const char *path);

/* False if the path doesn't fit. */
bool mj_path(char path[PATH_MAX], const char *format, ...) MJ_PRINTF(2, 3);

/* Both spell out a leading ~, which Dockerfiles, service files and --flag=~/x leave as it is. The
 * copy is NULL if there is no memory. */
void mj_append_path(mj_buffer *to, const char *path, size_t length);
char *mj_copy_path(const char *path);

/* The variable's value; NULL if it is unset or empty. */
const char *mj_getenv(const char *name);
