/* Expands the table of elements for the host, and converts single numbers by their definitions. */
#include "formats/types.h"

#include <moejit/reference.h>

#include <math.h>
#include <string.h>

#define ID_NAMED(constant) constant
#define ID_UNNAMED(number) number

#define CHECK_ID(name, id, ...)                                                                    \
    _Static_assert((int)ID_##id == (int)MJ_ROW_OF_##name, #name ": a row's id must be its index");
MJ_ELEMENTS(CHECK_ID)

/* This switch never runs. It fails the build if moejit/core.h has a constant that no row names. */
#define CASE_NAMED(constant) case constant:
#define CASE_UNNAMED(number)
#define CASE(name, id, ...) CASE_##id
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
__attribute__((unused)) static void every_constant_has_a_row(moejit_type type)
{
    switch (type) {
        MJ_ELEMENTS(CASE) break;
    }
}
#pragma GCC diagnostic pop

/* Each load_NAME() gives the value of one number, which may be unaligned. */
#define LOAD(name, stored_type, value)                                                             \
    static double load_##name(const uint8_t *from)                                                 \
    {                                                                                              \
        stored_type x;                                                                             \
        memcpy(&x, from, sizeof x);                                                                \
        return (double)(value);                                                                    \
    }

static double e4m3_value(uint32_t code)
{
    const uint32_t exponent = code >> 3 & 15, mantissa = code & 7;
    if ((code & 0x7f) == 0x7f)
        return NAN;
    const double magnitude = (exponent ? (8 + mantissa) << (exponent - 1) : mantissa) * 0x1p-9;
    return code & 0x80 ? -magnitude : magnitude;
}

static const double e2m1_values[16] = {0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                       -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

static const int8_t iq4_values[] = {MJ_LEVELS_iq4};

LOAD(bf16, uint16_t, mj_bits_float((uint32_t)x << 16))
LOAD(f16, uint16_t, mj_f16_float(x))
LOAD(f32, float, x)
LOAD(e4m3, uint8_t, e4m3_value(x))
LOAD(e2m1, uint8_t, e2m1_values[x & 15])
LOAD(e8m0, uint8_t, x == 255 ? NAN : ldexp(1, x - 127))
LOAD(u8, uint8_t, x)
LOAD(i8, int8_t, x)
LOAD(i32, int32_t, x)
LOAD(u32, uint32_t, x)
LOAD(i64, int64_t, x)
LOAD(binary, uint8_t, x & 1 ? 1 : -1)
LOAD(ternary, uint8_t, (x & 3) - 1)
LOAD(iq4, uint8_t, iq4_values[x & 15])
LOAD(i6, uint8_t, (x & 63) - 32)
LOAD(u4, uint8_t, x & 15)
LOAD(odd4, uint8_t, 2 * (x & 15) + 1)

static double load_none(const uint8_t *from)
{
    (void)from;
    return 0;
}

/* An integer code is its own value, and a codebook's code has none without its column. A row of any
 * other kind needs a load_NAME() to compile. */
#define LOADER_CODEBOOK(name) load_none
#define LOADER_LEVELS(name) load_##name
#define LOADER_CODE(name) load_u8
#define LOADER_WIDE_FLOAT(name) load_##name
#define LOADER_SMALL_FLOAT(name) load_##name
#define LOADER_OTHER(name) load_##name

#define ENTRY(name, id, kind, bits, order) {#name, bits, MJ_ORDER_##order, LOADER_##kind(name)},
static const struct element {
    const char *name;
    uint32_t bits;
    mj_order order;
    double (*load)(const uint8_t *from);
} elements[] = {MJ_ELEMENTS(ENTRY)};

static const struct element *element_of(uint32_t type)
{
    static const struct element unknown = {"unknown", 0, MJ_ORDER_PLANES, load_none};
    return type < MJ_TYPE_COUNT ? &elements[type] : &unknown;
}

const char *moejit_type_name(uint32_t type)
{
    return element_of(type)->name;
}

uint32_t moejit_type_bits(uint32_t type)
{
    return element_of(type)->bits;
}

mj_order mj_order_of(uint32_t type)
{
    return element_of(type)->order;
}

uint32_t mj_type_named(const char *name)
{
    for (uint32_t type = 0; type < MJ_TYPE_COUNT; type++)
        if (!strcmp(elements[type].name, name))
            return type;
    return MOEJIT_TYPE_NONE;
}

uint32_t mj_integer_code_type(uint32_t bits)
{
    for (uint32_t type = 0; type < MJ_TYPE_COUNT; type++)
        if (mj_is_integer_code(type) && elements[type].bits == bits)
            return type;
    return MOEJIT_TYPE_NONE;
}

double mj_load_number(const void *array, uint32_t type, size_t index)
{
    const struct element *element = element_of(type);
    return element->load((const uint8_t *)array + index * ((element->bits + 7) / 8));
}

/* Returns the bits of a 16-bit float that has this many mantissa bits. It rounds straight from the
 * double, since going through an f32 would round twice. */
static uint16_t round_to_16_bits(double value, int mantissa)
{
    const int bias = (1 << (14 - mantissa)) - 1, infinity = (2 * bias + 1) << mantissa;
    const int sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value))
        return 0x7fff;
    if (fabs(value) >= ldexp(2, bias))
        return (uint16_t)(sign | infinity);
    const int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
    /* The implicit 1, and any carry from rounding, add into the exponent. */
    const int units = (int)nearbyint(ldexp(fabs(value), mantissa - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << mantissa) + units));
}

