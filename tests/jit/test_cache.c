/* Storing kernels in the cache, and finding them again. */
#include "cuda/driver.h"
#include "first_run.h"
#include "jit/entry.h"
#include "jit/templates.h"

#include <unistd.h>

static void a_second_process_needs_no_compiler(void **state)
{
    (void)state;
    host.options.nvrtc_path = "/nonexistent";
    restart();
    assert_refused(run_tokens(1, NULL), MOEJIT_ERR_NO_COMPILER, "/nonexistent");
    host.options.nvrtc_path = NULL;
    assert_first_run(1, 0);
    assert_int_equal(kernel_of(host.plan, 1).state, MOEJIT_KERNEL_COMPILED);
    assert_mentions(host.log.data, kernel_of(host.plan, 1).key);
    host.options.nvrtc_path = "/nonexistent";
    assert_first_run(0, 1);
    assert_int_equal(kernel_of(host.plan, 1).state, MOEJIT_KERNEL_CACHED);
    assert_int_equal(count_files(host.cache, ".kernel", NULL), 1);
}

static void damaged_entries_are_misses(void **state)
{
    (void)state;
    char path[PATH_MAX];
    mj_buffer entry = {0};
    assert_first_run(1, 0);
    assert_int_equal(count_files(host.cache, ".kernel", path), 1);
    assert_ok(mj_read_file(path, SIZE_MAX, &entry));
    const size_t cuts[] = {0, 40, entry.size / 2, entry.size - 1},
                 flips[] = {0, 9, 17, 70, entry.size / 2, entry.size - 1};
    for (size_t i = 0; i < MJ_COUNT(cuts); i++) {
        assert_ok(mj_replace_file(path, entry.data, cuts[i]));
        assert_first_run(1, 0);
        assert_mentions(host.log.data, "ignoring");
    }
    for (size_t i = 0; i < MJ_COUNT(flips); i++) {
        entry.data[flips[i]] ^= 4;
        assert_ok(mj_replace_file(path, entry.data, entry.size));
        entry.data[flips[i]] ^= 4;
        assert_first_run(1, 0);
    }
    assert_first_run(0, 1);
    assert_refused(mj_entry_check(&entry, "00000000000000000000000000000000"), MOEJIT_ERR_CORRUPT,
                   "another kernel");
    mj_buffer_free(&entry);
}

static void copy_templates(const char *folder, const char *edited, const char *addition)
{
    for (const mj_template *t = mj_embedded_templates; t->path; t++) {
        char path[PATH_MAX];
        mj_buffer text = {0};
        mj_buffer_printf(&text, "%s%s", t->text, strcmp(t->path, edited) ? "" : addition);
        mj_path(path, "%s/%s", folder, t->path);
        assert_ok(mj_replace_file(path, text.data, text.size));
        mj_buffer_free(&text);
    }
}

static void the_key_follows_content_alone(void **state)
{
    (void)state;
    assert_first_run(1, 0);
    fake.multiprocessors = 99;
    host.desc.max_tokens = 77;
    copy_templates(host.options.template_dir = host.cache, "", "");
    assert_first_run(0, 1);

    copy_templates(host.cache, "base.cuh", " ");
    assert_first_run(1, 0);
    fake.sm = 89;
    assert_first_run(1, 0);
    host.desc.config = "skinny,blocks=1";
    assert_first_run(1, 0);

    copy_templates(host.cache, "gemm/epilogue/epilogue.cuh", "#error\n");
    restart();
    assert_refused(run_tokens(1, NULL), MOEJIT_ERR_COMPILE, "fake NVRTC: #error directive");
}

static void read_only_folders_come_first_and_stay_untouched(void **state)
{
    (void)state;
    char path[PATH_MAX], writable[PATH_MAX];
    assert_first_run(1, 0);
    make_folder(writable);
    mj_path(path, "/nonexistent::%s", host.cache);
    host.options.cache_path = path;
    host.options.cache_dir = writable;
    assert_first_run(0, 1);
    assert_int_equal(count_files(writable, "", NULL), 0);
    assert_ok(run_tokens(4096, NULL));
    assert_int_equal(count_files(writable, ".kernel", NULL), 1);
    assert_int_equal(count_files(host.cache, ".kernel", NULL), 1);
    remove_folder(writable);
}

static void a_failed_write_is_not_fatal(void **state)
{
    (void)state;
    host.options.cache_dir = "/dev/null/cache";
    assert_first_run(1, 0);
    assert_int_equal(info_of(host.context).kernels_unsaved, 1);
    assert_mentions(host.log.data, "/dev/null/cache");
}

