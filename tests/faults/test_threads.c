/* Threads share contexts, plans, a checkpoint and a cache folder, for ThreadSanitizer to watch.
 * Kernels are recorded but not run. The argument is a checkpoint. */
#include "support/host.h"
#include "util/error.h"

#include <moejit/checkpoint_reentrant.h>

#include <pthread.h>

enum { THREADS = 6, MOST_TOKENS = 4, BUCKETS = 3 };

static const char *checkpoint_path;
static moejit_checkpoint *checkpoint;
static moejit_plan *layer;
static moejit_block *block;
static _Alignas(16) char memory[1 << 17]; /* for kernels that are not run */

/* The fake driver's lock would order the threads, and so hide their races. */
const char *__tsan_default_suppressions(void); /* NOLINT(bugprone-reserved-identifier) */
const char *__tsan_default_suppressions(void)  /* NOLINT(bugprone-reserved-identifier) */
{
    return "called_from_lib:libcuda.so.1";
}

typedef struct worker {
    moejit_status (*work)(uint32_t index);
    uint32_t index;
    pthread_barrier_t *start;
    char error[512];
} worker;

static void *run_worker(void *argument)
{
    worker *w = argument;
    pthread_barrier_wait(w->start);
    if (w->work(w->index) != MOEJIT_OK)
        mj_append(w->error, sizeof w->error, "thread %u: %s", w->index, moejit_last_error());
    return NULL;
}

