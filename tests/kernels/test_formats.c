/* Runs every element and scheme of scales, and extreme codes and scales, through every family. */
#include "support/gemm_case.h"

/* Each integer and float in the table of elements runs under one scheme of scales. */
#define FORMAT_OF_CODE(name) #name "-g32-f16-zp",
#define FORMAT_OF_SMALL_FLOAT(name) #name "-row",
#define FORMAT_OF_WIDE_FLOAT(name) #name,
#define FORMAT_OF_LEVELS(name)
#define FORMAT_OF_CODEBOOK(name)
#define FORMAT_OF_OTHER(name)
#define FORMAT_OF(name, id, kind, ...) FORMAT_OF_##kind(name)

static const char *const formats[] = {
    MJ_ELEMENTS(FORMAT_OF)
    /* The other schemes of scales: */
    "int1-g32-f32",
    "int2-g16-f16",
    "int2-g64-f16-fzp",
    "int4-g48-f32-zp",
    "int4-g256",
    "int4-zp-row",
    "int4-bf16-fzp",
    "int8-g128",
    "int8-g64-f32-fzp",
    "int8-row",
    "e4m3-g128-f32",
    "mxfp8",
    "mxfp4",
    "nvfp4",
    "q4_1",
    "q5_0",
    "q5_1",
    "q4_k",
    "q5_k",
    "q6_k",
    "q2_k",
    "iq4_xs",
    "iq3_s",
    "iq2_xs",
};

/* The fake driver is too slow for these. It runs each GGUF type once, among the vectors. */
static const char *const gpu_formats[] = {
    "int3-g128",
    "int3-g64-f16-fzp",
    "int4-g32-u4-offset",
    "q3_k",
    "q1_0",
    "q2_0",
    "tq2_0",
    "iq4_nl",
    "iq3_xxs",
    "iq2_s",
    "iq2_xxs",
    "iq1_s",
    "iq1_m",
    "iq4-row",
    "iq3s-g128-f16",
};

static void set_bytes(void *array, size_t count, size_t period, uint8_t value)
{
    for (size_t i = 0; i < count; i += period)
        ((uint8_t *)array)[i] = value;
}

static void nan_codes(const mj_layout *layout, const moejit_plain *plain)
{
    ((uint8_t *)plain->codes)[3] = 0x7f;
    ((uint8_t *)plain->codes)[5 * layout->k + 70] = 0xff;
}

static void nan_scale(const mj_layout *layout, const moejit_plain *plain)
{
    ((uint8_t *)plain->scales)[mj_plain_sizes_of(layout).groups + 1] = 0xff;
}

static void least_powers(const mj_layout *layout, const moejit_plain *plain)
{
    set_bytes(plain->scales, mj_plain_sizes_of(layout).scales, 1, 0);
}

/* The scale is 2^127, so the codes are held to magnitudes up to 1.5, which keeps weights finite in
 * f32. */
static void greatest_powers(const mj_layout *layout, const moejit_plain *plain)
{
    set_bytes(plain->scales, mj_plain_sizes_of(layout).scales, 1, 254);
    for (size_t i = 0; i < mj_plain_sizes_of(layout).codes; i++)
        ((uint8_t *)plain->codes)[i] &= 0xb;
}

/* Along K, a third of the rows' scales climb from 2^-20 to beyond 2^20, and a third fall. Each row
 * has a scale of 0 too. The factors bring all the rows to about one size, so that each counts. */
static void sloping_scales(const mj_layout *layout, const moejit_plain *plain)
{
    const size_t groups = mj_plain_sizes_of(layout).groups;
    for (size_t i = 0; i < layout->n * groups; i++) {
        const size_t row = i / groups, group = i % groups;
        const int slope = (int)(row % 3) - 1, exponent = slope * ((int)(48 * group / groups) - 20);
        if (layout->scale_bits == 8)
            ((uint8_t *)plain->scales)[i] = group == row % groups ? 0 : (uint8_t)(127 + exponent);
        else
            mj_store_number(plain->scales, MOEJIT_TYPE_BF16, i,
                            group == row % groups ? 0 : ldexp(i % 2 ? 1.25 : -1.75, exponent));
        plain->factors[row] = slope ? 0x1p-20f : 1;
    }
}

static void nan_bf16_scale(const mj_layout *layout, const moejit_plain *plain)
{
    mj_store_number(plain->scales, MOEJIT_TYPE_BF16, mj_plain_sizes_of(layout).groups + 1, NAN);
}

static void subnormal_scales(const mj_layout *layout, const moejit_plain *plain)
{
    for (size_t i = 0; i < mj_plain_sizes_of(layout).scales; i++)
        ((uint8_t *)plain->scales)[i] &= 7;
    for (size_t i = 0; i < layout->n; i++)
        plain->factors[i] = 8;
}

