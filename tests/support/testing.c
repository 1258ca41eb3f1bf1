#include "support/testing.h"

#include <ftw.h>

int run_rows(const char *group, CMUnitTestFunction test, const void *rows, size_t count,
             size_t row_bytes, CMFixtureFunction setup, CMFixtureFunction teardown)
{
    struct CMUnitTest *tests = must_alloc(count * sizeof *tests);
    for (size_t i = 0; i < count; i++) {
        void *row = (char *)rows + i * row_bytes;
        tests[i] = (struct CMUnitTest){*(const char **)row, test, setup, teardown, row};
    }
    cmocka_set_test_filter(mj_getenv("MOEJIT_TEST_ONLY"));
    const int failed = _cmocka_run_group_tests(group, tests, count, NULL, NULL);
    free(tests);
    return failed;
}

void *must_alloc(size_t bytes)
{
    void *memory = calloc(mj_max(bytes, 1), 1);
    if (!memory)
        fail_with("out of memory");
    return memory;
}

moejit_matrix matrix_of(const char *format, uint32_t n, uint32_t k)
{
    moejit_matrix matrix = {.layout = MOEJIT_LAYOUT_PACKED_V1, .n = n, .k = k};
    assert_ok(moejit_format_parse(format, &matrix.format));
    return matrix;
}

moejit_context_info info_of(moejit_context *context)
{
    moejit_context_info info = {.struct_size = sizeof info};
    assert_ok(moejit_context_query(context, &info));
    return info;
}

moejit_bucket_info bucket_of(moejit_plan *plan, uint32_t tokens)
{
    moejit_bucket_info info = {.struct_size = sizeof info};
    assert_ok(moejit_plan_query(plan, tokens, &info));
    return info;
}

moejit_kernel_info kernel_of(moejit_plan *plan, uint32_t tokens)
{
    moejit_kernel_info info = {.struct_size = sizeof info};
    assert_ok(moejit_plan_kernel(plan, tokens, bucket_of(plan, tokens).main_kernel, &info));
    return info;
}

void make_folder(char path[PATH_MAX])
{
    mj_path(path, "%s/moejit-test-XXXXXX", mj_getenv("TMPDIR") ? mj_getenv("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(path));
}

static struct {
    const char *suffix; /* NULL removes everything */
    char *first;
    size_t count;
} walk;

static int visit(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info;
    (void)where;
    if (!walk.suffix)
        return remove(path);
    const size_t length = strlen(path), ending = strlen(walk.suffix);
    if (kind == FTW_F && length >= ending && !strcmp(path + length - ending, walk.suffix) &&
        !walk.count++ && walk.first)
        mj_path(walk.first, "%s", path);
    return 0;
}

size_t count_files(const char *folder, const char *suffix, char *first)
{
    walk.suffix = suffix;
    walk.first = first;
    walk.count = 0;
    nftw(folder, visit, 8, FTW_DEPTH | FTW_PHYS);
    return walk.count;
}

void remove_folder(const char *path)
{
    count_files(path, NULL, NULL);
}
