/* How runs fit into a host: empty work, nonsense on the device, graphs, tuning and threads. */

#include "support/gemm_case.h"
#include "support/shorthand.h"
#include "tune/timing.h"

#include <dlfcn.h>

static const gemm_case usual = {"", "int4-g64", 4, 2, 9, 40, 128, .options = {.router_weights = 1}};

static moejit_context *tuning_context(void)
{
    moejit_context *context;
    const moejit_context_options options = {.struct_size = sizeof options,
                                            .mode = MOEJIT_MODE_TUNE,
                                            .cache_dir = "",
                                            .arch = mj_getenv("MOEJIT_TEST_ARCH")};
    assert_ok(moejit_context_create(&options, &context));
    return context;
}

static void zero_tokens_need_no_pointers(void **state)
{
    (void)state;
    const moejit_gemm_desc desc = desc_of_case(&usual);
    moejit_plan *gemm, *sort;
    const uint64_t compiled = info_of(gpu).kernels_compiled;
    assert_ok(moejit_gemm_plan(gpu, &desc, &gemm));
    assert_ok(moejit_sort_plan(gpu, &(moejit_sort_desc){sizeof(moejit_sort_desc), 8}, &sort));
    assert_ok(moejit_sort(sort, &(moejit_sort_args){.struct_size = sizeof(moejit_sort_args)}));
    assert_ok(moejit_gemm(gemm, &(moejit_gemm_args){.struct_size = sizeof(moejit_gemm_args)}));
    assert_int_equal(info_of(gpu).kernels_compiled, compiled);
    moejit_plan_destroy(gemm);
    moejit_plan_destroy(sort);
}

static void scramble(const void *device, size_t words, uint64_t *seed)
{
    int32_t *values = must_alloc(4 * words);
    for (size_t i = 0; i < words; i++)
        values[i] =
            mj_random(seed) % 4 ? (int32_t)(mj_random(seed) % 24) - 3 : (int32_t)mj_random(seed);
    assert_ok(moejit_copy(gpu, (void *)device, values, device ? 4 * words : 0));
    free(values);
}

/* The buffers' guards are the assertion: a stray access fails the copy that follows. */
static void run_on_nonsense(const gemm_case *c, uint64_t *seed)
{
    char configs[5][MOEJIT_CONFIG_SIZE];
    gemm_data data;
    make_data(c, &data);
    for (size_t i = configs_of_case(c, false, configs); i-- > 0;) {
        moejit_plan *plan;
        data.desc.config = configs[i];
        assert_ok(moejit_gemm_plan(gpu, &data.desc, &plan));
        for (int round = 0; round < (on_fake ? 3 : 50); round++) {
            scramble(data.device.sorted, moejit_sorted_bytes(c->experts, c->top_k, c->tokens) / 4,
                     seed);
            scramble(data.device.offsets, c->experts, seed);
            scramble(data.device.counts, data.count_bytes / 4, seed);
            scramble(data.device.block_experts, data.device.route_slots / 16, seed);
            scramble(data.device.routes, mj_or(data.device.route_slots, data.routes), seed);
            scramble(data.device.destinations, data.routes, seed);
            assert_ok(moejit_gemm(plan, &data.device));
            from_device(data.output, data.device.output, data.output_bytes);
        }
        moejit_plan_destroy(plan);
    }
    free_data(&data);
}

static void nonsense_routing_stays_in_bounds(void **state)
{
    (void)state;
    static const gemm_case in_place[] = {
        {"", "e4m3", 4, 1, 20, 40, 64,
         .options = {OFFSETS, SWIZZLED(E4M3, 1X32), .scatter_add = I32}, IN_PLACE,
         .destinations = 5},
        {"", "e4m3", 4, 1, 288, 8, 0, .options = {K_OFFSETS(9), SWIZZLED(E4M3, 1X32)}, IN_PLACE},
    };
    uint64_t seed = 1;
    for (uint32_t grouping = 0; grouping <= MOEJIT_GROUPING_BLOCKS; grouping++) {
        gemm_case c = usual;
        c.options.grouping = grouping;
        c.options.block_rows = grouping == MOEJIT_GROUPING_BLOCKS ? 16 : 0;
        c.top_k = mj_groupings[grouping].is_batched ? 1 : c.top_k;
        c.k = grouping % 2 == 0 && grouping ? 100 : c.k; /* through the prepare step too */
        run_on_nonsense(&c, &seed);
    }
    for (size_t i = 0; i < MJ_COUNT(in_place); i++)
        run_on_nonsense(&in_place[i], &seed);
}