/* The accumulator reaches 4096 * 16 * 6, which overflows f16. The global scale brings it to 384. */
static void sixes(const mj_layout *layout, const moejit_plain *plain)
{
    set_bytes(plain->codes, mj_plain_sizes_of(layout).codes, 1, 7);
    set_bytes(plain->scales, mj_plain_sizes_of(layout).scales, 1, 0x38);
    for (size_t i = 0; i < layout->n; i++)
        plain->factors[i] = 0x1p-10f;
}

static void scales_under_f16(const mj_layout *layout, const moejit_plain *plain)
{
    for (size_t i = 0; i < mj_plain_sizes_of(layout).scales / 4; i++)
        ((float *)plain->scales)[i] *= 0x1p-18f;
}

/* bf16 would round this zero point to 200. The codes stay close to it, so that error would be large
 * relative to the weights. */
static void fine_zero_points(const mj_layout *layout, const moejit_plain *plain)
{
    for (size_t i = 0; i < mj_plain_sizes_of(layout).zeros / 4; i++)
        ((float *)plain->zeros)[i] = 200.3f;
    for (size_t i = 0; i < mj_plain_sizes_of(layout).codes; i++)
        ((uint8_t *)plain->codes)[i] = 199 + ((uint8_t *)plain->codes)[i] % 4;
}

/* With positive scales and positive input, the errors of an MMA's truncating additions all have the
 * same sign, and so add up. */
static void centered_zero_points(const mj_layout *layout, const moejit_plain *plain)
{
    for (size_t i = 0; i < mj_plain_sizes_of(layout).scales / 4; i++) {
        ((float *)plain->scales)[i] = 0.01f;
        ((float *)plain->zeros)[i] = 0.5f;
    }
}

#define INPUT(name, value)                                                                         \
    static double name(size_t row, size_t column)                                                  \
    {                                                                                              \
        const double wave = sin((double)(row * 131 + column * column));                            \
        (void)wave;                                                                                \
        return value;                                                                              \
    }
INPUT(huge_input, 0x1p100 * wave)
INPUT(tiny_input, 0x1p-100 * wave)
INPUT(large_input, 0x1p15 * wave)
INPUT(sixteens, 16)
INPUT(positive_input, pow(wave, 4))

#define SHAPE 2, 1, 12, 32, 128
#define F16 .options = {.input_type = MOEJIT_TYPE_F16}
#define F32 .options = {.input_type = MOEJIT_TYPE_F32}

#define LONG 1, 1, 20, 40, 832
#define FAST_FP8(...)                                                                              \
    .options = {.input_type = MOEJIT_TYPE_E4M3,                                                    \
                .input_scaling = {MOEJIT_RECIPE_ROW},                                              \
                .fast_accumulation = 1,                                                            \
                __VA_ARGS__}

static const gemm_case extremes[] = {
    {"NaN codes", "e4m3-row", SHAPE, .edit_weights = nan_codes},
    {"NaN codes, f16", "e4m3-row", SHAPE, F16, .edit_weights = nan_codes},
    {"a NaN E8M0 scale", "mxfp4", SHAPE, .edit_weights = nan_scale},
    {"a NaN E4M3 scale", "nvfp4", SHAPE, .edit_weights = nan_scale},
    {"E8M0 0", "mxfp4", SHAPE, .edit_weights = least_powers, .input_at = huge_input},
    {"E8M0 0, f32", "mxfp8", SHAPE, F32, .edit_weights = least_powers, .input_at = huge_input},
    {"E8M0 254", "mxfp4", SHAPE, .edit_weights = greatest_powers, .input_at = tiny_input},
    {"a NaN bf16 scale", "int4-g64", SHAPE, .edit_weights = nan_bf16_scale},
    {"sloping bf16 scales", "int4-g128-row", LONG, .edit_weights = sloping_scales},
    {"sloping E8M0 scales", "e2m1-g32-e8m0-row", LONG, .edit_weights = sloping_scales},
    {"sloping scales, three consumers", "int4-g128-row", LONG,
     .options = {.config = "hopper,rows=48,consumers=3"}, .edit_weights = sloping_scales},
    {"sloping scales, two stages", "e2m1-g32-e8m0-row", LONG,
     .options = {.config = "hopper,rows=32,stages=2"}, .edit_weights = sloping_scales},
    {"FP8, sloping bf16 scales", "int4-g128-row", LONG, FAST_FP8(), .edit_weights = sloping_scales},
    {"FP8, sloping E8M0 scales", "e2m1-g32-e8m0-row", LONG, FAST_FP8(),
     .edit_weights = sloping_scales},
    {"FP8, split in a cluster", "mxfp4", LONG, FAST_FP8(.config = "hopper,rows=32,split=2")},
    {"FP8, the earlier layout", "mxfp4", LONG, FAST_FP8(), .earlier_layout = true},
    {"FP8, the earlier layout, promoted", "mxfp4", LONG, .earlier_layout = true,
     .options = {.input_type = MOEJIT_TYPE_E4M3, .input_scaling = {MOEJIT_RECIPE_1X128}}},
    {"FP8, zero points through f16", "int4-g64-f16-zp", LONG, FAST_FP8(.config = "skinny")},
    {"FP8, a NaN bf16 scale", "int4-g128", LONG, FAST_FP8(), .edit_weights = nan_bf16_scale},
    {"FP8, a NaN E8M0 scale", "mxfp4", LONG, FAST_FP8(), .edit_weights = nan_scale},
    {"subnormal E4M3 scales", "nvfp4", SHAPE, .edit_weights = subnormal_scales},
    {"subnormal E4M3 scales, f16", "nvfp4", SHAPE, F16, .edit_weights = subnormal_scales},
    {"sums beyond f16", "nvfp4", 1, 1, 1, 16, 4096, F16, .edit_weights = sixes,
     .input_at = sixteens},
    {"scales under f16's range", "int4-g32-f32", SHAPE, F16, .edit_weights = scales_under_f16,
     .input_at = large_input},
    {"one-sided sums", "int1-g64-f32-fzp", 1, 1, 2, 32, 8192, .edit_weights = centered_zero_points,
     .input_at = positive_input},
    {"one-sided sums, f16", "int1-g64-f32-fzp", 1, 1, 2, 32, 8192, F16,
     .edit_weights = centered_zero_points, .input_at = positive_input},
    {"a factor over super-scales", "int4-g32-u8-offset-row", SHAPE},
    {"a factor over 16-bit weights", "f16-row", SHAPE, F16},
    {"offsets that MMAs apply", "q2_k", SHAPE, .options = {.config = "skinny,rows=16"},
     .input_at = huge_input},
    {"fine zero points", "int8-g64-f32-fzp", SHAPE, .edit_weights = fine_zero_points},
};

