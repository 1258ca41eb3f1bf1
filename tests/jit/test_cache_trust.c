/* Who may write to a cache, and who may read it. */
#include "first_run.h"
#include "jit/lock.h"
#include "plan/context.h"

#include <ftw.h>
#include <grp.h>
#include <unistd.h>

enum { NOBODY = 65534, TEAM = 4242 };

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

/* Tunes a bucket in a child that is a member of the group TEAM. Returns 0 if it could store all. */
static int tune_as_member(uid_t user, uint32_t tokens)
{
    const pid_t child = fork();
    if (child)
        return outcome_of(child);
    umask(077);
    if (setgroups(1, &(gid_t){TEAM}) || setgid(user) || setuid(user) || run_tokens(tokens, NULL))
        _exit(98);
    const moejit_context_info info = info_of(host.context);
    _exit(info.buckets_tuned != 1 || info.kernels_unsaved || info.winners_unsaved ||
          mj_cache_lock(&host.context->jit.cache, "any key") < 0);
}

static int excludes_team(const char *path, const struct stat *info, int kind)
{
    (void)path, (void)kind;
    return info->st_gid != TEAM || (info->st_mode & 062) != 060;
}

static void a_team_shares_a_folder(void **state)
{
    (void)state;
    if (geteuid() != 0) {
        printf("SKIPPED: only root can become another user\n");
        skip();
    }
    host.options.mode = MOEJIT_MODE_TUNE;
    restart();
    /* The members may lack permission to open NVRTC. */
    assert_ok(mj_jit_open_compiler(&host.context->jit));
    assert_int_equal(chown(host.cache, 0, TEAM), 0);
    /* With the setgid bit, and without. */
    for (uint32_t i = 0; i < 2; i++) {
        assert_int_equal(chmod(host.cache, i ? 02775 : 0775), 0);
        assert_int_equal(tune_as_member(NOBODY - 1, 1 + 7 * i), 0);
        assert_int_equal(tune_as_member(NOBODY - 2, 2 + 14 * i), 0);
    }
    assert_int_equal(ftw(host.cache, excludes_team, 8), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(only_the_owner_may_write_whatever_the_umask),
        host_test(a_cache_that_anyone_can_write_to_is_refused),
        host_test(so_is_a_file_or_folder_within_it),
        host_test(root_warms_and_another_user_serves),
        host_test(a_team_shares_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
