/* The cache among other processes, and on a file system that fails. */
#include "first_run.h"
#include "plan/context.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RACERS = 16 };

typedef struct fault {
    const char *name, *call; /* "write" does half of its work first */
    int error, signal;
} fault;

static fault armed;

static bool strikes(const char *call)
{
    if (!armed.call || strcmp(armed.call, call) != 0)
        return false;
    if (armed.signal)
        raise(armed.signal);
    errno = armed.error;
    return armed.error;
}

/* The linker sends the library's calls here. */
// NOLINTBEGIN(bugprone-reserved-identifier)
ssize_t __real_write(int, const void *, size_t), __wrap_write(int, const void *, size_t);
int __real_fsync(int), __wrap_fsync(int);
int __real_rename(const char *, const char *), __wrap_rename(const char *, const char *);
int __real_fcntl64(int, int, struct flock *), __wrap_fcntl64(int, int, struct flock *);

ssize_t __wrap_write(int file, const void *bytes, size_t count)
{
    if (!lseek(file, 0, SEEK_CUR))
        return __real_write(file, bytes, (count + 1) / 2);
    return strikes("write") ? -1 : __real_write(file, bytes, count);
}

/* This definition replaces libc's. */
int fchmod(int fd, mode_t mode)
{
    return strikes("fchmod") ? -1 : (int)syscall(SYS_fchmod, fd, mode);
}

int __wrap_fsync(int file)
{
    return strikes("fsync") ? -1 : __real_fsync(file);
}

int __wrap_rename(const char *from, const char *to)
{
    return strikes("rename") ? -1 : __real_rename(from, to);
}

int __wrap_fcntl64(int file, int command, struct flock *lock)
{
    return strikes("lock") ? -1 : __real_fcntl64(file, command, lock);
}
// NOLINTEND(bugprone-reserved-identifier)

static int set_up(void **state)
{
    armed = (fault){0};
    return set_up_host(state);
}

/* Runs a token, once the pipe `gate` closes if there is one. Exits with the number that it
 * compiled, or 9 if it failed. */
static pid_t start_process(fault own, const int *gate)
{
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child)
        return child;
    armed = own;
    if (gate && (close(gate[1]) || read(gate[0], &(char){0}, 1)))
        _exit(9);
    _exit(run_tokens(1, NULL) || fake.launches != 1 ? 9 : (int)host.context->jit.compiled);
}

/* Counts the cache's files that are neither a kernel nor the lock. */
static size_t stray_files(void)
{
    return count_files(host.cache, "", NULL) - count_files(host.cache, ".kernel", NULL) -
           count_files(host.cache, "/lock", NULL);
}

static const struct race {
    fault fault;
    int fewest_compiles, most_compiles;
    bool stored;
} races[] = {
    {{"one compiles for all"}, 1, 1, true},
    {{"locks are stale", "lock", ESTALE}, 1, RACERS, true},
    {{"there are no locks", "lock", ENOLCK}, 1, RACERS, true},
    {{"there are no modes", "fchmod", EPERM}, 1, 1, true},
    {{"there is no syncing", "fsync", EINVAL}, 1, 1, true},
    {{"syncing is not supported", "fsync", ENOTSUP}, 1, 1, true},
    {{"renaming fails", "rename", EIO}, RACERS, RACERS, false},
};

static void racing_processes_all_run(void **state)
{
    const struct race *race = *state;
    const double start = mj_seconds();
    int gate[2], compiles = 0;
    assert_int_equal(pipe(gate), 0);
    for (int i = 0; i < RACERS; i++)
        start_process(race->fault, gate);
    close(gate[0]);
    close(gate[1]);
    for (int i = 0; i < RACERS; i++) {
        const int outcome = outcome_of(-1);
        assert_in_range(outcome, 0, 1);
        compiles += outcome;
    }
    assert_true(mj_seconds() - start < host.context->jit.cache.patience);
    assert_in_range(compiles, race->fewest_compiles, race->most_compiles);
    assert_int_equal(stray_files(), 0);
    assert_first_run(!race->stored, race->stored);
}

