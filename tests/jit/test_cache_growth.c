/* The limit on the cache's size. */
#include "first_run.h"

#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

static uint64_t total_bytes;

static int add_size(const char *path, const struct stat *info, int kind)
{
    (void)path;
    total_bytes += kind == FTW_F ? (uint64_t)info->st_size : 0;
    return 0;
}

static uint64_t cache_bytes(void)
{
    total_bytes = 0;
    assert_int_equal(ftw(host.cache, add_size, 8), 0);
    return total_bytes;
}

static void many_shapes_stay_under_the_limit(void **state)
{
    (void)state;
    host.options.cache_limit = 16 << 20;
    for (uint32_t shape = 1; shape <= 200; shape++) {
        host.desc.weights.n = 32 * shape;
        if (shape % 50 == 1)
            restart();
        moejit_plan_destroy(host.plan);
        assert_ok(moejit_gemm_plan(host.context, &host.desc, &host.plan));
        assert_ok(run_tokens(1, NULL));
        assert_true(cache_bytes() <= host.options.cache_limit);
    }
    assert_in_range(count_files(host.cache, ".kernel", NULL), 2, 199);
    assert_true(cache_bytes() > host.options.cache_limit * 9 / 10);
    assert_first_run(0, 1);
    host.desc.weights.n = 32;
    assert_first_run(1, 0);
}

/* Sets the access and modification times of the kernel that one token runs. */
static void set_times(time_t used, time_t written)
{
    char path[PATH_MAX], ending[64];
    snprintf(ending, sizeof ending, "%s-13.0.kernel", kernel_of(host.plan, 1).key);
    assert_int_equal(count_files(host.cache, ending, path), 1);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[2]){{used}, {written}}, 0), 0);
}

static void what_was_used_longest_ago_goes_first(void **state)
{
    (void)state;
    assert_first_run(1, 0);
    set_times(3000, 1000);
    host.desc.weights.n = 64;
    assert_first_run(1, 0);
    set_times(2000, 2000);

    host.options.cache_limit = cache_bytes() * 5 / 4;
    host.desc.weights.n = 96;
    assert_first_run(1, 0);
    host.desc.weights.n = 64;
    assert_miss("not warmed");
    host.desc.weights.n = 32;
    assert_first_run(0, 1);
}

static void only_the_writable_folders_kernels_go(void **state)
{
    (void)state;
    char other[PATH_MAX], notes[PATH_MAX];
    make_folder(other);
    host.options.cache_dir = other;
    assert_first_run(1, 0);

    mj_path(notes, "%s/kernels/00/notes.md", host.cache);
    assert_ok(mj_replace_file(notes, "mine", 4));
    host.options =
        (moejit_context_options){sizeof host.options, .mode = MOEJIT_MODE_TUNE,
                                 .cache_dir = host.cache, .cache_path = other, .cache_limit = 1};
    restart();
    assert_ok(run_tokens(1, NULL));
    assert_true(info_of(host.context).kernels_compiled > 0);
    assert_int_equal(count_files(host.cache, ".kernel", NULL), 0);
    assert_int_equal(count_files(host.cache, ".txt", NULL), 1);
    assert_int_equal(access(notes, F_OK), 0);
    assert_int_equal(count_files(other, ".kernel", NULL), 1);
    remove_folder(other);
}

static void the_environment_sets_the_limit(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes; /* 0 if it is refused */
    } limits[] = {{"7", 7},
                  {"16M", 16 << 20},
                  {"2gib", 2ul << 30},
                  {"none", UINT64_MAX},
                  {"0"},
                  {"-1"},
                  {"1.5G", 3ul << 29},
                  {"1,5G"},
                  {"G"},
                  {"99999999T"},
                  {"99999999999999999999"},
                  {"", 4ul << 30}};
    for (size_t i = 0; i < MJ_COUNT(limits); i++) {
        moejit_context *context;
        setenv("MOEJIT_CACHE_LIMIT", limits[i].text, 1);
        if (limits[i].bytes) {
            restart();
            assert_int_equal(info_of(host.context).cache_limit, limits[i].bytes);
        } else {
            assert_refused(moejit_context_create(&host.options, &context), MOEJIT_ERR_INVALID,
                           "MOEJIT_CACHE_LIMIT");
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(many_shapes_stay_under_the_limit),
        host_test(what_was_used_longest_ago_goes_first),
        host_test(only_the_writable_folders_kernels_go),
        host_test(the_environment_sets_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
