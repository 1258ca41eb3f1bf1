/* Dequantizes weights on the CPU, in double precision, by the definitions in moejit/format.h. */
#include "reference/dequantize.h"

#include "formats/codebooks.h"

#include <stdlib.h>

static double scaled_value(const void *values, const uint16_t *supers, uint32_t type, size_t group,
                           size_t super_group)
{
    const double value = mj_load_number(values, type, group);
    return supers ? value * mj_load_number(supers, MOEJIT_TYPE_F16, super_group) : value;
}

void mj_dequantize_row(const moejit_format *format, const mj_layout *layout,
                       const moejit_plain *plain, size_t row, double *weights)
{
    const mj_plain_sizes sizes = mj_plain_sizes_of(layout);
    const double factor = sizes.factors ? plain->factors[row] : 1;
    const double middle = mj_is_integer_code(format->element) ? 1u << (layout->bits - 1) : 0;
    for (size_t k = 0; k < layout->k; k++) {
        const size_t in_row =
            sizes.group_index ? (size_t)plain->group_index[k] : (uint32_t)k / layout->group;
        const size_t group = row * sizes.groups + in_row,
                     super_group = row * sizes.super_groups + k / MOEJIT_SUPER_GROUP;
        const size_t at = row * layout->k + k;
        const double q =
            layout->codebook.vector
                ? mj_codebook_value(format->element, ((const uint16_t *)plain->codes)[at], k)
                : mj_load_number(plain->codes, format->element, at);
        const double s =
            format->scale
                ? scaled_value(plain->scales, sizes.super_scales ? plain->super_scales : NULL,
                               format->scale, group, super_group)
                : 1;
        const double z =
            format->zero ? scaled_value(plain->zeros, sizes.super_zeros ? plain->super_zeros : NULL,
                                        mj_zero_type(format), group, super_group)
                         : middle;
        weights[k] = factor * (format->zero == MOEJIT_ZERO_OFFSET ? s * q + z : s * (q - z));
    }
}

moejit_status moejit_dequantize(const moejit_matrix *matrix, const void *packed,
                                uint64_t packed_bytes, float *weights)
{
    mj_layout layout;
    moejit_plain plain;
    MJ_REQUIRE(weights);
    MJ_TRY(mj_matrix_layout(matrix, &layout));
    double *row = calloc(layout.k, sizeof *row);
    if (!row)
        return mj_no_memory();
    moejit_status status = mj_plain_alloc(&layout, &plain);
    if (status == MOEJIT_OK)
        status = moejit_unpack(matrix, packed, packed_bytes, &plain);
    for (size_t n = 0; n < layout.n && status == MOEJIT_OK; n++) {
        mj_dequantize_row(&matrix->format, &layout, &plain, n, row);
        for (size_t k = 0; k < layout.k; k++)
            weights[n * layout.k + k] = (float)row[k];
    }
    mj_plain_free(&plain);
    free(row);
    return status;
}
