/* Each allocation fails in turn, and then each call of the driver and NVRTC. Kernels are recorded
 * but not run. The arguments are a checkpoint's folder and a GGUF file. */
#include "fake/fake.h"
#include "injector.h"
#include "support/layer_case.h"

#include <moejit/block.h>

#include <jansson.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TOKENS = 2 };

static const char *folder_path, *gguf_path;
static char cache[PATH_MAX], shards[PATH_MAX], indexed[PATH_MAX], scratch[PATH_MAX];
static _Alignas(16) char memory[1 << 16]; /* for kernels that are not run */

/* Rendering the templates takes many allocations, and each is one more run. So the linker gives
 * the library this table, whose texts are blank unless they matter. */
// NOLINTBEGIN(bugprone-reserved-identifier)
extern const mj_template __real_mj_embedded_templates[];
mj_template __wrap_mj_embedded_templates[MJ_MAX_TEMPLATES + 1];
// NOLINTEND(bugprone-reserved-identifier)

static void use_real_templates(bool real)
{
    for (size_t i = 0; __real_mj_embedded_templates[i].path; i++) {
        const mj_template *own = &__real_mj_embedded_templates[i];
        __wrap_mj_embedded_templates[i] = (mj_template){own->path, real ? own->text : "\n"};
    }
}

static moejit_context *open_context(moejit_mode mode, const char *cache_dir, const char *cache_path)
{
    const moejit_context_options options = {sizeof options, .mode = mode, .compile_threads = 1,
                                            .cache_dir = cache_dir, .cache_path = cache_path};
    moejit_context *context;
    STEP(moejit_context_create(&options, &context));
    return context;
}

static void close_all(moejit_context *context, moejit_plan *plan)
{
    STEP((moejit_plan_destroy(plan), moejit_context_destroy(context), MOEJIT_OK));
}

static moejit_plan *run_gemm(moejit_context *context)
{
    const moejit_gemm_desc desc = {sizeof desc, 2, matrix_of("int4-g32", 32, 512)};
    const moejit_gemm_args args = {sizeof args,     TOKENS,           memory,
                                   .input = memory, .output = memory, .sorted = memory};
    moejit_plan *plan;
    STEP(moejit_gemm_plan(context, &desc, &plan));
    STEP(moejit_gemm(plan, &args));
    assert_string_equal(fake.last_kernel, kernel_of(plan, TOKENS).name);
    return plan;
}

static void *dump(moejit_context *context, moejit_plan *plan, moejit_emit emit)
{
    void *text;
    uint64_t bytes;
    STEP(moejit_dump(context, &(moejit_dump_args){sizeof(moejit_dump_args), emit, plan, TOKENS},
                     &text, &bytes));
    return text;
}

/* Whichever call failed, a kernel that gets stored must be complete. The fake NVRTC gives a
 * kernel's source as its cubin. */
static void compile_and_store(void)
{
    make_folder(scratch);
    use_real_templates(true);
    moejit_context *context = open_context(MOEJIT_MODE_DEFAULT, scratch, "");
    use_real_templates(false);
    moejit_plan *plan = run_gemm(context);
    char *source = dump(context, plan, MOEJIT_EMIT_SOURCE),
         *cubin = dump(context, plan, MOEJIT_EMIT_CUBIN),
         *ptx = dump(context, plan, MOEJIT_EMIT_PTX);
    assert_string_equal(source, cubin);
    assert_mentions(ptx, "fake PTX");
    assert_int_equal(count_files(scratch, ".kernel", NULL) + info_of(context).kernels_unsaved, 1);
    free(source);
    free(cubin);
    free(ptx);
    close_all(context, plan);
    remove_folder(scratch);
}

static char fastest_kernel[160];

static double invented_time(const char *kernel)
{
    return strcmp(kernel, fastest_kernel) ? 10 : 5;
}

/* A fault may leave the bucket untuned, but the default that it falls back to must never be stored
 * as the winner. */
