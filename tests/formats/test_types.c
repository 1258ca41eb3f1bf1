/* The values and rounding of each type of number, and the names of types and formats. */
#include "formats/format.h"
#include "support/testing.h"

static void halves_survive_a_round_trip(void **state)
{
    (void)state;
    for (uint32_t type = MOEJIT_TYPE_BF16; type <= MOEJIT_TYPE_F16; type++) {
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
            uint16_t back;
            const double value = mj_load_number(&bits, type, 0);
            mj_store_number(&back, type, 0, value);
            assert_true(isnan(value) ? isnan(mj_load_number(&back, type, 0)) : back == bits);
        }
    }
}

static void rounding_goes_to_even(void **state)
{
    (void)state;
    static const struct {
        double value;
        uint32_t type;
        uint16_t bits;
    } cases[] = {
        {1 + 0x1p-8, MOEJIT_TYPE_BF16, 0x3f80},
        {1 + 0x3p-8, MOEJIT_TYPE_BF16, 0x3f82},
        {1 + 0x1p-8 + 0x1p-40, MOEJIT_TYPE_BF16, 0x3f81},
        {65519, MOEJIT_TYPE_F16, 0x7bff},
        {65520, MOEJIT_TYPE_F16, 0x7c00},
        {0x1p-25, MOEJIT_TYPE_F16, 0},
        {-0x3p-25, MOEJIT_TYPE_F16, 0x8002},
    };
    for (size_t i = 0; i < MJ_COUNT(cases); i++) {
        uint16_t bits;
        mj_store_number(&bits, cases[i].type, 0, cases[i].value);
        assert_int_equal(bits, cases[i].bits);
    }
}

static void bytes_have_their_defined_values(void **state)
{
    (void)state;
    assert_true(mj_load_number("\x7e", MOEJIT_TYPE_E4M3, 0) == 448);
    assert_true(mj_load_number("\x81", MOEJIT_TYPE_E4M3, 0) == -0x1p-9);
    assert_true(isnan(mj_load_number("\xff", MOEJIT_TYPE_E4M3, 0)));
    assert_true(mj_load_number("\x00", MOEJIT_TYPE_E8M0, 0) == 0x1p-127);
    assert_true(mj_load_number("\xfe", MOEJIT_TYPE_E8M0, 0) == 0x1p127);
    assert_true(isnan(mj_load_number("\xff", MOEJIT_TYPE_E8M0, 0)));
    assert_true(mj_load_number("\x0f", MOEJIT_TYPE_E2M1, 0) == -6);
}

static void names_read_back(void **state)
{
    (void)state;
    static const char *const names[] = {
        "int4-g128",     "int4-row", "int4-bf16", "int8-g32-f16-zp-actorder",
        "mxfp4",         "nvfp4",    "q6_k",      "f16",
        "q2_k",          "iq2_xxs",  "iq1_m",     "tq2_0",
        "iq4-g32-i6-row"};
    for (size_t i = 0; i < MJ_COUNT(names); i++) {
        const moejit_matrix matrix = matrix_of(names[i], 1, 1);
        assert_string_equal(mj_format_name(&matrix.format).text, names[i]);
    }
    const moejit_matrix q4_0 = matrix_of("Q4_0", 1, 1);
    assert_string_equal(mj_format_name(&q4_0.format).text, "int4-g32-f16");
}

static void every_element_has_its_name_and_width(void **state)
{
    (void)state;
    for (uint32_t type = 1; type < MJ_TYPE_COUNT; type++) {
        const char *name = moejit_type_name(type);
        const uint32_t bits = moejit_type_bits(type);
        moejit_format format;
        assert_int_equal(mj_type_named(name), type);
        if (mj_kind_of(type) == MJ_KIND_OTHER) {
            assert_refused(moejit_format_parse(name, &format), MOEJIT_ERR_UNSUPPORTED, name);
            continue;
        }
        assert_ok(moejit_format_parse(name, &format));
        assert_int_equal(format.element, type);
        if (mj_is_integer_code(type)) {
            assert_int_equal(name[strlen("int")] - '0', bits);
            assert_int_equal(mj_integer_code_type(bits), type);
        }
    }
    assert_string_equal(moejit_type_name(MJ_TYPE_COUNT), "unknown");
    assert_int_equal(moejit_type_bits(MJ_TYPE_COUNT), 0);
}

static void bad_names_are_refused(void **state)
{
    (void)state;
    static const char *const names[][2] = {
        {"", "unknown format"},
        {"int9-g128", "int9-g128"},
        {"int4-g0", "int4-g0"},
        {"int4-g24", "groups of 24"},
        {"int4-g32-g64", "unknown"},
        {"e2m1-g32-zp", "no zero"},
        {"iq3s-g32-actorder", "act-order"},
        {"iq4-g32-zp", "no zero"},
        {"int2-g64-u4", "groups of 16 or 32"},
        {"i32", "weights of type i32"},
        {"int4-g99999999999", "groups of"},
    };
    moejit_format format;
    for (size_t i = 0; i < MJ_COUNT(names); i++)
        assert_refused(moejit_format_parse(names[i][0], &format), MOEJIT_ERR_UNSUPPORTED,
                       names[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_survive_a_round_trip),
        cmocka_unit_test(rounding_goes_to_even),
        cmocka_unit_test(bytes_have_their_defined_values),
        cmocka_unit_test(names_read_back),
        cmocka_unit_test(bad_names_are_refused),
        cmocka_unit_test(every_element_has_its_name_and_width),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
