/* Checks the support table in docs/formats.md against the library, and that every candidate fits
 * its target. */
#include "support/testing.h"

static const char *const archs[] = {"sm_70", "sm_75", "sm_80",  "sm_86",
                                    "sm_89", "sm_90", "sm_100", "sm_120"};
static const uint32_t column_of_arch[] = {0, 1, 2, 2, 2, 3, 2, 2};

static const char *document;

static void check_candidates(moejit_context *context, moejit_gemm_desc desc)
{
    moejit_plan *plan, *fixed;
    char config[MOEJIT_CONFIG_SIZE];
    assert_ok(moejit_gemm_plan(context, &desc, &plan));
    desc.config = config;
    for (uint32_t tokens = 1; tokens <= 4096; tokens *= 4) {
        for (uint32_t i = 0;
             moejit_plan_candidate(plan, tokens, i, config) == MOEJIT_OK && config[0]; i++) {
            assert_ok(moejit_gemm_plan(context, &desc, &fixed));
            assert_string_equal(bucket_of(fixed, tokens).config, config);
            assert_true(kernel_of(fixed, tokens).shared_bytes <= info_of(context).shared_memory);
            moejit_plan_destroy(fixed);
        }
    }
    moejit_plan_destroy(plan);
}

/* A cell has a letter for each of bf16, f16 and f32 input: the initial of the default family for
 * large batches. */
static void check_cell(moejit_context *context, const char *format, const char *cell)
{
    char letters[8] = "";
    for (uint32_t type = MOEJIT_TYPE_BF16; type <= MOEJIT_TYPE_F32; type++) {
        const moejit_gemm_desc desc = {sizeof desc, 8, matrix_of(format, 1024, 1024),
                                       .input_type = type};
        moejit_plan *plan;
        assert_ok(moejit_gemm_supported(context, &desc));
        assert_ok(moejit_gemm_plan(context, &desc, &plan));
        mj_append(letters, sizeof letters, "%s%c", letters[0] ? " " : "",
                  bucket_of(plan, 4096).config[0] - 'a' + 'A');
        moejit_plan_destroy(plan);
        if (type == MOEJIT_TYPE_F32 || !strcmp(format, "bf16") || !strcmp(format, "int4-g128"))
            check_candidates(context, desc);
    }
    if (!strstr(cell, letters))
        fail_with("%s on %s is \"%s\", but the table says \"%s\"", format, info_of(context).arch,
                  letters, cell);
}

static void the_table_is_true(void **state)
{
    (void)state;
    mj_buffer text = {0};
    assert_ok(mj_read_file(document, 1 << 20, &text));
    const char *table = strstr(text.data, "| Format | sm_70 |");
    assert_non_null(table);
    for (size_t a = 0; a < MJ_COUNT(archs); a++) {
        moejit_context *context;
        size_t formats = 0;
        assert_ok(moejit_context_create(&(moejit_context_options){sizeof(moejit_context_options),
                                                                  MOEJIT_NO_DEVICE, archs[a],
                                                                  .cache_dir = ""},
                                        &context));
        for (const char *row = strstr(table, "\n| `"); row[1] == '|'; row = strchr(row + 1, '\n')) {
            char names[256], cell[64], format[64];
            const char *rest = mj_next_item(row + 1, "|", names, sizeof names);
            for (uint32_t column = 0; column <= column_of_arch[a]; column++)
                rest = mj_next_item(rest, "|", cell, sizeof cell);
            for (rest = names; (rest = mj_next_item(rest, " ,`", format, sizeof format)); formats++)
                check_cell(context, format, cell);
        }
        assert_true(formats >= 20);
        moejit_context_destroy(context);
    }
    mj_buffer_free(&text);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_table_is_true)};
    document = argv[argc - 1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
