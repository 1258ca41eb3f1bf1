/* Reading and writing files, with the permissions that a shared cache needs. */
#pragma once

#include "util/buffer.h"

#include <limits.h>

/* Appends a regular file's contents. Fails if it has more than `limit` bytes. */
moejit_status mj_read_file(const char *path, size_t limit, mj_buffer *contents);

/* Appends a file's first `most` bytes at most. It avoids updating the access time, by which the
 * cache is pruned. */
moejit_status mj_peek_file(const char *path, size_t most, mj_buffer *contents);

/* Creates the missing folders above a path. Everyone may read them, except that ~/.cache stays
 * private. A new folder, like a file that the calls below create, is writable by its owner, and
 * also by the group if the parent folder is. */
moejit_status mj_make_parents(const char *path);

/* Like open(), but it creates a missing file. Returns the descriptor, or -1. */
int mj_open_shared(const char *path, int flags);

/* Writes a temporary file and renames it, so readers see the old file or the whole new one. The
 * temporary name ends in MJ_UNFINISHED and six random characters. Creates any missing folders. */
#define MJ_UNFINISHED ".tmp-"
moejit_status mj_replace_file(const char *path, const void *bytes, size_t count);

/* Appends in one write(), so that several processes may add lines to a file. Creates the file. */
moejit_status mj_extend_file(const char *path, const void *bytes, size_t count);

/* Fails with "cannot <verb> <path>", and what errno says. */
moejit_status mj_io_error(const char *verb, const char *path);

/* Formats a path. Returns false if it doesn't fit. */
bool mj_path(char path[PATH_MAX], const char *format, ...) MJ_PRINTF(2, 3);

/* Both expand a leading ~, because no shell does that in a Dockerfile's ENV, a service file or
 * --flag=~/x. mj_copy_path() returns NULL if there is no memory. */
void mj_append_path(mj_buffer *to, const char *path, size_t length);
char *mj_copy_path(const char *path);

/* The variable's value; NULL if it is unset or empty. */
const char *mj_getenv(const char *name);