static void tune_from(const char *cache_path)
{
    make_folder(scratch);
    moejit_context *context = open_context(MOEJIT_MODE_TUNE, scratch, cache_path);
    moejit_plan *plan = run_gemm(context);
    const bool tuned = bucket_of(plan, TOKENS).choice == MOEJIT_CHOICE_TUNED;
    assert_true(tuned || has_struck());
    assert_int_equal(!strcmp(fake.last_kernel, fastest_kernel), tuned);
    assert_int_equal(count_files(scratch, ".txt", NULL) + info_of(context).winners_unsaved, tuned);
    close_all(context, plan);
    remove_folder(scratch);
}

static void tune_cached(void)
{
    tune_from(cache);
}

static void compile_and_tune(void)
{
    tune_from("");
}

/* Weights in place take tensor maps, and a split of K takes a cluster. */
static void record_and_run_on_hopper(void)
{
    const moejit_context_options options = {sizeof options, .cache_dir = cache,
                                            .record_path = "/dev/null"};
    const moejit_gemm_desc desc = {sizeof desc,
                                   2,
                                   {{MOEJIT_TYPE_BF16}, MOEJIT_LAYOUT_ROW_MAJOR, 128, 512},
                                   .config = "hopper,split=2"};
    const moejit_gemm_args args = {sizeof args,     TOKENS,           memory,
                                   .input = memory, .output = memory, .sorted = memory};
    moejit_context *context;
    moejit_plan *plan;
    STEP(moejit_context_create(&options, &context));
    STEP(moejit_gemm_plan(context, &desc, &plan));
    STEP(moejit_gemm(plan, &args));
    assert_mentions(fake.last_kernel, "hopper");
    close_all(context, plan);
}

static void serve_from_the_cache(void)
{
    moejit_context *context = open_context(MOEJIT_MODE_CACHE_ONLY, "", cache);
    close_all(context, run_gemm(context));
}

static void run_layer(void)
{
    const layer_case c = {"",
                          "int4-g32",
                          4,
                          2,
                          TOKENS,
                          64,
                          32,
                          {.max_tokens = TOKENS, .router = {MOEJIT_SCORING_SOFTMAX}},
                          .shared_width = 32};
    const moejit_layer_desc desc = desc_of_layer(&c);
    const moejit_mlp_args weights = {.up.weights = memory, .down.weights = memory};
    const moejit_layer_args args = {sizeof args,
                                    TOKENS,
                                    memory,
                                    .output = memory + 1024,
                                    .routed = weights,
                                    .shared = weights,
                                    .logits = memory,
                                    .workspace = memory,
                                    .workspace_bytes = sizeof memory};
    moejit_context *context = open_context(MOEJIT_MODE_DEFAULT, cache, "");
    moejit_plan *plan;
    STEP(moejit_layer_plan(context, &desc, &plan));
    STEP(moejit_plan_warm(plan, TOKENS, NULL));
    const unsigned loads = fake.loads;
    STEP(moejit_layer(plan, &args));
    assert_int_equal(fake.loads, loads);
    close_all(context, plan);
}

/* With act-order, which takes host memory on either side. */
static void pack(void)
{
    enum { N = 8, K = 64, GROUP = 32 };
    static int32_t groups[K];
    static char packed[2][4096], expected[sizeof *packed];
    for (int i = 0; i < K; i++)
        groups[i] = i % (K / GROUP);
    const moejit_source source = {sizeof source,
                                  MOEJIT_ORIGIN_COMPRESSED_TENSORS,
                                  N,
                                  K,
                                  4,
                                  GROUP,
                                  .codes = {groups, NULL, MOEJIT_TYPE_I32, 2, {N, K / 8}},
                                  .scales = {groups, NULL, MOEJIT_TYPE_BF16, 2, {N, K / GROUP}},
                                  .group_index = {groups, NULL, MOEJIT_TYPE_I32, 1, {K}}};
    moejit_pack_args args = {sizeof args, 1, &source, expected, sizeof expected};
    assert_ok(moejit_pack(&args));
    args.packed = memset(packed, 0, sizeof packed);
    STEP(moejit_pack(&args));
    assert_memory_equal(packed[0], expected, sizeof expected);

    args.context = open_context(MOEJIT_MODE_DEFAULT, cache, "");
    STEP(moejit_malloc(args.context, sizeof expected, &args.packed));
    STEP(moejit_pack(&args));
    assert_string_equal(fake.last_kernel, "moejit_pack");
    STEP(moejit_copy(args.context, packed[1], args.packed, sizeof expected));
    moejit_free(args.context, args.packed);
    close_all(args.context, NULL);
}