static uint8_t e4m3_code(double value)
{
    if (isnan(value))
        return 0x7f;
    const double size = fmin(fabs(value), 448);
    const int exponent = size < 0x1p-6 ? -6 : ilogb(size);
    return (uint8_t)((signbit(value) ? 0x80 : 0) |
                     (8 * (exponent + 6) + (int)nearbyint(ldexp(size, 3 - exponent))));
}

void mj_store_number(void *array, uint32_t type, size_t index, double value)
{
    if (type == MOEJIT_TYPE_E4M3) {
        ((uint8_t *)array)[index] = e4m3_code(value);
    } else if (type == MOEJIT_TYPE_I8) {
        ((int8_t *)array)[index] =
            (int8_t)(isnan(value) ? 0 : nearbyint(fmax(-127, fmin(value, 127))));
    } else if (type == MOEJIT_TYPE_F32) {
        const float single = (float)value;
        memcpy((char *)array + 4 * index, &single, 4);
    } else {
        const uint16_t half = round_to_16_bits(value, type == MOEJIT_TYPE_F16 ? 10 : 7);
        memcpy((char *)array + 2 * index, &half, 2);
    }
}

moejit_status moejit_convert(void *to, uint32_t to_type, const void *from, uint32_t from_type,
                             uint64_t count)
{
    if (!mj_is_wide_float(to_type) ||
        (!mj_is_wide_float(from_type) && moejit_type_bits(from_type) != 8))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "cannot convert %s to %s",
                       moejit_type_name(from_type), moejit_type_name(to_type));
    if (!count)
        return MOEJIT_OK;
    MJ_REQUIRE(to);
    MJ_REQUIRE(from);
    for (size_t i = 0; i < count; i++)
        mj_store_number(to, to_type, i, mj_load_number(from, from_type, i));
    return MOEJIT_OK;
}

double mj_error_bound(uint32_t input_type, uint32_t output_type)
{
    if (!mj_is_wide_float(input_type) || input_type == MOEJIT_TYPE_BF16 ||
        output_type == MOEJIT_TYPE_BF16)
        return 5e-3;
    return input_type == MOEJIT_TYPE_F16 || output_type == MOEJIT_TYPE_F16 ? 1e-3 : 1e-5;
}
