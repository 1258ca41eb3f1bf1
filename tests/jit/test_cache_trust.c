/* Who may write to a cache, and who may read it. */
#include "first_run.h"

#include <ftw.h>
#include <unistd.h>

enum { NOBODY = 65534 };

static char nested[PATH_MAX];

/* Tunes one bucket into folders that the library makes itself. */
static void fill_nested_cache(mode_t mask)
{
    mj_path(nested, "%s/in/here", host.cache);
    host.options.cache_dir = nested;
    host.options.mode = MOEJIT_MODE_TUNE;
    const mode_t before = umask(mask);
    restart();
    assert_ok(run_tokens(1, NULL));
    umask(before);
}

static int has_wrong_mode(const char *path, const struct stat *info, int kind)
{
    const mode_t mode = info->st_mode & 0777;
    if (!strcmp(strrchr(path, '/'), "/lock"))
        return (int)(mode & 022);
    return mode != (kind == FTW_D ? 0755 : 0644);
}

static void only_the_owner_may_write_whatever_the_umask(void **state)
{
    (void)state;
    static const mode_t masks[] = {0, 077};
    for (size_t i = 0; i < MJ_COUNT(masks); i++) {
        fill_nested_cache(masks[i]);
        assert_int_equal(count_files(nested, ".txt", NULL), 1);
        *strrchr(nested, '/') = '\0';
        assert_int_equal(ftw(nested, has_wrong_mode, 8), 0);
        remove_folder(nested);
    }
}

static void a_cache_that_anyone_can_write_to_is_refused(void **state)
{
    (void)state;
    moejit_context *context;
    char fix[PATH_MAX];
    mj_path(fix, "run `chmod -R go-w %s`", host.cache);
    assert_int_equal(chmod(host.cache, 0757), 0);
    assert_refused(moejit_context_create(&host.options, &context), MOEJIT_ERR_IO, fix);

    /* This context was made before the folder was opened to all. */
    assert_ok(run_tokens(1, NULL));
    assert_mentions(host.log.data, fix);
    assert_int_equal(count_files(host.cache, "", NULL), 0);

    host.options.cache_dir = "";
    host.options.cache_path = host.cache;
    assert_refused(moejit_context_create(&host.options, &context), MOEJIT_ERR_IO, fix);
    assert_int_equal(chmod(host.cache, 01777), 0);
    assert_refused(moejit_context_create(&host.options, &context), MOEJIT_ERR_IO,
                   "use a folder of your own");
    assert_int_equal(chmod(host.cache, 0775), 0);
    restart();
}

static void so_is_a_file_or_folder_within_it(void **state)
{
    (void)state;
    char path[PATH_MAX], fix[PATH_MAX];
    assert_first_run(1, 0);
    for (count_files(host.cache, ".kernel", path); strcmp(path, host.cache) != 0;
         *strrchr(path, '/') = '\0') {
        assert_int_equal(chmod(path, 0757), 0);
        mj_path(fix, "`chmod -R go-w %s`", path);
        assert_miss(fix);
        assert_int_equal(chmod(path, 0755), 0);
        assert_first_run(0, 1);
    }
}

/* Serves in a child that is another user, with no HOME and no NVRTC. Returns the run's status, or
 * 99 if it succeeded without the stored winner or failed without naming the permission. */
static int serve_as_nobody(uint32_t mode)
{
    const pid_t child = fork();
    if (child)
        return outcome_of(child);
    unsetenv("HOME");
    host.options.mode = mode;
    host.options.nvrtc_path = "/nonexistent";
    if (setgid(NOBODY) || setuid(NOBODY) || moejit_context_create(&host.options, &host.context) ||
        moejit_gemm_plan(host.context, &host.desc, &host.plan))
        _exit(98);
    const moejit_status status = run_tokens(1, NULL);
    const bool as_promised = status == MOEJIT_OK
                                 ? info_of(host.context).winners_used == 1
                                 : strstr(moejit_last_error(), "Permission denied") != NULL;
    _exit(as_promised ? (int)status : 99);
}

static void root_warms_and_another_user_serves(void **state)
{
    (void)state;
    if (geteuid() != 0) {
        printf("SKIPPED: only root can become another user\n");
        skip();
    }
    fill_nested_cache(077);
    const size_t files = count_files(nested, "", NULL);
    assert_int_equal(serve_as_nobody(MOEJIT_MODE_CACHE_ONLY), MOEJIT_ERR_NOT_CACHED);
    assert_int_equal(chmod(host.cache, 0755), 0); /* the test's own folder, above the cache */
    assert_int_equal(serve_as_nobody(MOEJIT_MODE_CACHE_ONLY), MOEJIT_OK);
    assert_int_equal(serve_as_nobody(MOEJIT_MODE_TUNE), MOEJIT_OK);
    assert_int_equal(count_files(nested, "", NULL), files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(only_the_owner_may_write_whatever_the_umask),
        host_test(a_cache_that_anyone_can_write_to_is_refused),
        host_test(so_is_a_file_or_folder_within_it),
        host_test(root_warms_and_another_user_serves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