static void load_checkpoint(const char *path, uint32_t group)
{
    moejit_checkpoint *checkpoint;
    moejit_layer_desc desc = {.struct_size = sizeof desc};
    moejit_load_args args = {sizeof args, .projection = MOEJIT_DOWN, .expert_count = 2,
                             .packed = memory, .packed_bytes = sizeof memory};
    STEP(moejit_checkpoint_open(path, &checkpoint));
    STEP(moejit_checkpoint_layer(checkpoint, &args.part, &desc));
    assert_int_equal(desc.routed.down.weights.format.group, group);
    args.context = open_context(MOEJIT_MODE_DEFAULT, cache, "");
    STEP(moejit_checkpoint_load(checkpoint, &args));
    close_all(args.context, NULL);
    moejit_checkpoint_close(checkpoint);
}

static void load_shards(void)
{
    load_checkpoint(shards, 64);
}

static void load_by_index(void)
{
    load_checkpoint(indexed, 64);
}

static void load_gguf(void)
{
    load_checkpoint(gguf_path, 32);
}

static void load_and_run_block(void)
{
    moejit_checkpoint *checkpoint;
    moejit_block *block;
    const moejit_block_options options = {.struct_size = sizeof options};
    assert_ok(moejit_checkpoint_open(folder_path, &checkpoint));
    moejit_context *context = open_context(MOEJIT_MODE_DEFAULT, cache, "");
    STEP(moejit_block_load(checkpoint, context, &options, &block));
    STEP(moejit_block_run(block, &(moejit_layer_args){sizeof(moejit_layer_args), 1, memory,
                                                      .output = memory + 1024}));
    STEP((moejit_block_destroy(block), MOEJIT_OK));
    close_all(context, NULL);
    moejit_checkpoint_close(checkpoint);
}

static const struct scenario {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    {"compile and store", compile_and_store},
    {"serve from the cache", serve_from_the_cache},
    {"tune cached kernels", tune_cached},
    {"compile and tune", compile_and_tune},
    {"record, and run on hopper", record_and_run_on_hopper},
    {"run a layer", run_layer},
    {"pack", pack},
    {"load shards", load_shards},
    {"load by an index", load_by_index},
    {"load GGUF", load_gguf},
    {"load and run a block", load_and_run_block},
};

static void survives_each_fault(void **state)
{
    const struct scenario *scenario = *state;
    scenario->run(); /* so that each run finds the same cache */
    const size_t allocations = fail_each(FAULT_ALLOCATION, scenario->run),
                 calls = fail_each(FAULT_CALL, scenario->run);
    print_message("failed %zu allocations and %zu calls\n", allocations, calls);
    assert_true(allocations > 0 && calls > 0);
}

static void the_scenarios_reach_every_function_of_the_driver(void **state)
{
    (void)state;
#define NAME(name, parameters) #name,
    static const char *const names[] = {MJ_DRIVER_FUNCTIONS(NAME)};
    /* Two functions serve only to open the driver, and a third is called only after a failure. */
    for (size_t i = 0; i < MJ_COUNT(names); i++)
        if (!has_ever_failed(names[i]) &&
            !mj_is_listed(names[i], "cuInit cuDeviceGetCount cuGetErrorString"))
            fail_with("no scenario calls %s", names[i]);
}

/* Fills the cache with the GEMM's candidates, and makes the second the fastest. */
static void prepare(void)
{
    moejit_context *context = open_context(MOEJIT_MODE_DEFAULT, cache, "");
    moejit_plan *plan = run_gemm(context), *second;
    char config[MOEJIT_CONFIG_SIZE];
    assert_ok(moejit_compile(&(moejit_compile_args){sizeof(moejit_compile_args), 1, &plan,
                                                    (uint32_t[]){TOKENS}, 1, .candidates = 1}));
    assert_ok(moejit_plan_candidate(plan, TOKENS, 1, config));
    assert_true(config[0]);
    assert_ok(
        moejit_gemm_plan(context,
                         &(moejit_gemm_desc){sizeof(moejit_gemm_desc), 2,
                                             matrix_of("int4-g32", 32, 512), .config = config},
                         &second));
    snprintf(fastest_kernel, sizeof fastest_kernel, "%s", kernel_of(second, TOKENS).name);
    fake.microseconds = invented_time;
    moejit_plan_destroy(second);
    close_all(context, plan);
}