static const fault kills[] = {
    {"half written", "write", .signal = SIGKILL},
    {"written", "fsync", .signal = SIGKILL},
    {"about to be renamed", "rename", .signal = SIGKILL},
};

/* The writer is killed while it holds the kernel's lock, which must not block the next process. */
static void a_killed_writer_holds_nobody_up(void **state)
{
    assert_int_equal(outcome_of(start_process(*(const fault *)*state, NULL)), -SIGKILL);
    assert_int_equal(count_files(host.cache, ".kernel", NULL), 0);
    assert_int_equal(stray_files(), 1);

    char remains[PATH_MAX];
    const double start = mj_seconds();
    mj_buffer pattern = {0};
    assert_first_run(1, 0);
    assert_true(mj_seconds() - start < host.context->jit.cache.patience);
    assert_null(strstr(host.log.data, "ignoring"));
    assert_first_run(0, 1);

    /* Its temporary file could belong to a writer that is still alive, so it stays until it is
     * old. */
    assert_int_equal(stray_files(), 1);
    count_files(host.cache, ".kernel", remains);
    mj_buffer_printf(&pattern, "%s" MJ_UNFINISHED "*", remains);
    glob_t found;
    assert_int_equal(glob(pattern.data, 0, NULL, &found), 0);
    assert_int_equal(utimensat(AT_FDCWD, found.gl_pathv[0], (struct timespec[2]){{1}, {1}}, 0), 0);
    globfree(&found);
    mj_buffer_free(&pattern);
    assert_ok(run_tokens(4096, NULL));
    assert_int_equal(stray_files(), 0);
}

static void a_stopped_holder_costs_a_bounded_wait(void **state)
{
    (void)state;
    const pid_t holder = start_process((fault){"", "fsync", .signal = SIGSTOP}, NULL);
    assert_int_equal(outcome_of(holder), -SIGSTOP);
    host.context->jit.cache.patience = 0.3;
    const double start = mj_seconds();
    const moejit_status status = run_tokens(1, NULL);
    const double waited = mj_seconds() - start;
    kill(holder, SIGCONT);
    assert_int_equal(outcome_of(holder), 1);
    assert_ok(status);
    assert_true(waited >= 0.3 && waited < 20);
    assert_int_equal(stray_files(), 0);
    assert_first_run(0, 1);
    assert_int_equal(count_files(host.cache, "/lock", NULL), 1);
}

static const fault full_disks[] = {
    {"while writing", "write", ENOSPC},
    {"when a network's disk syncs", "fsync", EDQUOT},
    {"with no room for the name", "rename", ENOSPC},
};

static void a_full_disk_loses_only_the_saving(void **state)
{
    assert_first_run(1, 0);
    armed = *(const fault *)*state;
    host.options.mode = MOEJIT_MODE_TUNE;
    restart();
    assert_ok(run_tokens(1, NULL));
    const moejit_context_info info = info_of(host.context);
    assert_int_equal(bucket_of(host.plan, 1).choice, MOEJIT_CHOICE_TUNED);
    assert_true(info.kernels_compiled > 0);
    assert_int_equal(info.kernels_unsaved, info.kernels_compiled);
    assert_int_equal(info.winners_unsaved, 1);
    assert_mentions(host.log.data, strerror(armed.error));
    assert_int_equal(count_files(host.cache, ".kernel", NULL), 1);
    assert_int_equal(stray_files(), 0);
    host.options.mode = MOEJIT_MODE_CACHE_ONLY;
    assert_first_run(0, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_stopped_holder_costs_a_bounded_wait, set_up,
                                        tear_down_host),
    };
    return run_table(racing_processes_all_run, races, set_up, tear_down_host) +
           run_table(a_killed_writer_holds_nobody_up, kills, set_up, tear_down_host) +
           run_table(a_full_disk_loses_only_the_saving, full_disks, set_up, tear_down_host) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