static void no_k_at_all_gives_zeros(void **state)
{
    (void)state;
    const gemm_case c = {"",      "bf16", 2, 1, 8, 8, 0, ROUTE_BY_SIZES, .options = {K_OFFSETS(3)},
                         IN_PLACE};
    gemm_data data;
    make_data(&c, &data);
    data.device.tokens = 0;
    data.device.weights = data.device.input = NULL;
    check_config(&data, "generic");
    free_data(&data);
}

static void first_call_tunes_and_equals_the_second(void **state)
{
    (void)state;
    const gemm_case c = {"", "int4-g32", 2, 1, 2, 32, 256};
    moejit_context *context = tuning_context();
    moejit_plan *plan;
    gemm_data data;
    make_data(&c, &data);
    assert_ok(moejit_gemm_plan(context, &data.desc, &plan));
    assert_ok(moejit_gemm(plan, &data.device));
    check_output(&data, "the first call");
    assert_int_equal(bucket_of(plan, c.tokens).choice,
                     gpu->jit.target.sm >= 80 ? MOEJIT_CHOICE_TUNED : MOEJIT_CHOICE_DEFAULT);

    void *first = memcpy(must_alloc(data.output_bytes), data.output, data.output_bytes);
    poison_output(&data);
    assert_ok(moejit_gemm(plan, &data.device));
    check_output(&data, "the second call");
    assert_memory_equal(first, data.output, data.output_bytes);
    free(first);
    free_data(&data);
    moejit_plan_destroy(plan);
    moejit_context_destroy(context);
}