/* Writes an index that puts every tensor of a safetensors file in a.safetensors. */
static void write_index(const char *path, const char *weights)
{
    mj_buffer file = {0};
    const char *name;
    json_t *entry;
    assert_ok(mj_read_file(weights, SIZE_MAX, &file));
    json_t *header = json_loads(file.data + 8, JSON_DISABLE_EOF_CHECK, NULL), *map = json_object();
    json_object_del(header, "__metadata__");
    json_object_foreach (header, name, entry)
        json_object_set_new(map, name, json_string("a.safetensors"));
    json_t *index = json_pack("{s:o}", "weight_map", map);
    assert_int_equal(json_dump_file(index, path, 0), 0);
    json_decref(index);
    json_decref(header);
    mj_buffer_free(&file);
}

/* The checkpoint, with its weights under a name that must be searched for. */
static void link_checkpoint(char folder[PATH_MAX], bool has_index)
{
    static const char *const names[][2] = {{"config.json", "config.json"},
                                           {"model.safetensors", "a.safetensors"}};
    char from[PATH_MAX], to[PATH_MAX];
    make_folder(folder);
    for (size_t i = 0; i < MJ_COUNT(names); i++) {
        mj_path(from, "%s/%s", folder_path, names[i][0]);
        mj_path(to, "%s/%s", folder, names[i][1]);
        assert_int_equal(symlink(from, to), 0);
    }
    mj_path(to, "%s/model.safetensors.index.json", folder);
    if (has_index)
        write_index(to, from);
}

static unsigned calls_left;

static unsigned fail_countdown(const char *name)
{
    (void)name;
    return calls_left-- == 0;
}

/* A process opens the driver only once, so each try needs a new process, and this test must run
 * before any other has opened it. */
static void a_driver_that_fails_to_open_is_named(void **state)
{
    (void)state;
    enum { NAMED, OPENED, WRONG };
    int status = 0;
    unsigned fault = 0;
    for (; WEXITSTATUS(status) == NAMED; fault++) {
        const pid_t child = fork();
        if (!child) {
            const mj_driver *driver;
            calls_left = fault;
            fake.on_call = fail_countdown;
            const moejit_status opened = mj_driver_open(&driver);
            const bool named =
                opened == MOEJIT_ERR_NO_DRIVER &&
                (strstr(moejit_last_error(), "driver") || strstr(moejit_last_error(), "failed"));
            const bool struck = calls_left > fault;
            /* It may also do without an optional function. */
            _exit(!struck ? OPENED : named || (!opened && !driver->cuFuncLoad) ? NAMED : WRONG);
        }
        assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status));
    }
    assert_int_equal(WEXITSTATUS(status), OPENED);
    assert_true(fault > 30);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest opening[] = {cmocka_unit_test(a_driver_that_fails_to_open_is_named)};
    const struct CMUnitTest closing[] = {
        cmocka_unit_test(the_scenarios_reach_every_function_of_the_driver)};
    if (argc != 3)
        return 2;
    int failed = cmocka_run_group_tests(opening, NULL, NULL);
#ifndef __SANITIZE_ADDRESS__
    puts("SKIPPED without AddressSanitizer: the check for leaks of host memory");
#endif
    folder_path = argv[1];
    gguf_path = argv[2];
    fake.execute = false;
    if (!access("/dev/shm", W_OK))
        setenv("TMPDIR", "/dev/shm", 1); /* each run syncs its files */
    make_folder(cache);
    link_checkpoint(shards, false);
    link_checkpoint(indexed, true);
    use_real_templates(false);
    prepare();
    failed += run_table(survives_each_fault, scenarios, NULL, NULL);
    failed += cmocka_run_group_tests(closing, NULL, NULL);
    remove_folder(cache);
    remove_folder(shards);
    remove_folder(indexed);
    return failed != 0;
}
