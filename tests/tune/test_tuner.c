#include "gemm/params.h"
#include "ops/context.h"
#include "support/host.h"
#include "tune/timing.h"

enum { TOKENS = 2 };

static char favourite[MOEJIT_CONFIG_SIZE], favourite_kernel[160];
static double favourite_microseconds, jitter;
static uint64_t seed;

static double invented_time(const char *kernel)
{
    return (strcmp(kernel, favourite_kernel) ? 10 : favourite_microseconds) *
           mj_uniform(&seed, 1 - jitter, 1 + jitter);
}

/* Candidate 1 takes this long, and the others 10 us. */
static void start_tuning(double microseconds)
{
    assert_ok(moejit_plan_candidate(host.plan, TOKENS, 1, favourite));
    host.desc.config = favourite;
    restart();
    snprintf(favourite_kernel, sizeof favourite_kernel, "%s", kernel_of(host.plan, TOKENS).name);
    favourite_microseconds = microseconds;
    jitter = 0;
    fake.microseconds = invented_time;
    host.desc.config = NULL;
    host.options.mode = MOEJIT_MODE_TUNE;
    restart();
}

static void assert_runs(moejit_choice choice, bool is_favourite)
{
    assert_ok(run_tokens(TOKENS, NULL));
    assert_int_equal(bucket_of(host.plan, TOKENS).choice, choice);
    assert_int_equal(!strcmp(fake.last_kernel, favourite_kernel), is_favourite);
}

static void the_fastest_wins_and_a_later_process_uses_it(void **state)
{
    (void)state;
    start_tuning(5);
    assert_runs(MOEJIT_CHOICE_TUNED, true);
    assert_string_equal(bucket_of(host.plan, TOKENS).config, favourite);
    for (host.options.mode = MOEJIT_MODE_TUNE; host.options.mode <= MOEJIT_MODE_CACHE_ONLY;
         host.options.mode++) {
        restart();
        fake.launches = 0;
        assert_runs(MOEJIT_CHOICE_STORED, true);
        assert_int_equal(fake.launches, 1);
        assert_int_equal(info_of(host.context).kernels_compiled, 0);
    }
    host.options = (moejit_context_options){sizeof host.options, MOEJIT_NO_DEVICE, "sm_90",
                                            .cache_dir = host.cache};
    restart();
    assert_string_equal(bucket_of(host.plan, TOKENS).config, favourite);
}

static void noise_does_not_displace_the_default(void **state)
{
    (void)state;
    start_tuning(10);
    jitter = 0.05;
    host.options.cache_dir = "";
    seed = 0;
    for (int round = 0; round < 20; round++) {
        restart();
        const moejit_bucket_info before = bucket_of(host.plan, TOKENS);
        assert_ok(run_tokens(TOKENS, NULL));
        assert_int_equal(bucket_of(host.plan, TOKENS).choice, MOEJIT_CHOICE_TUNED);
        assert_string_equal(bucket_of(host.plan, TOKENS).config, before.config);
    }
    favourite_microseconds = 8.5;
    restart();
    assert_runs(MOEJIT_CHOICE_TUNED, true);
}

static uint16_t spoiled_value;

static void spoil_favourite(const char *kernel, const void *params)
{
    const mj_gemm_params *p = params;
    if (!strcmp(kernel, favourite_kernel))
        memcpy(p->output.data + (size_t)(p->rows - 1) * p->output.stride + 62, &spoiled_value, 2);
}

