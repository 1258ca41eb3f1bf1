#include "reference/decode.h"

static double scaled_value(const void *values, const uint16_t *supers, uint32_t type, size_t group,
                           size_t super_group)
{
    const double value = mj_load_number(values, type, group);
    return supers ? value * mj_load_number(supers, MOEJIT_TYPE_F16, super_group) : value;
}

void mj_decode_row(const moejit_format *format, const mj_layout *layout, const moejit_plain *plain,
                   size_t row, double *weights)
{
    const mj_plain_sizes sizes = mj_plain_sizes_of(layout);
    const double factor = sizes.factors ? plain->factors[row] : 1;
    const double middle = mj_is_integer_code(format->element) ? 1u << (layout->bits - 1) : 0;
    for (size_t k = 0; k < layout->k; k++) {
        const size_t in_row =
            sizes.group_index ? (size_t)plain->group_index[k] : (uint32_t)k / layout->group;
        const size_t group = row * sizes.groups + in_row,
                     super_group = row * sizes.super_groups + k / MOEJIT_SUPER_GROUP;
        const double q = mj_load_number(plain->codes, format->element, row * layout->k + k);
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
