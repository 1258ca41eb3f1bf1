/* Which candidate wins a race, and which plans and GPUs reuse a stored winner. */
#include "favourite.h"
#include "gemm/params.h"
#include "moe/ops.h"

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

static bool skip_favourite(const char *kernel, const void *params)
{
    (void)params;
    return strcmp(kernel, favourite_kernel) != 0;
}

/* The default is checked first and leaves the right numbers in the output, so the tuner must clear
 * them before the next candidate. */
static void a_candidate_that_writes_nothing_loses(void **state)
{
    (void)state;
    start_tuning(1);
    fake.execute = true;
    fake.replay = false;
    fake.on_launch = skip_favourite;
    assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
    assert_string_not_equal(bucket_of(host.plan, TOKENS).config, favourite);
    assert_mentions(host.log.data, "is wrong (relative error inf)");

    /* A wrong candidate loses even when it is the default and the others are slower. */
    const moejit_bucket_info tuned = bucket_of(host.plan, TOKENS);
    snprintf(favourite_kernel, sizeof favourite_kernel, "%s", kernel_of(host.plan, TOKENS).name);
    host.options.cache_dir = "";
    restart();
    assert_string_equal(bucket_of(host.plan, TOKENS).config, tuned.config);
    assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
    assert_string_not_equal(bucket_of(host.plan, TOKENS).config, tuned.config);
}

static bool skip_candidates(const char *kernel, const void *params)
{
    (void)params;
    return strstr(kernel, "generic") || strstr(kernel, "compare");
}

static void if_all_are_wrong_none_is_stored(void **state)
{
    (void)state;
    start_tuning(1);
    fake.execute = true;
    fake.on_launch = skip_candidates;
    assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
    assert_mentions(host.log.data, "no candidate agrees");
    assert_int_equal(count_files(host.cache, ".txt", NULL), 0);
}

static double speeding_up(const char *kernel)
{
    (void)kernel;
    return favourite_microseconds *= 0.999;
}

/* Every launch is faster than the one before. If the candidates were timed one after another, the
 * last would seem the fastest by far. */
static void a_drifting_clock_does_not_displace_the_default(void **state)
{
    (void)state;
    start_tuning(100);
    fake.microseconds = speeding_up;
    const moejit_bucket_info before = bucket_of(host.plan, TOKENS);
    assert_runs(MOEJIT_CHOICE_TUNED, false);
    assert_string_equal(bucket_of(host.plan, TOKENS).config, before.config);
    assert_true(favourite_microseconds < 97);
}

enum { L2_BYTES = 64 << 10, MOST_EXPERTS_SEEN = 1024 };

static struct {
    const char *experts[MOST_EXPERTS_SEEN]; /* the weights that the favourite read */
    size_t count;
} seen;

static bool note_experts(const char *kernel, const void *params)
{
    const mj_gemm_params *p = params;
    if (strcmp(kernel, favourite_kernel) != 0)
        return true;
    const int32_t *ends = p->offsets;
    assert_int_equal(ends[host.desc.experts - 1], p->rows);
    for (uint32_t e = 0; e < host.desc.experts; e++) {
        const char *weights = p->weights.data + e * moejit_matrix_bytes(&host.desc.weights);
        bool is_new = ends[e] > (e ? ends[e - 1] : 0);
        for (size_t i = 0; i < seen.count; i++)
            is_new = is_new && seen.experts[i] != weights;
        if (is_new && seen.count < MOST_EXPERTS_SEEN)
            seen.experts[seen.count++] = weights;
    }
    return true;
}

