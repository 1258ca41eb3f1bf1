/* Offsets past 32 bits, with the default config. Sampled rows are checked, as `moejit bench` does.
 */
#include "cli/bench/bench.h"
#include "support/gpu.h"

static const struct size_case {
    const char *name, *format;
    uint32_t experts, top_k, tokens, n, k, input_rows;
    bool row_major;
} cases[] = {
    {"56000 tokens, top-8, hidden 7168: up", "int4-g128", 256, 8, 56000, 512, 7168,
     MOEJIT_ROWS_ROUTE},
    {"56000 tokens, top-8, hidden 7168: down", "int4-g128", 256, 8, 56000, 7168, 256,
     MOEJIT_ROWS_ROUTE},
    {"512 experts of 2048 x 4096, decode", "int4-g32", 512, 512, 1, 2048, 4096},
    {"512 experts of 2048 x 4096, prefill", "int4-g32", 512, 512, 64, 2048, 4096},
    {"512 bf16 experts of 2048 x 4096", "bf16", 512, 512, 16, 2048, 4096, .row_major = true},
};

static void sampled_rows_agree(void **state)
{
    const struct size_case *c = *state;
    moejit_gemm_desc desc = {sizeof desc, c->experts, matrix_of(c->format, c->n, c->k), c->top_k,
                             .input_rows = c->input_rows};
    desc.weights.layout = c->row_major ? MOEJIT_LAYOUT_ROW_MAJOR : desc.weights.layout;
    moejit_plan *plan;
    bench_cell cell;
    assert_ok(moejit_gemm_plan(gpu, &desc, &plan));
    const moejit_status status =
        bench_time_cell(gpu, plan, &desc, (bench_method){c->tokens}, &cell);
    moejit_plan_destroy(plan);
    if (status == MOEJIT_ERR_NO_MEMORY) {
        print_message("SKIPPED: %s\n", moejit_last_error());
        skip();
    }
    assert_ok(status);
    assert_true(cell.error > 0 && cell.error < 5e-3);
}

int main(void)
{
    open_gpu();
    const int failed = run_table(sampled_rows_agree, cases, NULL, NULL);
    moejit_context_destroy(gpu);
    return failed != 0;
}