/* cmocka's assertions are for the main thread alone, so the others return a status. */
static void in_threads(moejit_status (*work)(uint32_t))
{
    pthread_t threads[THREADS];
    worker workers[THREADS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    for (uint32_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){work, i, &start};
        assert_int_equal(pthread_create(&threads[i], NULL, run_worker, &workers[i]), 0);
    }
    for (uint32_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
    for (uint32_t i = 0; i < THREADS; i++)
        assert_string_equal(workers[i].error, "");
}

static moejit_status inspect(uint32_t tokens)
{
    void *text;
    uint64_t bytes;
    char config[MOEJIT_CONFIG_SIZE];
    MJ_TRY(moejit_context_query(host.context, &(moejit_context_info){sizeof(moejit_context_info)}));
    MJ_TRY(moejit_plan_query(host.plan, tokens, &(moejit_bucket_info){sizeof(moejit_bucket_info)}));
    MJ_TRY(moejit_plan_kernel(host.plan, tokens, 0,
                              &(moejit_kernel_info){sizeof(moejit_kernel_info)}));
    MJ_TRY(moejit_plan_candidate(host.plan, tokens, 1, config));
    MJ_TRY(moejit_dump(
        host.context,
        &(moejit_dump_args){sizeof(moejit_dump_args), .plan = host.plan, .tokens = tokens}, &text,
        &bytes));
    free(text);
    return MOEJIT_OK;
}

static moejit_status use_gemm(uint32_t index)
{
    if (index == 0)
        MJ_TRY(moejit_plan_warm(host.plan, 0, NULL));
    if (index == 1)
        MJ_TRY(moejit_compile(&(moejit_compile_args){sizeof(moejit_compile_args), 1, &host.plan}));
    for (uint32_t round = 0; round < 4 * MOST_TOKENS; round++) {
        const uint32_t tokens = 1 + (index + round) % MOST_TOKENS;
        MJ_TRY(index % 3 == 2 ? inspect(tokens) : run_tokens(tokens, NULL));
    }
    return MOEJIT_OK;
}

static void threads_tune_each_bucket_of_a_plan_once(void **state)
{
    (void)state;
    host.options.mode = MOEJIT_MODE_TUNE;
    host.options.compile_threads = 4;
    host.options.log = NULL;
    host.desc.max_tokens = MOST_TOKENS;
    restart();
    in_threads(use_gemm);
    assert_int_equal(info_of(host.context).buckets_tuned, BUCKETS);
    assert_int_equal(info_of(host.context).kernels_compiled,
                     count_files(host.cache, ".kernel", NULL));
}

static moejit_status use_own_context(uint32_t index)
{
    moejit_context *context;
    moejit_plan *plan = NULL;
    MJ_TRY(moejit_context_create(&host.options, &context));
    moejit_status status = moejit_gemm_plan(context, &host.desc, &plan);
    if (status == MOEJIT_OK)
        status = moejit_plan_warm(plan, 1 + index % 2, NULL);
    moejit_plan_destroy(plan);
    moejit_context_destroy(context);
    return status;
}

static void contexts_share_a_cache_folder(void **state)
{
    (void)state;
    host.options.mode = MOEJIT_MODE_TUNE;
    host.options.log = NULL;
    in_threads(use_own_context);
    host.options.mode = MOEJIT_MODE_CACHE_ONLY;
    restart();
    for (uint32_t tokens = 1; tokens <= 2; tokens++) {
        assert_ok(run_tokens(tokens, NULL));
        assert_int_equal(bucket_of(host.plan, tokens).choice, MOEJIT_CHOICE_STORED);
    }
}

static moejit_status load_and_run_layer(uint32_t index)
{
    static _Alignas(16) char packed[THREADS][1 << 14];
    const moejit_mlp_args weights = {.up.weights = memory, .down.weights = packed[index]};
    moejit_layer_desc desc = {.struct_size = sizeof desc};
    moejit_plan *own;
    MJ_TRY(moejit_checkpoint_load(
        checkpoint,
        &(moejit_load_args){sizeof(moejit_load_args), .projection = MOEJIT_DOWN, .expert_count = 1,
                            .packed = packed[index], .packed_bytes = sizeof *packed,
                            .context = index % 2 ? host.context : NULL}));
    MJ_TRY(moejit_checkpoint_layer(checkpoint, &(moejit_part_of_layer){0}, &desc));
    MJ_TRY(moejit_layer_plan(host.context, &desc, &own));
    moejit_status status = MOEJIT_OK;
    for (uint32_t round = 0; round < 2 * MOST_TOKENS && status == MOEJIT_OK; round++)
        status = moejit_layer(round % 3 ? layer : own,
                              &(moejit_layer_args){sizeof(moejit_layer_args),
                                                   1 + (index + round) % MOST_TOKENS, memory,
                                                   .output = memory + 4096, .routed = weights,
                                                   .logits = memory, .workspace = memory,
                                                   .workspace_bytes = sizeof memory});
    moejit_plan_destroy(own);
    MJ_TRY(status);
    return moejit_block_run(block,
                            &(moejit_layer_args){sizeof(moejit_layer_args), 1 + index % MOST_TOKENS,
                                                 memory, .output = memory + 4096});
}

static void threads_share_a_checkpoint_and_a_layer(void **state)
{
    (void)state;
    moejit_layer_desc desc = {.struct_size = sizeof desc};
    host.options.log = NULL;
    restart();
    assert_ok(moejit_checkpoint_open(checkpoint_path, &checkpoint));
    assert_ok(moejit_checkpoint_layer(checkpoint, &(moejit_part_of_layer){0}, &desc));
    assert_ok(moejit_layer_plan(host.context, &desc, &layer));
    assert_ok(moejit_block_load(checkpoint, host.context,
                                &(moejit_block_options){sizeof(moejit_block_options)}, &block));
    in_threads(load_and_run_layer);
    moejit_block_destroy(block);
    assert_int_equal(fake.loads, info_of(host.context).kernels_compiled);
    moejit_plan_destroy(layer);
    moejit_checkpoint_close(checkpoint);
}

static moejit_status fail_in_own_way(uint32_t index)
{
    char name[16];
    moejit_format format;
    snprintf(name, sizeof name, "format%u", index);
    for (int round = 0; round < 1000; round++)
        if (moejit_format_parse(name, &format) == MOEJIT_OK || !strstr(moejit_last_error(), name))
            return MOEJIT_ERR_INVALID;
    return MOEJIT_OK;
}

static void each_thread_has_its_own_error(void **state)
{
    (void)state;
    in_threads(fail_in_own_way);
}

static void a_twin_keeps_its_message_whatever_fails_next(void **state)
{
    (void)state;
    moejit_error_message first, second, third = {"untouched"};
    moejit_format format;
    moejit_checkpoint *none;
    assert_int_equal(moejit_format_parse_r("first", &format, &first), MOEJIT_ERR_UNSUPPORTED);
    assert_int_equal(moejit_checkpoint_open_r("second", &none, &second), MOEJIT_ERR_IO);
    assert_int_equal(moejit_format_parse_r("unheard", &format, NULL), MOEJIT_ERR_UNSUPPORTED);
    assert_ok(moejit_format_parse_r("bf16", &format, &third));
    assert_mentions(first.text, "first");
    assert_mentions(second.text, "second");
    assert_string_equal(third.text, "untouched");
    assert_int_equal(moejit_matrix_bytes_r(&(moejit_matrix){format, 9, 1, 1}, &third), 0);
    assert_mentions(third.text, "layout");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        host_test(threads_tune_each_bucket_of_a_plan_once),
        host_test(contexts_share_a_cache_folder),
        host_test(threads_share_a_checkpoint_and_a_layer),
        cmocka_unit_test(each_thread_has_its_own_error),
        cmocka_unit_test(a_twin_keeps_its_message_whatever_fails_next),
    };
    checkpoint_path = argv[argc - 1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
