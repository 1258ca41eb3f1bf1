/* What tuning may do to a host: its streams, its graphs, its memory and its other ranks. */
#include "favourite.h"
#include "plan/plan.h"
#include "tune/timing.h"

static void *callers_stream;
static bool has_waited;

static unsigned note_wait(const char *call)
{
    (void)call;
    has_waited = has_waited || fake.last_waited == callers_stream;
    return 0;
}

static bool require_wait(const char *kernel, const void *params)
{
    (void)kernel, (void)params;
    assert_true(has_waited);
    return true;
}

static void tuning_waits_for_the_callers_stream(void **state)
{
    (void)state;
    mj_stream stream;
    start_tuning(5);
    assert_int_equal(fake_driver.cuStreamCreate(&stream, MJ_CU_STREAM_NON_BLOCKING), 0);
    callers_stream = stream;
    fake.on_call = note_wait;
    fake.on_launch = require_wait;
    assert_ok(run_tokens(TOKENS, stream));
    assert_int_equal(bucket_of(host.plan, TOKENS).choice, MOEJIT_CHOICE_TUNED);
    fake_driver.cuStreamDestroy(stream);
}

static void a_capture_never_tunes(void **state)
{
    (void)state;
    mj_timer timer;
    mj_cuda_graph graph;
    start_tuning(5);
    const mj_driver *cu = host.context->device.cu;
    assert_ok(mj_timer_open(&timer, &host.context->device));
    assert_ok(MJ_CU(cu, cuStreamBeginCapture, timer.stream, MJ_CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(run_tokens(TOKENS, timer.stream));
    assert_ok(run_tokens(TOKENS, timer.stream));
    assert_refused(moejit_plan_warm(host.plan, 0, timer.stream), MOEJIT_ERR_INVALID, "capturing");
    assert_int_equal(fake.launches + fake.waits + fake.allocations, 0);
    assert_int_equal(count_files(host.cache, ".txt", NULL), 0);
    assert_mentions(host.log.data, "untuned");

    assert_runs(MOEJIT_CHOICE_TUNED, true); /* on another stream, while the capture is open */
    assert_ok(MJ_CU(cu, cuStreamEndCapture, timer.stream, &graph));
    cu->cuGraphDestroy(graph);
    mj_timer_close(&timer);
}

static void *run_on_default_stream(void *status)
{
    *(moejit_status *)status = run_tokens(TOKENS, NULL);
    return NULL;
}

/* Tuning allocates and waits, which would spoil the capture. If the capturing stream is a blocking
 * one, the default stream is a part of it, and must not even be waited for. */
static void another_threads_capture_survives_a_first_run(void **state)
{
    (void)state;
    start_tuning(5);
    for (unsigned flags = 0; flags <= MJ_CU_STREAM_NON_BLOCKING; flags++) {
        mj_stream stream;
        mj_cuda_graph graph;
        pthread_t thread;
        moejit_status status;
        assert_int_equal(fake_driver.cuStreamCreate(&stream, flags), 0);
        assert_int_equal(fake_driver.cuStreamBeginCapture(stream, MJ_CU_STREAM_CAPTURE_MODE_GLOBAL),
                         0);
        assert_int_equal(pthread_create(&thread, NULL, run_on_default_stream, &status), 0);
        pthread_join(thread, NULL);
        assert_int_equal(status, MOEJIT_OK);
        assert_int_equal(info_of(host.context).buckets_tuned, flags);
        assert_int_equal(fake_driver.cuStreamEndCapture(stream, &graph), 0);
        fake_driver.cuGraphDestroy(graph);
        fake_driver.cuStreamDestroy(stream);
    }
}

static void a_graph_outlasts_later_tuning(void **state)
{
    (void)state;
    mj_stream stream;
    mj_cuda_graph graph;
    mj_graph_exec exec;
    start_tuning(5);
    const moejit_kernel_info captured = kernel_of(host.plan, 8);
    assert_int_equal(fake_driver.cuStreamCreate(&stream, MJ_CU_STREAM_NON_BLOCKING), 0);
    assert_int_equal(fake_driver.cuStreamBeginCapture(stream, MJ_CU_STREAM_CAPTURE_MODE_GLOBAL), 0);
    assert_ok(run_tokens(8, stream));
    assert_int_equal(fake_driver.cuStreamEndCapture(stream, &graph), 0);
    assert_int_equal(fake_driver.cuGraphInstantiateWithFlags(&exec, graph, 0), 0);

    assert_ok(run_tokens(8192, stream));
    assert_ok(run_tokens(8, stream));
    assert_int_equal(info_of(host.context).buckets_tuned, 2);
    moejit_plan_destroy(host.plan);
    host.plan = NULL;
    assert_int_equal(fake.live_allocations, 0); /* so the graph uses no memory of moejit's */
    assert_int_equal(fake.live_objects,
                     fake.loads + 2); /* every kernel, the stream and the graph */
    assert_int_equal(fake_driver.cuGraphLaunch(exec, stream), 0);
    assert_string_equal(fake.last_kernel, captured.name);
    fake_driver.cuGraphExecDestroy(exec);
    fake_driver.cuGraphDestroy(graph);
    fake_driver.cuStreamDestroy(stream);
}

static void with_32_mib_free_only_what_fits_is_tuned(void **state)
{
    (void)state;
    start_tuning(5);
    fake.free_bytes = 32 << 20;
    assert_runs(MOEJIT_CHOICE_TUNED, true);

    host.desc.experts = host.desc.top_k = 32;
    host.desc.weights = matrix_of("int4-g128", 1536, 2048); /* 50 MiB */
    restart();
    assert_runs(MOEJIT_CHOICE_DEFAULT, false);
    assert_mentions(host.log.data, "cannot allocate");
    assert_int_equal(count_files(host.cache, ".txt", NULL), 1);
    assert_int_equal(fake.live_allocations, 0);

    fake.free_bytes = 64 << 20;
    restart();
    assert_ok(run_tokens(TOKENS, NULL));
    assert_int_equal(bucket_of(host.plan, TOKENS).choice, MOEJIT_CHOICE_TUNED);
}

/* Each kernel has a speed of its own on each rank. */
static double time_on_rank(const char *kernel)
{
    uint64_t hash = seed;
    for (; *kernel; kernel++)
        hash = mj_random(&hash) + (uint8_t)*kernel;
    return mj_uniform(&hash, 5, 50);
}

static void ranks_with_other_winners_agree_on_the_workspace(void **state)
{
    (void)state;
    static _Alignas(16) char memory[16];
    char first[MOEJIT_CONFIG_SIZE] = "";
    bool differ = false;
    host.desc.split_k = 2;
    host.options.cache_dir = "";
    host.options.mode = MOEJIT_MODE_TUNE;
    fake.microseconds = time_on_rank;
    restart();
    const uint64_t bytes = moejit_plan_workspace_bytes(host.plan, 64);
    void *workspace = must_alloc(bytes);
    assert_true(bytes > 0);
    for (seed = 0; seed < 8; seed++) {
        restart();
        assert_ok(moejit_gemm(
            host.plan, &(moejit_gemm_args){sizeof(moejit_gemm_args), 64, memory, .input = memory,
                                           .output = memory, .sorted = memory,
                                           .workspace = workspace, .workspace_bytes = bytes}));
        assert_int_equal(moejit_plan_workspace_bytes(host.plan, 64), bytes);
        if (!seed)
            memcpy(first, bucket_of(host.plan, 64).config, sizeof first);
        differ = differ || strcmp(first, bucket_of(host.plan, 64).config) != 0;
    }
    free(workspace);
    assert_true(differ);
}

static void *lend_nothing(void *user, uint64_t bytes)
{
    *(uint64_t *)user += bytes;
    return NULL;
}

static void take_back(void *user, void *memory)
{
    fail_with("%p was never lent to %p", memory, user);
}

static void without_memory_the_default_stays_and_is_not_stored(void **state)
{
    (void)state;
    uint64_t asked = 0;
    start_tuning(5);
    fake.free_bytes = 4096;
    assert_runs(MOEJIT_CHOICE_DEFAULT, false);
    assert_mentions(host.log.data, "cannot allocate");

    fake.free_bytes = SIZE_MAX;
    host.options.alloc = lend_nothing;
    host.options.release = take_back;
    host.options.user = &asked;
    restart();
    assert_runs(MOEJIT_CHOICE_DEFAULT, false);
    assert_true(asked > 0);
    assert_int_equal(count_files(host.cache, ".txt", NULL), 0);
}

static void tuning_tries_again_once_there_is_memory(void **state)
{
    (void)state;
    start_tuning(5);
    host.options.cache_dir = "";
    for (int by_warming = 0; by_warming < 2; by_warming++) {
        restart();
        fake.free_bytes = 4096;
        assert_runs(MOEJIT_CHOICE_DEFAULT, false);
        fake.free_bytes = SIZE_MAX;
        assert_runs(MOEJIT_CHOICE_DEFAULT, false); /* It is too soon. */
        mj_slot *slot = &host.plan->slots[mj_bucket_of(&host.plan->buckets, TOKENS)];
        if (by_warming)
            assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
        else
            slot->retry_at -= slot->retry_wait;
        assert_runs(MOEJIT_CHOICE_TUNED, true);
    }
}

static void after_a_warm_call_only_another_tries_again(void **state)
{
    (void)state;
    start_tuning(5);
    fake.free_bytes = 4096;
    assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
    assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
    fake.free_bytes = SIZE_MAX;
    host.plan->slots[mj_bucket_of(&host.plan->buckets, TOKENS)].retry_at = 0;
    assert_runs(MOEJIT_CHOICE_DEFAULT, false);
    assert_ok(moejit_plan_warm(host.plan, 0, NULL));
    assert_runs(MOEJIT_CHOICE_TUNED, true);
}

/* DeepSeek-V3's gate and up in FP8 are 7 GiB, of which a token reads 224 MiB. */
static void one_token_borrows_only_the_experts_that_keep_l2_cold(void **state)
{
    (void)state;
    uint64_t asked = 0;
    fake.l2_bytes = 50 << 20;
    host.desc = (moejit_gemm_desc){sizeof host.desc,
                                   256,
                                   matrix_of("e4m3", 4096, 7168),
                                   8,
                                   .input_type = MOEJIT_TYPE_E4M3,
                                   .input_scaling = {MOEJIT_RECIPE_1X128},
                                   .weight_scaling = {MOEJIT_RECIPE_128X128}};
    host.desc.weights.layout = MOEJIT_LAYOUT_ROW_MAJOR;
    host.options.mode = MOEJIT_MODE_TUNE;
    host.options.alloc = lend_nothing;
    host.options.release = take_back;
    host.options.user = &asked;
    restart();
    assert_ok(moejit_plan_warm(host.plan, 1, NULL));
    assert_in_range(asked, 4ul * (50 << 20), 256 << 20);
}

static void after_a_warm_call_runs_only_launch(void **state)
{
    (void)state;
    host.desc.max_tokens = 100;
    start_tuning(5);
    assert_ok(moejit_plan_warm(host.plan, 0, NULL));
    assert_int_equal(info_of(host.context).buckets_tuned, 8);
    const fake_controls before = fake;
    for (uint32_t tokens = 1; tokens <= 100; tokens++)
        assert_ok(run_tokens(tokens, NULL));
    assert_int_equal(fake.launches, before.launches + 100);
    assert_int_equal(fake.loads + fake.allocations + fake.waits,
                     before.loads + before.allocations + before.waits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(tuning_waits_for_the_callers_stream),
        host_test(a_capture_never_tunes),
        host_test(another_threads_capture_survives_a_first_run),
        host_test(a_graph_outlasts_later_tuning),
        host_test(with_32_mib_free_only_what_fits_is_tuned),
        host_test(ranks_with_other_winners_agree_on_the_workspace),
        host_test(without_memory_the_default_stays_and_is_not_stored),
        host_test(tuning_tries_again_once_there_is_memory),
        host_test(after_a_warm_call_only_another_tries_again),
        host_test(one_token_borrows_only_the_experts_that_keep_l2_cold),
        host_test(after_a_warm_call_runs_only_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
