/* The thread's error message, and checks that every public call makes. */
#pragma once

#include <moejit/core.h>

#include <stdbool.h>

#define MJ_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define MJ_COUNT(array) (sizeof(array) / sizeof *(array))

enum { MJ_ERROR_SIZE = 4096 };

/* Exported only so that libmoejit-checkpoint can report through moejit_last_error(). */
MOEJIT_API void moejit_set_last_error(const char *message);

/* Text that is safe to print. A name in a downloaded file could otherwise send escape sequences to
 * the terminal, or forge a line of a log. */
typedef struct mj_printable {
    char text[MJ_ERROR_SIZE];
} mj_printable;

/* Spells control characters, and bytes that are not UTF-8, as \x1b. Cuts what doesn't fit. */
mj_printable mj_escaped(const char *text);

/* The same, but it keeps newlines and tabs. */
mj_printable mj_escaped_lines(const char *text);

/* The same, but it keeps every control character. It is for JSON, which escapes those itself. */
mj_printable mj_as_utf8(const char *text);

/* The arguments may include moejit_last_error(), to add context to it. The message is escaped, and
 * is one line unless the status is MOEJIT_ERR_COMPILE, which comes with the compiler's log. */
void mj_set_error(moejit_status status, const char *format, ...) MJ_PRINTF(2, 3);

/* Sets the message and yields the status, which it evaluates twice. */
#define mj_fail(status, ...) (mj_set_error(status, __VA_ARGS__), (status))
#define mj_no_memory() mj_fail(MOEJIT_ERR_NO_MEMORY, "out of host memory")

/* Returns from the calling function if `call` fails, so that function must hold nothing that needs
 * releasing. */
#define MJ_TRY(call)                                                                               \
    do {                                                                                           \
        const moejit_status tried = (call);                                                        \
        if (tried != MOEJIT_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

#define MJ_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return mj_fail(MOEJIT_ERR_INVALID, "%s: %s is NULL", __func__, #pointer);              \
    } while (0)

/* Copies a caller's struct that begins with struct_size, and may come from other headers than ours.
 * Fields that an older struct lacks read as zero. A newer struct's extra fields must be zero. */
moejit_status mj_read_struct(void *to, size_t size, const void *from, const char *name);

/* Fills as much of a caller's struct as its struct_size allows. */
moejit_status mj_write_struct(void *to, const void *from, size_t size, const char *name);

bool mj_all_zero(const void *bytes, size_t count);