static void a_fast_wrong_candidate_loses(void **state)
{
    (void)state;
    const uint16_t values[] = {0x7fff, 0x4100}; /* NaN and 8, in the last place alone */
    start_tuning(1);
    fake.execute = true;
    fake.after_kernel = spoil_favourite;
    host.options.cache_dir = "";
    for (size_t i = 0; i < MJ_COUNT(values); i++) {
        spoiled_value = values[i];
        restart();
        assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
        assert_int_equal(bucket_of(host.plan, TOKENS).choice, MOEJIT_CHOICE_TUNED);
        assert_string_not_equal(bucket_of(host.plan, TOKENS).config, favourite);
        assert_mentions(host.log.data, "is wrong");
    }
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

static void a_host_may_give_the_buckets(void **state)
{
    (void)state;
    host.desc.buckets = (const uint32_t[]){3, 100};
    host.desc.bucket_count = 2;
    restart();
    assert_int_equal(bucket_of(host.plan, 3).tokens, 3);
    assert_int_equal(bucket_of(host.plan, 4).tokens, 100);
    assert_int_equal(bucket_of(host.plan, 5000).tokens, 100);
    host.desc.buckets = (const uint32_t[]){3, 3};
    assert_refused(moejit_gemm_supported(host.context, &host.desc), MOEJIT_ERR_INVALID,
                   "buckets[1] is 3");
}

static void an_explicit_config_beats_a_winner(void **state)
{
    (void)state;
    start_tuning(5);
    assert_runs(MOEJIT_CHOICE_TUNED, true);
    host.desc.config = "generic";
    restart();
    assert_runs(MOEJIT_CHOICE_EXPLICIT, false);
    assert_mentions(fake.last_kernel, "moejit_generic_int4_g32_bf16");
}

static void winners_belong_to_one_gpu_and_descriptor(void **state)
{
    (void)state;
    start_tuning(5);
    assert_runs(MOEJIT_CHOICE_TUNED, true);
    moejit_gemm_desc *d = &host.desc;
    const struct {
        uint32_t *field, value;
    } changes[] = {
        {&d->experts, 5},
        {&d->top_k, 2},
        {&d->weights.n, 64},
        {&d->weights.k, 256},
        {&d->weights.format.group, 64},
        {&d->input_type, MOEJIT_TYPE_F16},
        {&d->output_type, MOEJIT_TYPE_F32},
        {&d->bias_type, MOEJIT_TYPE_F32},
        {&d->router_weights, 1},
        {&d->grouping, MOEJIT_GROUPING_LISTS},
        {&d->input_rows, MOEJIT_ROWS_ROUTE},
        {&d->output_rows, MOEJIT_ROWS_POSITION},
        {&d->input_alignment, 2},
        {&d->output_alignment, 2},
        {(uint32_t *)&fake.multiprocessors, 3},
        {&d->max_tokens, 9},
    };
    for (size_t i = 0; i < MJ_COUNT(changes); i++) {
        const uint32_t before = *changes[i].field;
        *changes[i].field = changes[i].value;
        restart();
        assert_int_equal(bucket_of(host.plan, TOKENS).choice, changes[i].field == &d->max_tokens
                                                                  ? MOEJIT_CHOICE_STORED
                                                                  : MOEJIT_CHOICE_DEFAULT);
        *changes[i].field = before;
    }
    assert_int_equal(bucket_of(host.plan, 2 * TOKENS).choice, MOEJIT_CHOICE_DEFAULT);
    fake.name = "Another fake";
    restart();
    assert_int_equal(bucket_of(host.plan, TOKENS).choice, MOEJIT_CHOICE_DEFAULT);
}

static void a_damaged_winner_is_tuned_again(void **state)
{
    (void)state;
    char path[PATH_MAX];
    mj_buffer text = {0};
    start_tuning(5);
    assert_runs(MOEJIT_CHOICE_TUNED, true);
    assert_int_equal(count_files(host.cache, ".txt", path), 1);
    assert_ok(mj_read_file(path, SIZE_MAX, &text));
    assert_mentions(text.data, favourite);
    const size_t sizes[] = {0, text.size / 2, text.size};
    strstr(text.data, "rows=")[5] ^= 1;
    for (size_t i = 0; i < MJ_COUNT(sizes); i++) {
        assert_ok(mj_replace_file(path, text.data, sizes[i]));
        restart();
        assert_runs(MOEJIT_CHOICE_TUNED, true);
    }
    mj_buffer_free(&text);
}

static void an_old_winner_serves_until_it_is_retuned(void **state)
{
    (void)state;
    start_tuning(5);
    host.context->jit.templates.hash[0] ^= 1; /* as if an older release had tuned */
    assert_runs(MOEJIT_CHOICE_TUNED, true);

    /* Cache-only mode has no kernel for it, and takes the default once that is there. */
    char first[MOEJIT_CONFIG_SIZE];
    assert_ok(moejit_plan_candidate(host.plan, TOKENS, 0, first));
    host.options.mode = MOEJIT_MODE_DEFAULT;
    host.desc.config = first;
    restart();
    assert_runs(MOEJIT_CHOICE_EXPLICIT, false);
    host.options.mode = MOEJIT_MODE_CACHE_ONLY;
    host.desc.config = NULL;
    restart();
    assert_runs(MOEJIT_CHOICE_DEFAULT, false);
    assert_mentions(host.log.data, "yields to the default");

    host.options.mode = MOEJIT_MODE_DEFAULT;
    restart();
    assert_runs(MOEJIT_CHOICE_STORED, true);
    host.options.mode = MOEJIT_MODE_TUNE;
    restart();
    assert_runs(MOEJIT_CHOICE_TUNED, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(the_fastest_wins_and_a_later_process_uses_it),
        host_test(noise_does_not_displace_the_default),
        host_test(a_fast_wrong_candidate_loses),
        host_test(a_capture_never_tunes),
        host_test(without_memory_the_default_stays_and_is_not_stored),
        host_test(after_a_warm_call_runs_only_launch),
        host_test(a_host_may_give_the_buckets),
        host_test(an_explicit_config_beats_a_winner),
        host_test(winners_belong_to_one_gpu_and_descriptor),
        host_test(a_damaged_winner_is_tuned_again),
        host_test(an_old_winner_serves_until_it_is_retuned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
