/* `moejit bench` must refuse an output that came from the wrong expert, whichever one that is.
 * The linker sends its calls through the wrappers here, which move the weights along by `shift`
 * experts, as a kernel with a wrong index would. */
#include "cli/bench/bench.h"
#include "support/gpu.h"

enum { EXPERTS = 8, N = 192, K = 64 };

static uint64_t shift, up_bytes, down_bytes;
static const moejit_plan *reference_plan;

/* NOLINTBEGIN(bugprone-reserved-identifier): these names are the linker's. */
moejit_status __real_moejit_gemm(moejit_plan *plan, const moejit_gemm_args *args);
moejit_status __real_moejit_layer(moejit_plan *plan, const moejit_layer_args *args);
moejit_status __wrap_mj_timer_replay(mj_timer *timer, mj_graph_exec graph, int untimed,
                                     double *samples, int timed);
moejit_status __wrap_moejit_gemm(moejit_plan *plan, const moejit_gemm_args *args);
moejit_status __wrap_moejit_layer(moejit_plan *plan, const moejit_layer_args *args);

moejit_status __wrap_moejit_gemm(moejit_plan *plan, const moejit_gemm_args *args)
{
    moejit_gemm_args moved = *args;
    moved.weights = (const char *)moved.weights + shift * up_bytes;
    return __real_moejit_gemm(plan, &moved);
}

moejit_status __wrap_moejit_layer(moejit_plan *plan, const moejit_layer_args *args)
{
    moejit_layer_args moved = *args;
    if (plan != reference_plan)
        moved.routed.down.weights = (const char *)moved.routed.down.weights + shift * down_bytes;
    return __real_moejit_layer(plan, &moved);
}

/* The fake driver would take minutes over the timed launches, which play no part in the check. */
moejit_status __wrap_mj_timer_replay(mj_timer *timer, mj_graph_exec graph, int untimed,
                                     double *samples, int timed)
{
    (void)timer, (void)graph, (void)untimed;
    memset(samples, 0, (size_t)timed * sizeof *samples);
    return MOEJIT_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const struct check_case {
    const char *name, *format;
    bool row_major, layer;
} cases[] = {
    {"a packed GEMM", "int4-g32"},
    {"a GEMM with a factor for each row", "nvfp4"},
    {"a GEMM in place", "bf16", .row_major = true},
    {"a packed layer", "int4-g32", .layer = true},
};

static void only_the_right_expert_passes(void **state)
{
    const struct check_case *c = *state;
    moejit_gemm_desc gemm = {sizeof gemm, EXPERTS, matrix_of(c->format, N, K), 1};
    gemm.weights.layout = c->row_major ? MOEJIT_LAYOUT_ROW_MAJOR : gemm.weights.layout;
    gemm.config = "generic";
    const moejit_layer_desc layer = bench_layer_desc(&gemm);
    up_bytes = c->row_major ? 2ul * N * K : moejit_matrix_bytes(&gemm.weights);
    down_bytes = c->layer ? moejit_matrix_bytes(&layer.routed.down.weights) : 0;

    moejit_plan *plan, *generic = NULL;
    assert_ok(c->layer ? moejit_layer_plan(gpu, &layer, &plan)
                       : moejit_gemm_plan(gpu, &gemm, &plan));
    if (c->layer)
        assert_ok(bench_generic_layer(gpu, layer, &generic));
    reference_plan = generic;

    const bench_method method = {.tokens = 1};
    bench_cell cell;
    for (shift = 0; shift < EXPERTS; shift++) {
        const moejit_status status = c->layer
                                         ? bench_time_layer(plan, generic, &layer, method, &cell)
                                         : bench_time_cell(gpu, plan, &gemm, method, &cell);
        if (shift == 0)
            assert_ok(status);
        else
            assert_refused(status, MOEJIT_ERR_DRIVER, "the output is wrong");
    }
    moejit_plan_destroy(plan);
    moejit_plan_destroy(generic);
}

static void no_two_of_the_most_experts_are_alike(void **state)
{
    (void)state;
    const moejit_gemm_desc desc = {sizeof desc, MOEJIT_MAX_EXPERTS,
                                   matrix_of("int4-g32", MJ_PATTERN_ROWS, K), 1};
    mj_gemm_shape shape;
    mj_workload w;
    assert_ok(mj_gemm_shape_init(&shape, &desc));
    assert_ok(mj_workload_create(&w, gpu, &shape, 1, (mj_rotation){0, 1, 1}, NULL));
    assert_ok(bench_make_experts_differ(&w, NULL));
    char *experts = must_alloc(w.copy_bytes);
    from_device(experts, w.args.weights, w.copy_bytes);
    for (size_t a = 0; a < desc.experts; a++)
        for (size_t b = 0; b < a; b++)
            if (!memcmp(experts + a * w.expert_bytes, experts + b * w.expert_bytes, w.expert_bytes))
                fail_with("experts %zu and %zu are alike", a, b);
    free(experts);
    mj_workload_destroy(&w);
}

int main(void)
{
    const struct CMUnitTest others[] = {cmocka_unit_test(no_two_of_the_most_experts_are_alike)};
    open_gpu();
    const int failed = run_table(only_the_right_expert_passes, cases, NULL, NULL) +
                       cmocka_run_group_tests(others, NULL, NULL);
    moejit_context_destroy(gpu);
    return failed != 0;
}