static void the_environment_names_the_folder(void **state)
{
    (void)state;
    static const char *const steps[][3] = {{"HOME", "/h", "/h/.cache/moejit"},
                                           {"XDG_CACHE_HOME", "/x", "/x/moejit"},
                                           {"MOEJIT_CACHE_DIR", "/m", "/m"}};
    host.options.cache_dir = NULL;
    for (size_t i = 0; i < MJ_COUNT(steps); i++)
        unsetenv(steps[i][0]);
    assert_first_run(1, 0);
    assert_string_equal(info_of(host.context).cache_dir, "");
    for (size_t i = 0; i < MJ_COUNT(steps); i++) {
        setenv(steps[i][0], steps[i][1], 1);
        restart();
        assert_string_equal(info_of(host.context).cache_dir, steps[i][2]);
    }
}

static void compilers_coexist_and_the_driver_picks(void **state)
{
    (void)state;
    host.options.arch = "sm_90";
    host.options.device = MOEJIT_NO_DEVICE;
    restart();
    assert_ok(moejit_compile(
        &(moejit_compile_args){sizeof(moejit_compile_args), 1, &host.plan, &(uint32_t){1}, 1}));
    const moejit_kernel_info kernel = kernel_of(host.plan, 1);

    const mj_driver *driver;
    assert_ok(mj_driver_open(&driver));
    ((mj_driver *)driver)->version = 12040;
    host.options.device = MOEJIT_CURRENT_DEVICE;
    restart();
    assert_refused(run_tokens(1, NULL), MOEJIT_ERR_NO_COMPILER, "too new for a CUDA 12 driver");
    setenv("FAKE_NVRTC_VERSION", "12080", 1);
    assert_first_run(1, 0);
    assert_first_run(0, 1);
    unsetenv("FAKE_NVRTC_VERSION");
    ((mj_driver *)driver)->version = 13000;
    assert_int_equal(count_files(host.cache, ".kernel", NULL), 2);

    void *stats;
    uint64_t bytes;
    restart();
    assert_ok(moejit_dump(
        host.context,
        &(moejit_dump_args){sizeof(moejit_dump_args), MOEJIT_EMIT_STATS, .key = kernel.key}, &stats,
        &bytes));
    assert_mentions((char *)stats, "NVRTC 13.0");
    free(stats);
}

static void a_cache_warmed_without_a_gpu_serves_every_count(void **state)
{
    (void)state;
    host.options.mode = MOEJIT_MODE_CACHE_ONLY;
    restart();
    assert_refused(run_tokens(1, NULL), MOEJIT_ERR_NOT_CACHED, "moejit warm");

    moejit_context_options serving = host.options;
    host.options = (moejit_context_options){sizeof host.options, MOEJIT_NO_DEVICE, "sm_90",
                                            .cache_dir = host.cache};
    restart();
    assert_ok(moejit_compile(&(moejit_compile_args){sizeof(moejit_compile_args), 1, &host.plan}));
    host.options = serving;
    restart();
    for (uint32_t tokens = 1; tokens <= 8192; tokens++)
        assert_ok(run_tokens(tokens, NULL));
    assert_int_equal(fake.launches, 8192);
    assert_int_equal(info_of(host.context).kernels_compiled, 0);
}

static void a_miss_names_its_cause(void **state)
{
    (void)state;
    char path[PATH_MAX], templates[PATH_MAX];
    const moejit_context_options warming = host.options;
    assert_miss("holds no kernels");
    host.options.cache_dir = "";
    assert_miss("neither MOEJIT_CACHE_PATH nor MOEJIT_CACHE_DIR");
    host.options.cache_path = "/nonexistent";
    assert_miss("/nonexistent, which does not exist");

    host.options = warming;
    assert_first_run(1, 0);
    fake.sm = 80;
    assert_miss("warmed only for sm_90a. ");
    assert_mentions(moejit_last_error(), "moejit warm --arch sm_80 --cuda 13 --plan 'v1 gemm ");
    fake.sm = 90;
    host.desc.weights.n = 64;
    assert_miss("not warmed for this descriptor");
    assert_mentions(moejit_last_error(), " weights.n=64 ");
    host.desc.weights.n = 32;
    host.options.cuda_major = 12;
    assert_miss("compiled by NVRTC 13, which a CUDA 12 driver can't load");
    assert_mentions(moejit_last_error(), "--cuda 12");

    host.options = warming;
    make_folder(templates);
    copy_templates(host.options.template_dir = templates, "base.cuh", " ");
    assert_miss("other kernel templates");
    remove_folder(templates);
    host.options = warming;
    count_files(host.cache, ".kernel", path);
    assert_int_equal(truncate(path, 1000), 0);
    assert_miss("its checksum is wrong");
    assert_mentions(moejit_last_error(), path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(a_second_process_needs_no_compiler),
        host_test(damaged_entries_are_misses),
        host_test(the_key_follows_content_alone),
        host_test(read_only_folders_come_first_and_stay_untouched),
        host_test(a_failed_write_is_not_fatal),
        host_test(compilers_coexist_and_the_driver_picks),
        host_test(a_cache_warmed_without_a_gpu_serves_every_count),
        host_test(a_miss_names_its_cause),
        host_test(the_environment_names_the_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
