/* cmocka, and what most tests need besides. */
#pragma once

#include "util/files.h"
#include "util/numbers.h"

#include <moejit/moejit.h>

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { EXIT_SKIPPED = 77 };

/* A failure leaves the test by longjmp; the abort tells the linter so. */
#define fail_with(...)                                                                             \
    do {                                                                                           \
        fail_msg(__VA_ARGS__);                                                                     \
        abort();                                                                                   \
    } while (0)

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != MOEJIT_OK)                                                                   \
            fail_with("%s: %s", #call, moejit_last_error());                                       \
    } while (0)

#define assert_mentions(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_with("\"%s\" is not in \"%s\"", part, text);                                      \
    } while (0)

#define assert_refused(call, status, part)                                                         \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_mentions(moejit_last_error(), part);                                                \
    } while (0)

/* Runs `test` once for each row of a table whose rows begin with their name. */
#define run_table(test, table, setup, teardown)                                                    \
    run_rows(#test, test, table, MJ_COUNT(table), sizeof *(table), setup, teardown)
int run_rows(const char *group, CMUnitTestFunction test, const void *rows, size_t count,
             size_t row_bytes, CMFixtureFunction setup, CMFixtureFunction teardown);

/* Zeroed and aligned to 16; fails the test if there is no memory. */
void *must_alloc(size_t bytes);

moejit_matrix matrix_of(const char *format, uint32_t n, uint32_t k);
moejit_context_info info_of(moejit_context *context);
moejit_bucket_info bucket_of(moejit_plan *plan, uint32_t tokens);

/* The bucket's main kernel. */
moejit_kernel_info kernel_of(moejit_plan *plan, uint32_t tokens);

/* A new empty folder, and its removal. */
void make_folder(char path[PATH_MAX]);
void remove_folder(const char *path);

/* The files under a folder whose names end so. `first` gets one of them, and may be NULL. */
size_t count_files(const char *folder, const char *suffix, char *first);
