/* The kernels and the tuner under two habits of real hosts: generously padded lists, and little
 * free memory. */

#include "support/gemm_case.h"
#include "support/shorthand.h"

enum { EMPTY_BLOCKS = 3, SPARE_BLOCKS = 5 };

static const gemm_case padded_cases[] = {
    {"every family", "int4-g64", 2, 1, 4, 40, 128, .options = {BLOCKS(8)}},
    {"a copied input", "int4-g32-actorder", 3, 2, 9, 40, 128, ROUTE_INVALID,
     .options = {BLOCKS(4)}},
    {"widened operands", "e2m1", 2, 1, 5, 40, 96, .options = {BLOCKS(8), SWIZZLED(E2M1, 1X32)},
     IN_PLACE},
    {"the widened family, odd K", "e4m3", 2, 1, 5, 40, 160,
     .options = {BLOCKS(8), SCALED(E4M3, 1X32, 1X32), .config = "widened"}, IN_PLACE},
    {"a split K", "int4-g64", 2, 1, 4, 40, 256,
     .options = {BLOCKS(8), .split_k = 2, .config = "skinny"}},
    {"skinny's clusters", "int4-g64", 2, 1, 4, 40, 256,
     .options = {BLOCKS(8), .config = "skinny,cluster=2"}},
    {"hopper's clusters", "int4-g64", 2, 1, 4, 40, 256,
     .options = {BLOCKS(8), .config = "hopper,split=2"}},
};

/* A list with empty blocks in it must give the same result as the tightly padded list. */
static void extra_padding_changes_nothing(void **state)
{
    const gemm_case *c = *state;
    char configs[8][MOEJIT_CONFIG_SIZE];
    if (c->options.config && strcmp(c->options.config, "skinny") != 0 &&
        strcmp(info_of(gpu).arch, "sm_90a") != 0) {
        print_message("SKIPPED: this config needs sm_90a\n");
        skip();
    }
    gemm_data data;
    make_data(c, &data);
    const size_t rows = data.desc.block_rows,
                 tight = (size_t) * (const int32_t *)data.host.counts / rows;
    const size_t used = tight * (1 + EMPTY_BLOCKS), blocks = used + SPARE_BLOCKS;
    const int32_t count = (int32_t)(used * rows);
    int32_t *routes = must_alloc(4 * blocks * rows), *experts = must_alloc(4 * blocks);
    for (size_t slot = 0; slot < used * rows; slot++) {
        const size_t block = slot / rows, source = block / (1 + EMPTY_BLOCKS);
        experts[block] = data.host.block_experts[source];
        routes[slot] = block % (1 + EMPTY_BLOCKS) ? (int32_t)data.routes
                                                  : data.host.routes[source * rows + slot % rows];
    }

    moejit_gemm_desc exact = data.desc;
    moejit_gemm_args host = data.host;
    exact.output_type = MOEJIT_TYPE_F32;
    host.output = must_alloc(4 * data.rows * c->n);
    host.counts = &count;
    host.routes = routes;
    host.block_experts = experts;
    host.route_slots = data.device.route_slots = blocks * rows;
    assert_ok(moejit_reference_gemm(&exact, &host));
    assert_memory_equal(host.output, data.expected, 4 * data.rows * c->n);

    data.device.counts = to_device(&count, 4, 4);
    data.device.routes = to_device(routes, 4 * blocks * rows, 4);
    data.device.block_experts = to_device(experts, 4 * blocks, 4);
    for (size_t i = configs_of_case(c, false, configs); i-- > 0;)
        check_config(&data, configs[i]);
    free(host.output);
    free(routes);
    free(experts);
    free_data(&data);
}

static void *lend(void *total, uint64_t bytes)
{
    void *memory;
    *(uint64_t *)total += bytes;
    assert_ok(moejit_malloc(gpu, bytes, &memory));
    return memory;
}

static void take_back(void *total, void *memory)
{
    (void)total;
    moejit_free(gpu, memory);
}

static void fail_on_warning(void *total, uint32_t level, const char *message)
{
    (void)total;
    if (level == MOEJIT_LOG_WARNING)
        fail_with("%s", message);
}

/* Every candidate must agree with the generic kernel, though most experts have no weights. */
static void one_token_of_deepseek_tunes_in_a_gibibyte(void **state)
{
    (void)state;
    if (on_fake) {
        print_message("SKIPPED: too large to emulate; tests/tune checks what is borrowed\n");
        skip();
    }
    uint64_t borrowed = 0;
    moejit_context *context;
    const moejit_context_options options = {
        sizeof options, .mode = MOEJIT_MODE_TUNE, .cache_dir = "",  .log = fail_on_warning,
        .alloc = lend,  .release = take_back,     .user = &borrowed};
    moejit_gemm_desc descs[] = {{sizeof *descs, 256, matrix_of("e4m3", 4096, 7168), 8,
                                 .input_type = E4M3, .input_scaling = {MOEJIT_RECIPE_1X128},
                                 .weight_scaling = {MOEJIT_RECIPE_128X128}},
                                {sizeof *descs, 256, matrix_of("int4-g128", 7168, 2048), 8}};
    descs[0].weights.layout = MOEJIT_LAYOUT_ROW_MAJOR;
    assert_ok(moejit_context_create(&options, &context));
    for (size_t i = 0; i < MJ_COUNT(descs); i++) {
        moejit_plan *plan;
        borrowed = 0;
        assert_ok(moejit_gemm_plan(context, &descs[i], &plan));
        assert_ok(moejit_plan_warm(plan, 1, NULL));
        assert_int_equal(bucket_of(plan, 1).choice, MOEJIT_CHOICE_TUNED);
        assert_in_range(borrowed, 1, 1 << 30);
        moejit_plan_destroy(plan);
    }
    moejit_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_token_of_deepseek_tunes_in_a_gibibyte)};
    open_gpu();
    const int failed = run_table(extra_padding_changes_nothing, padded_cases, NULL, NULL) +
                       cmocka_run_group_tests(tests, NULL, NULL);
    moejit_context_destroy(gpu);
    return failed != 0;
}