/* The sort and the GEMM are first met inside the capture, and replay on ids written later. */
static void a_cold_capture_replays_on_new_routing(void **state)
{
    (void)state;
    const mj_driver *cu = gpu->device.cu;
    moejit_context *context = tuning_context();
    moejit_plan *sort, *gemm;
    mj_cuda_graph graph;
    mj_graph_exec exec;
    mj_timer timer;
    gemm_data data;
    make_data(&usual, &data);
    assert_ok(mj_timer_open(&timer, &gpu->device));
    moejit_sort_args args = {
        sizeof args, usual.tokens, to_device(NULL, 4 * data.routes, 4), .stream = timer.stream,
        .sorted_bytes = moejit_sorted_bytes(usual.experts, usual.top_k, usual.tokens)};
    data.device.sorted = args.sorted = to_device(NULL, args.sorted_bytes, 16);
    data.device.stream = timer.stream;
    assert_ok(moejit_sort_plan(
        context, &(moejit_sort_desc){sizeof(moejit_sort_desc), usual.experts, usual.top_k}, &sort));
    assert_ok(moejit_gemm_plan(context, &data.desc, &gemm));

    assert_ok(MJ_CU(cu, cuStreamBeginCapture, timer.stream, MJ_CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(moejit_sort(sort, &args));
    assert_ok(moejit_gemm(gemm, &data.device));
    assert_ok(MJ_CU(cu, cuStreamEndCapture, timer.stream, &graph));
    assert_ok(MJ_CU(cu, cuGraphInstantiateWithFlags, &exec, graph, 0));
    assert_int_equal(info_of(context).buckets_tuned, 0);
    moejit_plan_destroy(gemm); /* the graph outlives the plans */
    moejit_plan_destroy(sort);

    assert_ok(moejit_copy(gpu, (void *)args.ids, data.ids, 4 * data.routes));
    assert_ok(MJ_CU(cu, cuGraphLaunch, exec, timer.stream));
    assert_ok(MJ_CU(cu, cuStreamSynchronize, timer.stream));
    check_output(&data, "the replay");
    cu->cuGraphExecDestroy(exec);
    cu->cuGraphDestroy(graph);
    mj_timer_close(&timer);
    free_data(&data);
    moejit_context_destroy(context);
}

typedef struct captured {
    moejit_plan *plan;
    moejit_gemm_args args;
} captured;

static moejit_status enqueue_captured(void *data, size_t index, mj_stream stream)
{
    captured *c = data;
    (void)index;
    c->args.stream = stream;
    return moejit_gemm(c->plan, &c->args);
}

/* The two cases differ only in their offsets. The graph is captured on the first, and replayed with
 * the offsets of the second. */
static void replay_on_new_offsets(gemm_case c)
{
    gemm_case changed = c;
    gemm_data before, after;
    mj_graph_exec graph;
    mj_timer timer;
    memcpy(changed.sizes, (uint32_t[]){0, 32, 5, 0}, 4 * sizeof(uint32_t));
    make_data(&c, &before);
    make_data(&changed, &after);
    captured call = {.args = after.device};
    call.args.offsets = before.device.offsets;
    assert_ok(moejit_gemm_plan(gpu, &after.desc, &call.plan));
    assert_ok(mj_timer_open(&timer, &gpu->device));
    assert_ok(mj_timer_capture(&timer, enqueue_captured, &call, 1, &graph));
    for (int replay = 0; replay < 2; replay++) {
        poison_output(&after);
        assert_ok(MJ_CU(gpu->device.cu, cuGraphLaunch, graph, timer.stream));
        assert_ok(MJ_CU(gpu->device.cu, cuStreamSynchronize, timer.stream));
        assert_ok(moejit_copy(gpu, (void *)call.args.offsets, after.host.offsets, 4ul * c.experts));
    }
    check_output(&after, "the replay");
    mj_timer_discard(&timer, graph);
    mj_timer_close(&timer);
    moejit_plan_destroy(call.plan);
    free_data(&before);
    free_data(&after);
}

static void a_graph_replays_on_new_offsets(void **state)
{
    (void)state;
    replay_on_new_offsets((gemm_case){"",
                                      "e4m3",
                                      4,
                                      1,
                                      40,
                                      40,
                                      256,
                                      ROUTE_BY_SIZES,
                                      {13, 0, 20, 7},
                                      {OFFSETS, SCALED(E4M3, ROW, ROW), .scatter_add = I32},
                                      IN_PLACE,
                                      .destinations = 9});
    replay_on_new_offsets((gemm_case){
        "", "bf16", 4, 1, 40, 40, 0, ROUTE_BY_SIZES, {13, 0, 20, 7}, {K_OFFSETS(24)}, IN_PLACE});
}

typedef struct shared_run {
    moejit_plan *plan;
    moejit_gemm_args args;
    moejit_status status;
} shared_run;

static void *run_in_thread(void *argument)
{
    shared_run *run = argument;
    run->status = moejit_gemm(run->plan, &run->args);
    return NULL;
}

/* The threads start with no CUDA context, and race to ready the same bucket. */
static void threads_share_a_plan(void **state)
{
    (void)state;
    shared_run runs[4];
    pthread_t threads[MJ_COUNT(runs)];
    moejit_plan *plan;
    gemm_data data;
    make_data(&usual, &data);
    assert_ok(moejit_gemm_plan(gpu, &data.desc, &plan));
    for (size_t i = 0; i < MJ_COUNT(runs); i++) {
        runs[i] = (shared_run){plan, data.device};
        runs[i].args.output = to_device(NULL, data.output_bytes, 16);
    }
    for (size_t i = 0; i < MJ_COUNT(runs); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_in_thread, &runs[i]), 0);
    for (size_t i = 0; i < MJ_COUNT(runs); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < MJ_COUNT(runs); i++) {
        assert_ok(runs[i].status);
        data.device.output = runs[i].args.output;
        check_output(&data, "a thread");
    }
    moejit_plan_destroy(plan);
    free_data(&data);
}

static void a_plan_serves_a_second_cuda_context(void **state)
{
    (void)state;
    if (on_fake)
        skip();
    mj_result (*create)(mj_cuda_context *, unsigned, int), (*destroy)(mj_cuda_context);
    *(void **)&create = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxCreate_v2");
    *(void **)&destroy = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxDestroy_v2");
    const gemm_case c = {"", "int4-g128", 2, 1, 200, 64, 256}; /* needs the shared-memory opt-in */
    const moejit_gemm_desc desc = desc_of_case(&c);
    moejit_plan *plan;
    mj_cuda_context second;
    gemm_data data;
    assert_ok(moejit_gemm_plan(gpu, &desc, &plan));
    assert_ok(moejit_plan_warm(plan, c.tokens, NULL));
    assert_int_equal(create(&second, 0, gpu->device.handle), 0);
    make_data(&c, &data);
    assert_ok(moejit_gemm(plan, &data.device));
    check_output(&data, "the second context");
    free_data(&data);
    assert_int_equal(destroy(second), 0);
    moejit_plan_destroy(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zero_tokens_need_no_pointers),
        cmocka_unit_test(nonsense_routing_stays_in_bounds),
        cmocka_unit_test(first_call_tunes_and_equals_the_second),
        cmocka_unit_test(a_cold_capture_replays_on_new_routing),
        cmocka_unit_test(a_graph_replays_on_new_offsets),
        cmocka_unit_test(no_k_at_all_gives_zeros),
        cmocka_unit_test(threads_share_a_plan),
        cmocka_unit_test(a_plan_serves_a_second_cuda_context),
    };
    open_gpu();
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    moejit_context_destroy(gpu);
    return failed != 0;
}
