/* Makes seeded random weights and activations, for tuning, benchmarks and tests. */
#include "formats/random.h"

#include "util/numbers.h"

#include <math.h>
#include <string.h>

void mj_random_numbers(void *array, uint32_t type, size_t count, uint64_t *seed)
{
    for (size_t i = 0; i < count; i++) {
        if (type == MOEJIT_TYPE_I8 || type == MOEJIT_TYPE_E2M1)
            ((uint8_t *)array)[i] = (uint8_t)mj_random(seed);
        else
            mj_store_number(array, type, i, mj_uniform(seed, -1, 1));
    }
}

static double signed_near(double size, uint64_t *seed)
{
    return size * mj_uniform(seed, 0.5, 1.5) * (mj_random(seed) & 1 ? -1 : 1);
}

/* Draws the bits directly: any sign, any mantissa and one of three exponents. That is much quicker
 * than rounding a random double for each weight. */
static void random_floats(uint32_t type, const mj_layout *layout, uint64_t *seed, uint8_t *codes)
{
    uint32_t largest = 0;
    mj_store_number(&largest, type, 0, exp2(round(log2(2 / sqrt(layout->k)))));
    const uint32_t sign = 1u << (layout->bits - 1), bytes = layout->bits / 8,
                   one_exponent = sign >> (type == MOEJIT_TYPE_F16 ? 5 : 8);
    for (size_t i = 0; i < (size_t)layout->n * layout->k; i++) {
        const uint64_t bits = mj_random(seed);
        const uint32_t code =
            (uint32_t)((bits & sign) |
                       (largest - (bits >> 32) % 3 * one_exponent + (bits & (one_exponent - 1))));
        memcpy(codes + i * bytes, &code, bytes);
    }
}

void mj_random_vectors(const mj_layout *layout, uint64_t *seed, uint16_t *codes)
{
    const mj_codebook book = layout->codebook;
    uint64_t bits = 0;
    for (size_t i = 0; i < (size_t)layout->n * layout->k; i++) {
        const size_t weight = i % layout->k % book.vector;
        bits = weight ? bits : mj_random(seed);
        codes[i] = (uint16_t)(bits >> (64 - book.index_bits) |
                              (bits >> (book.is_signed ? weight : 0) & 1) << book.index_bits);
    }
}

/* About the distance from an element's least value to its greatest. */
static double range_of(uint32_t element)
{
    return element == MOEJIT_TYPE_IQ4                ? 256
           : mj_kind_of(element) == MJ_KIND_CODEBOOK ? (element == MOEJIT_TYPE_IQ1 ? 2 : 16)
                                                     : ldexp(1, (int)moejit_type_bits(element));
}

static void random_codes(const moejit_format *format, const mj_layout *layout, uint64_t *seed,
                         void *codes)
{
    const size_t count = (size_t)layout->n * layout->k;
    for (size_t i = 0; i < count; i++) {
        const uint8_t code = (uint8_t)(mj_random(seed) >> (64 - layout->bits));
        ((uint8_t *)codes)[i] =
            format->element == MOEJIT_TYPE_E4M3 && (code & 0x7f) == 0x7f ? 0 : code;
    }
}

static void random_scale(void *scales, uint32_t type, size_t index, double size, uint64_t *seed)
{
    if (mj_is_wide_float(type))
        mj_store_number(scales, type, index, signed_near(size, seed));
    else if (type == MOEJIT_TYPE_E8M0)
        ((uint8_t *)scales)[index] = (uint8_t)(126 + ilogb(size) + (int)(mj_random(seed) % 3));
    else if (type == MOEJIT_TYPE_E4M3)
        ((uint8_t *)scales)[index] = (uint8_t)(0x28 + mj_random(seed) % 0x18); /* 0.25 to 2 */
    else if (moejit_type_bits(type) % 8)
        ((uint8_t *)scales)[index] = (uint8_t)(mj_random(seed) % (1u << moejit_type_bits(type)));
    else if (type)
        ((uint8_t *)scales)[index] =
            (uint8_t)(mj_random(seed) % 64 - (type == MOEJIT_TYPE_I8 ? 32 : 0));
}

void mj_random_scales(void *array, uint32_t type, size_t count, uint64_t *seed)
{
    for (size_t i = 0; i < count; i++)
        random_scale(array, type, i, 1, seed);
}

static void random_zero(const moejit_format *format, const moejit_plain *plain, size_t index,
                        double codes, uint64_t *seed)
{
    const double zero = mj_uniform(seed, 0, codes);
    if (format->zero == MOEJIT_ZERO_INT)
        ((uint8_t *)plain->zeros)[index] = (uint8_t)zero;
    else if (format->zero == MOEJIT_ZERO_FLOAT)
        mj_store_number(plain->zeros, format->scale, index, zero - 0.5);
    else if (format->zero && mj_has_super_scales(format))
        random_scale(plain->zeros, format->scale, index, 1, seed);
    else if (format->zero)
        mj_store_number(plain->zeros, format->scale, index,
                        -zero * mj_load_number(plain->scales, format->scale, index));
}

void mj_random_plain(const moejit_format *format, const mj_layout *layout, uint64_t *seed,
                     const moejit_plain *plain)
{
    const mj_plain_sizes sizes = mj_plain_sizes_of(layout);
    const double codes = range_of(format->element), size = 4 / (codes * sqrt(layout->k));
    if (mj_is_wide_float(format->element))
        random_floats(format->element, layout, seed, plain->codes);
    else if (layout->codebook.vector)
        mj_random_vectors(layout, seed, plain->codes);
    else
        random_codes(format, layout, seed, plain->codes);
    for (size_t i = 0; i < layout->n * sizes.groups; i++) {
        random_scale(plain->scales, format->scale, i, size, seed);
        random_zero(format, plain, i, codes, seed);
    }
    for (size_t i = 0; i < sizes.super_scales / 2; i++)
        mj_store_number(plain->super_scales, MOEJIT_TYPE_F16, i, signed_near(size / 16, seed));
    for (size_t i = 0; i < sizes.super_zeros / 2; i++)
        mj_store_number(plain->super_zeros, MOEJIT_TYPE_F16, i,
                        signed_near(size * codes / 64, seed));
    /* Unquantized weights, and all scales but E4M3 ones, already bring the weights to their size.
     */
    const bool is_sized =
        layout->bits >= 16 || (format->scale && format->scale != MOEJIT_TYPE_E4M3);
    for (size_t i = 0; i < sizes.factors / 4; i++)
        plain->factors[i] = (float)signed_near(is_sized ? 1 : size, seed);
    /* An inside-out Fisher-Yates shuffle assigns the columns to their groups. */
    for (size_t column = 0; column < sizes.group_index / 4; column++) {
        const size_t other = mj_random(seed) % (column + 1);
        plain->group_index[column] = plain->group_index[other];
        plain->group_index[other] = (int32_t)(column / layout->group);
    }
}

moejit_status mj_random_expert(const moejit_matrix *matrix, uint64_t seed, void *expert)
{
    mj_layout layout;
    moejit_plain plain;
    MJ_TRY(mj_matrix_layout(matrix, &layout));

    moejit_status status = mj_plain_alloc(&layout, &plain);
    if (status == MOEJIT_OK) {
        mj_random_plain(&matrix->format, &layout, &seed, &plain);
        status = moejit_pack_plain(matrix, &plain, expert, layout.expert_bytes);
    }
    mj_plain_free(&plain);
    return status;
}
