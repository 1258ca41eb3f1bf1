/* A layer's up and down are tuned together, where they are short enough for their overlap to
 * matter. */
#include "support/host.h"
#include "support/layer_case.h"

enum { EXPERTS = 4, FEW_TOKENS = 4, MANY_TOKENS = 1024 };

static moejit_plan *layer;
static char default_down[160];
static unsigned loans_left;

static bool is_up(const char *kernel)
{
    return strstr(kernel, "_n1024_k256");
}

/* Alone, down's default is the fastest of its candidates. Right after up, it is the slowest. */
static double time_by_predecessor(const char *kernel)
{
    if (strcmp(kernel, default_down) != 0)
        return 10;
    return is_up(fake.last_kernel) ? 20 : 5;
}

static void *lend(void *user, uint64_t bytes)
{
    (void)user;
    if (!loans_left)
        return NULL;
    loans_left--;
    return must_alloc(bytes);
}

static void take_back(void *user, void *memory)
{
    (void)user;
    free(memory);
}

static moejit_plan *part_for(const char *name, uint32_t tokens)
{
    moejit_part_info part = {.struct_size = sizeof part};
    for (uint32_t i = 0;; i++) {
        assert_ok(moejit_plan_part(layer, i, &part));
        assert_non_null(part.name);
        if (!strcmp(part.name, name) && tokens <= part.last_tokens)
            return part.plan;
    }
}

/* Tunes down, and returns whether its default won. */
static bool default_wins(moejit_layer_desc options, uint32_t tokens)
{
    const moejit_layer_desc desc =
        desc_of_layer(&(layer_case){"", "int4-g128", EXPERTS, 2, 0, 256, 512, options});
    host.options.mode = MOEJIT_MODE_TUNE;
    restart();
    assert_ok(moejit_layer_plan(host.context, &desc, &layer));
    moejit_plan *up = part_for("routed.up", tokens);
    moejit_plan *down = part_for("routed.down", tokens);
    assert_true(is_up(kernel_of(up, tokens).name));
    snprintf(default_down, sizeof default_down, "%s", kernel_of(down, tokens).name);
    fake.microseconds = time_by_predecessor;

    assert_ok(moejit_plan_warm(down, tokens, NULL));
    assert_int_equal(bucket_of(down, tokens).choice, MOEJIT_CHOICE_TUNED);
    const bool wins = !strcmp(kernel_of(down, tokens).name, default_down);
    moejit_plan_destroy(layer);
    return wins;
}

static void a_short_down_is_timed_overlapping_up(void **state)
{
    (void)state;
    assert_false(default_wins((moejit_layer_desc){0}, FEW_TOKENS));
    assert_true(fake.dependent_launches > 0);
}

static void a_long_down_is_timed_alone(void **state)
{
    (void)state;
    assert_true(default_wins((moejit_layer_desc){0}, MANY_TOKENS));
}

static void a_down_that_follows_a_quantizer_is_timed_alone(void **state)
{
    (void)state;
    const moejit_layer_desc options = {
        .routed.down = {.input_type = MOEJIT_TYPE_E4M3, .input_recipe = MOEJIT_RECIPE_ROW}};
    assert_true(default_wins(options, FEW_TOKENS));
}

/* The first three loans are the candidate's operands, the reference's output and its sums. */
static void without_memory_for_up_down_is_still_tuned(void **state)
{
    (void)state;
    loans_left = 3;
    host.options.alloc = lend;
    host.options.release = take_back;
    assert_true(default_wins((moejit_layer_desc){0}, FEW_TOKENS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(a_short_down_is_timed_overlapping_up),
        host_test(a_long_down_is_timed_alone),
        host_test(a_down_that_follows_a_quantizer_is_timed_alone),
        host_test(without_memory_for_up_down_is_still_tuned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
