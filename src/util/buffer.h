/* A growing buffer of bytes, and helpers for the words, lists and sizes that users type. */
#pragma once

#include "util/error.h"

/* A NUL always follows the bytes. Once an allocation fails, `failed` stays set and later appends do
 * nothing, so a caller need only check mj_buffer_status() at the end. */
typedef struct mj_buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} mj_buffer;

/* Adds `count` bytes for the caller to fill; NULL if the buffer has failed. */
char *mj_buffer_extend(mj_buffer *buffer, size_t count);
void mj_buffer_append(mj_buffer *buffer, const void *bytes, size_t count);
void mj_buffer_printf(mj_buffer *buffer, const char *format, ...) MJ_PRINTF(2, 3);
void mj_buffer_free(mj_buffer *buffer);

static inline moejit_status mj_buffer_status(const mj_buffer *buffer)
{
    return buffer->failed ? mj_no_memory() : MOEJIT_OK;
}

/* Appends to the string in a fixed array, and cuts what doesn't fit. */
void mj_append(char *text, size_t size, const char *format, ...) MJ_PRINTF(3, 4);

/* Compares names as people type them: in any case, and with - or _ between their words. */
bool mj_is_same_word(const char *a, const char *b);

/* Whether a space-separated list has the word, in any case. */
bool mj_is_listed(const char *word, const char *list);

/* Steps through a list: copies the next non-empty item and returns what follows it; NULL at the
 * end. An item that doesn't fit is cut. */
const char *mj_next_item(const char *list, const char *separators, char *item, size_t size);

/* Both fail unless they can parse the whole text. A size is a number of bytes, or has a unit that
 * is a power of 1024, as in 512K, 16MB, 1.5G, 4Gi or "1 TiB". The size "none" is UINT64_MAX. */
bool mj_parse_number(const char *text, uint64_t most, uint64_t *number);
bool mj_parse_size(const char *text, uint64_t *bytes);
