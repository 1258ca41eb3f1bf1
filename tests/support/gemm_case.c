/* Running a case, and checking its output. */
#include "support/gemm_case.h"

enum { MAX_CONFIGS = 24 };

void poison_output(const gemm_data *data)
{
    assert_ok(
        moejit_copy(gpu, data->device.output, data->initial.strided.data, data->output_bytes));
    assert_ok(mj_fill(&gpu->device, data->device.workspace, UNWRITTEN, data->device.workspace_bytes,
                      NULL));
    assert_ok(moejit_copy(gpu, NULL, NULL, 0));
}

static bool is_unwritten(const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (((const uint8_t *)bytes)[i] != UNWRITTEN)
            return false;
    return true;
}

static void check_nothing_else_written(const gemm_data *data, const char *config)
{
    const size_t n = data->c->n;
    char *rest = memcpy(must_alloc(data->output_bytes), data->output, data->output_bytes);
    for (size_t row = 0; row < data->rows; row++)
        for (size_t i = is_unwritten(data->expected + row * n, 4 * n) ? n : 0; i < n; i++)
            memset(output_at(data, rest, row, i), UNWRITTEN, mj_type_bytes(data->desc.output_type));
    const bool clean = is_unwritten(rest, data->output_bytes);
    free(rest);
    if (!clean)
        fail_with("%s wrote where it must not", config);
}

double check_output(gemm_data *data, const char *config)
{
    const gemm_case *c = data->c;
    const uint32_t type = data->desc.output_type;
    const double bound = mj_gemm_error_bound(&data->shape);
    double error = 0, norm = 0;
    from_device(data->output, data->device.output, data->output_bytes);
    check_nothing_else_written(data, config);
    for (size_t row = 0; row < data->rows; row++) {
        const float *expected = data->expected + row * c->n;
        const size_t written = is_unwritten(expected, 4ul * c->n) ? 0 : c->n;
        double row_error = 0, row_norm = 0;
        for (size_t i = 0; i < written; i++) {
            const double value = mj_load_number(output_at(data, data->output, row, i), type, 0);
            if (!isnan(value) != !isnan(expected[i]))
                fail_with("%s gives %g at [%zu, %zu], not %g", config, value, row, i, expected[i]);
            row_error += isnan(value) ? 0 : pow(value - expected[i], 2);
            row_norm += isnan(value) ? 0 : pow(expected[i], 2);
        }
        /* One wrong row would hide in the whole. A row is a small sample, so it gets some slack. */
        if ((written >= 16 || row_norm == 0) && !(sqrt(row_error) <= 4 * bound * sqrt(row_norm)))
            fail_with("%s has an error of %.2e in row %zu", config, sqrt(row_error / row_norm),
                      row);
        error += row_error;
        norm += row_norm;
    }
    if (!(sqrt(error) <= bound * sqrt(norm)))
        fail_with("%s has an error of %.2e, over %.0e", config, sqrt(error / norm), bound);
    return sqrt(error / norm);
}

void check_config(gemm_data *data, const char *config)
{
    moejit_plan *plan;
    moejit_gemm_desc desc = data->desc;
    desc.config = config;
    assert_ok(moejit_gemm_plan(gpu, &desc, &plan));
    poison_output(data);
    assert_ok(moejit_gemm(plan, &data->device));
    check_output(data, config);
    for (uint32_t run = 1; !on_fake && run < mj_or(data->c->runs, 2);
         run++) { /* on the fake, nothing races */
        void *again = must_alloc(data->output_bytes);
        poison_output(data);
        assert_ok(moejit_gemm(plan, &data->device));
        from_device(again, data->device.output, data->output_bytes);
        assert_memory_equal(again, data->output, data->output_bytes);
        free(again);
    }
    moejit_plan_destroy(plan);
}

size_t configs_of_case(const gemm_case *c, bool every_candidate, char configs[][MOEJIT_CONFIG_SIZE])
{
    static const char *const families[] = {"generic", "skinny",  "ampere",
                                           "hopper",  "flipped", "widened"};
    moejit_gemm_desc desc = desc_of_case(c);
    size_t count = 0;
    for (size_t i = 0; i < (c->options.config ? 1 : MJ_COUNT(families)); i++) {
        desc.config = c->options.config ? c->options.config : families[i];
        if (moejit_gemm_supported(gpu, &desc) == MOEJIT_OK)
            snprintf(configs[count++], MOEJIT_CONFIG_SIZE, "%s", desc.config);
    }
    if (c->options.config || !every_candidate)
        return count;

    moejit_plan *plan;
    desc.config = NULL;
    assert_ok(moejit_gemm_plan(gpu, &desc, &plan));
    for (uint32_t i = 0; moejit_plan_candidate(plan, c->tokens, i, configs[count]) == MOEJIT_OK &&
                         configs[count][0];
         i++)
        count++;
    moejit_plan_destroy(plan);
    return count;
}

void check_case(const gemm_case *c, bool every_candidate)
{
    char configs[MAX_CONFIGS][MOEJIT_CONFIG_SIZE];
    const size_t count = configs_of_case(c, every_candidate, configs);
    const moejit_gemm_desc desc = desc_of_case(c);
    mj_gemm_shape shape;
    assert_ok(mj_gemm_shape_init(&shape, &desc)); /* only an explicit config may be beyond a GPU */
    if (!count) {
        assert_true(moejit_gemm_supported(gpu, &desc) != MOEJIT_OK && !gpu->jit.target.has_wgmma);
        print_message("SKIPPED: %s\n", moejit_last_error());
        skip();
    }
    gemm_data data;
    make_data(c, &data);
    for (size_t i = 0; i < count; i++)
        check_config(&data, configs[i]);
    free_data(&data);
}

void precompile_cases(const gemm_case *cases, size_t count, bool every_candidate)
{
    moejit_plan **plans = must_alloc(count * MAX_CONFIGS * sizeof(moejit_plan *));
    uint32_t used = 0;
    for (const gemm_case *c = cases; c < cases + count && !on_fake; c++) {
        char configs[MAX_CONFIGS][MOEJIT_CONFIG_SIZE];
        moejit_gemm_desc desc = desc_of_case(c);
        const uint32_t bound = 1u << (32 - __builtin_clz(2 * c->tokens - 1)) >> 1;
        desc.buckets = &bound;
        desc.bucket_count = 1;
        for (size_t i = configs_of_case(c, every_candidate, configs); i-- > 0;) {
            desc.config = configs[i];
            assert_ok(moejit_gemm_plan(gpu, &desc, &plans[used++]));
        }
    }
    /* Each test reports its own kernel's error. */
    moejit_compile(&(moejit_compile_args){
        .struct_size = sizeof(moejit_compile_args), .plan_count = used, .plans = plans});
    for (uint32_t i = 0; i < used; i++)
        moejit_plan_destroy(plans[i]);
    free(plans);
}
