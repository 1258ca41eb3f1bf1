/* The quantizers and the swizzle write the reference's bytes. */
#include "desc/quantize.h"
#include "formats/random.h"
#include "support/gpu.h"
#include "support/shorthand.h"

#define BY(recipe) MOEJIT_RECIPE_##recipe

static const struct quantize_case {
    const char *name;
    uint32_t rows, k, input_type, output_type, recipe;
    uint32_t padding;
    bool given, by_column, not_finite;
} cases[] = {
    {"e4m3 by tensor", 300, 72, BF16, E4M3, BY(TENSOR)},
    {"e4m3 by a given scale", 5, 200, F16, E4M3, BY(TENSOR), .given = true},
    {"e4m3 by row", 7, 2600, BF16, E4M3, BY(ROW), 16, .not_finite = true},
    {"e4m3 by short rows", 70, 256, BF16, E4M3, BY(ROW), .not_finite = true},
    {"e4m3 by long rows", 5, 20000, F16, E4M3, BY(ROW)},
    {"e4m3 by 1x128", 9, 328, BF16, E4M3, BY(1X128), .by_column = true, .not_finite = true},
    {"e4m3 by 1x32", 9, 203, F32, E4M3, BY(1X32), 4, .not_finite = true},
    {"i8 by tensor", 5, 33, F32, I8, BY(TENSOR)},
    {"i8 by a given scale", 5, 64, BF16, I8, BY(TENSOR), .given = true},
    {"i8 by row", 7, 40, F16, I8, BY(ROW), .not_finite = true},
    {"i8 by 1x128", 9, 256, BF16, I8, BY(1X128)},
    {"i8 by 1x32", 70, 96, BF16, I8, BY(1X32)},
};

/* Row 1 is zeros and row 2 tiny; the rest span many exponents. */
static char *make_input(const struct quantize_case *c, size_t stride)
{
    char *input = memset(must_alloc(c->rows * stride), 0xff, c->rows * stride);
    uint64_t seed = c->k;
    for (size_t i = 0; i < (size_t)c->rows * c->k; i++) {
        const size_t row = i / c->k;
        const double size = row == 1 ? 0 : row == 2 ? 1e-38 : exp2(mj_uniform(&seed, -14, 6));
        const double odd = row == 3 ? INFINITY : NAN;
        mj_store_number(input + row * stride, c->input_type, i % c->k,
                        c->not_finite && (row == 3 || row == 4) && i % c->k == 33
                            ? odd
                            : size * mj_uniform(&seed, -1, 1));
    }
    return input;
}

static void assert_device_holds(const void *device, const void *expected, size_t bytes)
{
    void *got = must_alloc(bytes);
    from_device(got, device, bytes);
    assert_memory_equal(got, expected, bytes);
    free(got);
}

static void quantizes_as_the_reference(void **state)
{
    const struct quantize_case *c = *state;
    const size_t size = mj_type_bytes(c->input_type);
    const moejit_quantize_desc desc = {sizeof desc,
                                       c->k,
                                       c->input_type,
                                       c->output_type,
                                       c->recipe,
                                       c->given,
                                       .input_alignment =
                                           mj_alignment_of(c->k * size | c->padding, 16),
                                       .output_alignment = mj_alignment_of(c->k | c->padding, 16)};
    moejit_quantize_args host = {sizeof host, c->rows, .input_stride = c->k * size + c->padding,
                                 .output_stride = c->k + c->padding};
    mj_quantize_shape shape;
    assert_ok(mj_quantize_shape_init(&shape, &desc));
    const mj_extent extent = mj_extent_of(&shape.output, 0, c->rows, c->k);
    const size_t scale_bytes = mj_scales_bytes(&shape.output, &extent, (mj_cut){0}),
                 output_bytes = c->rows * host.output_stride - c->padding;
    char *input = make_input(c, host.input_stride);
    host.input = input;
    host.output = must_alloc(output_bytes);
    host.scales = must_alloc(scale_bytes);
    *(float *)host.scales = 0.1f;
    host.row_stride = c->by_column ? 4 : 0;
    host.block_stride = c->by_column ? 4ul * c->rows : 0;

    moejit_plan *plan;
    moejit_quantize_args device = host;
    assert_ok(moejit_quantize_plan(gpu, &desc, &plan));
    device.input = to_device(input, c->rows * host.input_stride - c->padding, desc.input_alignment);
    device.output = to_device(host.output, output_bytes, desc.output_alignment);
    device.scales = to_device(host.scales, scale_bytes, 4);
    device.workspace_bytes = moejit_plan_workspace_bytes(plan, c->rows);
    device.workspace = to_device(NULL, device.workspace_bytes, 16);
    assert_ok(moejit_quantize(plan, &device));
    assert_ok(moejit_reference_quantize(&desc, &host));
    assert_device_holds(device.scales, host.scales, scale_bytes);
    assert_device_holds(device.output, host.output, output_bytes);
    moejit_plan_destroy(plan);
    free(host.scales);
    free(host.output);
    free(input);
}

static void swizzles_as_the_reference_and_back(void **state)
{
    (void)state;
    enum {
        MATRICES = 2,
        ROWS = 131,
        COLUMNS = 7,
        PLAIN = MATRICES * ROWS * COLUMNS,
        SWIZZLED = MATRICES * 256 * 8
    };
    static uint8_t plain[PLAIN], swizzled[SWIZZLED];
    uint64_t seed = 1;
    mj_random_numbers(plain, I8, PLAIN, &seed);
    moejit_swizzle_args args = {sizeof args,   0, MATRICES, ROWS, COLUMNS, .from = plain,
                                .to = swizzled};
    assert_int_equal(MATRICES * moejit_swizzled_bytes(ROWS, COLUMNS), SWIZZLED);
    assert_ok(moejit_reference_swizzle(&args));

    moejit_plan *plan;
    assert_ok(moejit_swizzle_plan(gpu, &plan));
    args.from = to_device(plain, PLAIN, 1);
    args.to = to_device(NULL, SWIZZLED, 1);
    assert_ok(moejit_swizzle(plan, &args));
    assert_device_holds(args.to, swizzled, SWIZZLED);
    args.undo = 1;
    args.from = args.to;
    args.to = to_device(NULL, PLAIN, 1);
    assert_ok(moejit_swizzle(plan, &args));
    assert_device_holds(args.to, plain, PLAIN);
    moejit_plan_destroy(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(swizzles_as_the_reference_and_back, release_device_memory)};
    open_gpu();
    int failed = run_table(quantizes_as_the_reference, cases, NULL, release_device_memory);
    failed += cmocka_run_group_tests(tests, NULL, NULL);
    moejit_context_destroy(gpu);
    return failed != 0;
}