static void timed_launches_read_more_weights_than_l2_holds(void **state)
{
    (void)state;
    fake.l2_bytes = L2_BYTES;
    host.desc.grouping = MOEJIT_GROUPING_OFFSETS;
    /* With 4 experts the tuner makes several copies of the weights. With 256, it allocates only
     * those that it reads. */
    for (host.desc.experts = 4; host.desc.experts <= 256; host.desc.experts *= 64) {
        restart();
        start_tuning(5);
        seen.count = 0;
        fake.on_launch = note_experts;
        assert_ok(moejit_plan_warm(host.plan, TOKENS, NULL));
        assert_true(seen.count * moejit_matrix_bytes(&host.desc.weights) >= 2ul * L2_BYTES);
    }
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

/* Tries many values in the descriptor's word at `offset`, and returns how many of them described a
 * different GEMM. */
static size_t vary_word(moejit_gemm_desc desc, size_t offset)
{
    moejit_plan *base, *other;
    size_t varied = 0;
    assert_ok(moejit_gemm_plan(host.context, &desc, &base));
    for (uint32_t value = 0; value <= 128; value += value < 20 ? 1 : 4) {
        memcpy((char *)&desc + offset, &value, sizeof value);
        if (moejit_gemm_plan(host.context, &desc, &other) != MOEJIT_OK)
            continue;
        const bool differs = memcmp((char *)&mj_gemm_shape_of(base)->desc + offset,
                                    (char *)&mj_gemm_shape_of(other)->desc + offset, 4) != 0;
        if (differs && !strcmp(base->identity, other->identity))
            fail_with("%u at byte %zu of the descriptor leaves the key as it is: %s", value, offset,
                      base->identity);
        varied += differs;
        moejit_plan_destroy(other);
    }
    moejit_plan_destroy(base);
    return varied;
}

/* The descriptor is varied word by word, so that a field added later is covered too. */
static void every_field_changes_the_key(void **state)
{
    (void)state;
#define AT(field) offsetof(moejit_gemm_desc, field)
    const moejit_matrix fp8 = {{MOEJIT_TYPE_E4M3}, MOEJIT_LAYOUT_ROW_MAJOR, 128, 128};
    const moejit_scaling mx = {MOEJIT_RECIPE_1X32}, row = {MOEJIT_RECIPE_ROW};
    const moejit_gemm_desc bases[] = {
        host.desc,
        {sizeof *bases, 4, host.desc.weights, .grouping = MOEJIT_GROUPING_BLOCKS, .block_rows = 16},
        {sizeof *bases, 4, fp8, .input_type = MOEJIT_TYPE_E4M3, .grouping = MOEJIT_GROUPING_OFFSETS,
         .input_scaling = mx, .weight_scaling = mx},
        {sizeof *bases, 4, fp8, .input_type = MOEJIT_TYPE_E4M3, .grouping = MOEJIT_GROUPING_BATCHED,
         .input_scaling = row, .weight_scaling = row},
        {sizeof *bases,
         4,
         {{MOEJIT_TYPE_BF16}, MOEJIT_LAYOUT_ROW_MAJOR, 64},
         .grouping = MOEJIT_GROUPING_K_OFFSETS,
         .rows = 64},
    };
    size_t fields = 0;
    for (size_t at = AT(experts); at < sizeof *bases; at += 4) {
        /* These fields don't change the best config: max_tokens and the buckets select winners, a
         * config overrides them, and `interleaved` describes only the source of the packing. */
        if (at == AT(max_tokens) || (at >= AT(bucket_count) && at < AT(block_rows)) ||
            at == AT(weights.interleaved))
            continue;
        size_t varied = 0;
        for (size_t i = 0; i < MJ_COUNT(bases); i++)
            varied += vary_word(bases[i], at);
        fields += varied > 0;
    }
    assert_true(fields >= 32);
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
        host_test(a_candidate_that_writes_nothing_loses),
        host_test(if_all_are_wrong_none_is_stored),
        host_test(a_drifting_clock_does_not_displace_the_default),
        host_test(timed_launches_read_more_weights_than_l2_holds),
        host_test(a_host_may_give_the_buckets),
        host_test(an_explicit_config_beats_a_winner),
        host_test(winners_belong_to_one_gpu_and_descriptor),
        host_test(every_field_changes_the_key),
        host_test(a_damaged_winner_is_tuned_again),
        host_test(an_old_winner_serves_until_it_is_retuned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