/* The first tile has 8 rows, and the second so few that its spans are spread over the MMA's
 * columns. Between them, the formats have each size of scale with each number of spans. */
#define FEW(rows, type)                                                                            \
    1, 1, 8 + (rows), 36, 328,                                                                     \
        .options = {.input_type = MOEJIT_TYPE_##type, .config = "skinny,rows=8"}

static const gemm_case few_rows[] = {
    {"2 rows, 4 nibbles and offsets", "q2_k", FEW(2, BF16)},
    {"1 row, 4 nibbles and offsets", "q2_k", FEW(1, F32)},
    {"3 rows, too many for 4 spans", "q3_k", FEW(3, BF16)},
    {"2 rows, 4 bytes", "q3_k", FEW(2, F16)},
    {"2 rows, 4 halves and zero points", "int4-g16-f16-zp", FEW(2, BF16)},
    {"4 rows, 2 nibbles", "iq2_xxs", FEW(4, BF16)},
    {"3 rows, 2 bytes and offsets", "q4_k", FEW(3, BF16)},
    {"4 rows, 2 floats and fractions", "int4-g32-f32-fzp", FEW(4, F16)},
};

static void agrees(void **state)
{
    check_case(*state, false);
}

int main(void)
{
    static gemm_case cases[3 * (MJ_COUNT(formats) + MJ_COUNT(gpu_formats))];
    static char names[MJ_COUNT(cases)][64];
    size_t count = 0;
    open_gpu();
    for (size_t i = 0; i < (on_fake ? 3 * MJ_COUNT(formats) : MJ_COUNT(cases)); i++) {
        const uint32_t type = MOEJIT_TYPE_BF16 + i % 3;
        const size_t row = i / 3;
        const char *format =
            row < MJ_COUNT(formats) ? formats[row] : gpu_formats[row - MJ_COUNT(formats)];
        if (on_fake && i % 3 != row % 3) /* the fake driver is slow: one type for each format */
            continue;
        snprintf(names[count], sizeof *names, "%s on %s", format, moejit_type_name(type));
        cases[count] = (gemm_case){names[count],
                                   format,
                                   2,
                                   1,
                                   on_fake ? 10 : 150,
                                   on_fake ? 36 : 164,
                                   328,
                                   .options = {.input_type = type},
                                   .seed = i};
        count++;
    }
    precompile_cases(cases, count, false);
    precompile_cases(extremes, MJ_COUNT(extremes), false);
    precompile_cases(few_rows, MJ_COUNT(few_rows), false);
    const int failed =
        run_rows("formats", agrees, cases, count, sizeof *cases, NULL, release_device_memory) +
        run_table(agrees, extremes, NULL, release_device_memory) +
        run_table(agrees, few_rows, NULL, release_device_memory);
    moejit_context_destroy(gpu);
    return failed != 0;
}
