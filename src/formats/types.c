#include "formats/types.h"

#include "portable.h"

#include <moejit/reference.h>

#include <math.h>
#include <string.h>

static const struct type {
    const char *name;
    uint32_t bits;
} types[] = {
    [MOEJIT_TYPE_NONE] = {"none", 0}, [MOEJIT_TYPE_BF16] = {"bf16", 16},
    [MOEJIT_TYPE_F16] = {"f16", 16},  [MOEJIT_TYPE_F32] = {"f32", 32},
    [MOEJIT_TYPE_E4M3] = {"e4m3", 8}, [MOEJIT_TYPE_E2M1] = {"e2m1", 4},
    [MOEJIT_TYPE_E8M0] = {"e8m0", 8}, [MOEJIT_TYPE_U8] = {"u8", 8},
    [MOEJIT_TYPE_I8] = {"i8", 8},     [MOEJIT_TYPE_I32] = {"i32", 32},
    [MOEJIT_TYPE_U32] = {"u32", 32},  [MOEJIT_TYPE_I64] = {"i64", 64},
    [MOEJIT_TYPE_INT1] = {"int1", 1}, [MOEJIT_TYPE_INT2] = {"int2", 2},
    [MOEJIT_TYPE_INT4] = {"int4", 4}, [MOEJIT_TYPE_INT5] = {"int5", 5},
    [MOEJIT_TYPE_INT6] = {"int6", 6}, [MOEJIT_TYPE_INT8] = {"int8", 8},
};

const char *moejit_type_name(uint32_t type)
{
    return type < MJ_COUNT(types) ? types[type].name : "unknown";
}

uint32_t moejit_type_bits(uint32_t type)
{
    return type < MJ_COUNT(types) ? types[type].bits : 0;
}

uint32_t mj_type_named(const char *name)
{
    for (uint32_t type = 0; type < MJ_COUNT(types); type++)
        if (!strcmp(types[type].name, name))
            return type;
    return MOEJIT_TYPE_NONE;
}

uint32_t mj_integer_code_type(uint32_t bits)
{
    for (uint32_t type = MOEJIT_TYPE_INT1; mj_is_integer_code(type); type++)
        if (types[type].bits == bits)
            return type;
    return MOEJIT_TYPE_NONE;
}

static double e4m3_value(uint32_t code)
{
    const uint32_t exponent = code >> 3 & 15, mantissa = code & 7;
    if ((code & 0x7f) == 0x7f)
        return NAN;
    const double magnitude = (exponent ? (8 + mantissa) << (exponent - 1) : mantissa) * 0x1p-9;
    return code & 0x80 ? -magnitude : magnitude;
}

double mj_load_number(const void *array, uint32_t type, size_t index)
{
    static const double e2m1_values[16] = {0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                           -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    const uint8_t *bytes = array;
    uint16_t half;
    uint32_t word;
    int64_t wide;
    switch (type) {
    case MOEJIT_TYPE_BF16:
    case MOEJIT_TYPE_F16:
        memcpy(&half, bytes + 2 * index, 2);
        return type == MOEJIT_TYPE_F16 ? mj_f16_float(half) : mj_bits_float((uint32_t)half << 16);
    case MOEJIT_TYPE_F32:
    case MOEJIT_TYPE_I32:
    case MOEJIT_TYPE_U32:
        memcpy(&word, bytes + 4 * index, 4);
        return type == MOEJIT_TYPE_F32   ? mj_bits_float(word)
               : type == MOEJIT_TYPE_U32 ? (double)word
                                         : (int32_t)word;
    case MOEJIT_TYPE_I64: memcpy(&wide, bytes + 8 * index, 8); return (double)wide;
    case MOEJIT_TYPE_E4M3: return e4m3_value(bytes[index]);
    case MOEJIT_TYPE_E2M1: return e2m1_values[bytes[index] & 15];
    case MOEJIT_TYPE_E8M0: return bytes[index] == 255 ? NAN : ldexp(1, bytes[index] - 127);
    case MOEJIT_TYPE_I8: return (int8_t)bytes[index];
    default: return bytes[index];
    }
}

/* A 16-bit float with this many mantissa bits. Rounds once, straight from the double. */
static uint16_t narrow(double value, int mantissa)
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
        const uint16_t half = narrow(value, type == MOEJIT_TYPE_F16 ? 10 : 7);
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
