/* What a host in C gets by default, and what it can switch off. */
#include "cuda/driver.h"
#include "support/host.h"

#include <unistd.h>

static void *lend_nothing(void *user, uint64_t bytes)
{
    (void)user, (void)bytes;
    return NULL;
}

static void take_back(void *user, void *memory)
{
    fail_with("%p was never lent to %p", memory, user);
}

/* Runs several buckets with no log callback. Returns how many lines stderr got. */
static size_t run_buckets(char *text, size_t size)
{
    FILE *file = tmpfile();
    const int saved = dup(STDERR_FILENO);
    assert_true(file && saved >= 0);
    host.options.log = NULL;
    restart();
    dup2(fileno(file), STDERR_FILENO);
    moejit_status status = MOEJIT_OK;
    for (uint32_t tokens = 1; tokens <= 256 && status == MOEJIT_OK; tokens *= 16)
        status = run_tokens(tokens, NULL);
    dup2(saved, STDERR_FILENO);
    close(saved);
    const ssize_t got = pread(fileno(file), text, size - 1, 0);
    fclose(file);
    assert_ok(status);
    size_t lines = 0;
    text[got > 0 ? got : 0] = '\0';
    for (const char *c = text; *c; c++)
        lines += *c == '\n';
    return lines;
}

static void each_warning_reaches_stderr_once(void **state)
{
    (void)state;
    char text[16384];
    unsetenv("MOEJIT_LOG");
    assert_int_equal(run_buckets(text, sizeof text), 0);

    host.options.cache_dir = "/dev/null/my/cache";
    assert_int_equal(run_buckets(text, sizeof text), 1);
    assert_mentions(text, "moejit warning: not cached in /dev/null/my/cache");

    host.options.mode = MOEJIT_MODE_TUNE;
    host.options.alloc = lend_nothing;
    host.options.release = take_back;
    assert_int_equal(run_buckets(text, sizeof text), 2);
    assert_mentions(text, "the host's allocator can't lend");

    setenv("MOEJIT_LOG", "off", 1);
    assert_int_equal(run_buckets(text, sizeof text), 0);
    unsetenv("MOEJIT_LOG");
}

static void having_no_cache_is_a_warning_unless_it_was_chosen(void **state)
{
    (void)state;
    char text[4096];
    unsetenv("HOME");
    unsetenv("XDG_CACHE_HOME");
    unsetenv("MOEJIT_CACHE_DIR");
    host.options.cache_dir = "";
    assert_int_equal(run_buckets(text, sizeof text), 0);
    host.options.cache_dir = NULL;
    assert_int_equal(run_buckets(text, sizeof text), 1);
    assert_mentions(text, "MOEJIT_CACHE_DIR");
}

static void dependent_launch_can_be_switched_off(void **state)
{
    (void)state;
    static _Alignas(16) char memory[16];
    char key[MOEJIT_KEY_SIZE];
    const moejit_gemm_args args = {sizeof args,
                                   1,
                                   memory,
                                   .input = memory,
                                   .output = memory,
                                   .sorted = memory,
                                   .workspace = memory,
                                   .workspace_bytes = 1 << 20};
    host.desc.split_k = 2; /* which takes two launches */
    restart();
    assert_ok(moejit_gemm(host.plan, &args));
    assert_int_equal(fake.dependent_launches, 1);
    memcpy(key, kernel_of(host.plan, 1).key, sizeof key);

    host.options.disabled_families = "dependent-launch";
    restart();
    assert_ok(moejit_gemm(host.plan, &args));
    assert_int_equal(fake.launches, 4);
    assert_int_equal(fake.dependent_launches, 1);
    assert_string_equal(kernel_of(host.plan, 1).key, key);
}

static const char *starved_call;

static unsigned lack_memory(const char *call)
{
    return starved_call && !strcmp(call, starved_call) ? MJ_CUDA_ERROR_OUT_OF_MEMORY : 0;
}

static void give_back(void *calls)
{
    ++*(int *)calls;
    starved_call = NULL;
}

static void a_host_is_asked_for_the_memory_that_it_hoards(void **state)
{
    (void)state;
    static const char *const calls[] = {"cuLibraryLoadData", "cuKernelGetFunction",
                                        "cuStreamCreate", "cuGraphInstantiateWithFlags"};
    int asked;
    fake.on_call = lack_memory;
    starved_call = calls[0];
    assert_refused(run_tokens(1, NULL), MOEJIT_ERR_NO_MEMORY, "cannot load");

    host.options.mode = MOEJIT_MODE_TUNE;
    host.options.cache_dir = "";
    host.options.reclaim = give_back;
    host.options.user = &asked;
    for (size_t i = 0; i < MJ_COUNT(calls); i++) {
        restart();
        starved_call = calls[i];
        asked = 0;
        assert_ok(run_tokens(1, NULL));
        assert_int_equal(asked, 1);
        assert_int_equal(bucket_of(host.plan, 1).choice, MOEJIT_CHOICE_TUNED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(each_warning_reaches_stderr_once),
        host_test(having_no_cache_is_a_warning_unless_it_was_chosen),
        host_test(dependent_launch_can_be_switched_off),
        host_test(a_host_is_asked_for_the_memory_that_it_hoards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
