/* Measures and allocates the arrays of a moejit_plain, and packs from them. */
#include "formats/plain.h"

#include "formats/job.h"
#include "util/numbers.h"

#include <stdlib.h>

mj_plain_sizes mj_plain_sizes_of(const mj_layout *l)
{
    const size_t n = l->n, groups = mj_ceil_div(l->k, l->group),
                 supers = mj_ceil_div(l->k, MOEJIT_SUPER_GROUP);
    return (mj_plain_sizes){
        .codes = n * l->k * mj_ceil_div(l->bits, 8),
        .scales = n * groups * l->scale_bytes,
        .zeros = n * groups * l->zero_bytes,
        .super_scales = l->super_scales_at ? 2 * n * supers : 0,
        .super_zeros = l->super_zeros_at ? 2 * n * supers : 0,
        .factors = l->factors_at ? 4 * n : 0,
        .group_index = l->columns_at ? 4ul * l->k : 0,
        .groups = groups,
        .super_groups = supers,
    };
}

#define ARRAYS(X)                                                                                  \
    X(codes) X(scales) X(zeros) X(super_scales) X(super_zeros) X(factors) X(group_index)

moejit_status mj_plain_read(const moejit_matrix *matrix, const moejit_plain *given,
                            mj_layout *layout, moejit_plain *plain)
{
    MJ_TRY(mj_matrix_layout(matrix, layout));
    MJ_TRY(mj_read_struct(plain, sizeof *plain, given, "moejit_plain"));
    if (!mj_is_packed(matrix->layout))
        return mj_fail(MOEJIT_ERR_INVALID, "layout %u is not a packed one", matrix->layout);
    const mj_plain_sizes sizes = mj_plain_sizes_of(layout);
#define REQUIRE(name)                                                                              \
    if (sizes.name && !plain->name)                                                                \
        return mj_fail(MOEJIT_ERR_INVALID, "%s needs the array `" #name "`",                       \
                       mj_format_name(&matrix->format).text);
    ARRAYS(REQUIRE)
    return MOEJIT_OK;
}

moejit_status mj_plain_alloc(const mj_layout *layout, moejit_plain *plain)
{
    const mj_plain_sizes sizes = mj_plain_sizes_of(layout);
    *plain = (moejit_plain){.struct_size = sizeof *plain};
#define ALLOCATE(name)                                                                             \
    plain->name = calloc(sizes.name + 4, 1);                                                       \
    if (!plain->name)                                                                              \
        return mj_no_memory();
    ARRAYS(ALLOCATE)
    return MOEJIT_OK;
}

void mj_plain_free(moejit_plain *plain)
{
#define FREE(name) free(plain->name);
    ARRAYS(FREE)
    *plain = (moejit_plain){0};
}

static mj_field dense_field(const void *data, size_t size, uint64_t bytes, uint64_t columns)
{
    return mj_strided_field(size ? data : NULL, 8 * bytes, 8 * bytes * columns, 8 * bytes);
}

static moejit_status check_range(const uint8_t *values, size_t count, uint32_t bits,
                                 const char *name)
{
    for (size_t i = 0; bits < 8 && i < count; i++)
        if (values[i] >> bits)
            return mj_fail(MOEJIT_ERR_INVALID, "%s[%zu] is %u, which needs more than %u bits", name,
                           i, values[i], bits);
    return MOEJIT_OK;
}

moejit_status moejit_pack_plain(const moejit_matrix *matrix, const moejit_plain *plain,
                                void *packed, uint64_t packed_bytes)
{
    mj_layout l;
    moejit_plain from;
    MJ_TRY(mj_plain_read(matrix, plain, &l, &from));
    const mj_plain_sizes sizes = mj_plain_sizes_of(&l);
    MJ_TRY(check_range(from.codes, sizes.codes, l.bits, "codes"));
    if (matrix->format.zero == MOEJIT_ZERO_INT)
        MJ_TRY(check_range(from.zeros, sizes.zeros, l.bits, "zeros"));

    mj_packing packing = {.matrix = *matrix, .group_indices = {from.group_index}};
    packing.job.parts[0] = (mj_part){
        .codes = {dense_field(from.codes, sizes.codes, mj_ceil_div(l.bits, 8), l.k)},
        .scales = {dense_field(from.scales, sizes.scales, l.scale_bytes, sizes.groups)},
        .zeros = {dense_field(from.zeros, sizes.zeros, l.zero_bytes, sizes.groups)},
        .super_scale = dense_field(from.super_scales, sizes.super_scales, 2, sizes.super_groups),
        .super_zero = dense_field(from.super_zeros, sizes.super_zeros, 2, sizes.super_groups),
        .factor = dense_field(from.factors, sizes.factors, 4, 1),
        .rows = l.n,
    };
    MJ_TRY(mj_packing_finish(&packing));
    MJ_TRY(mj_packing_set_destination(&packing, packed, packed_bytes));
    return mj_pack_on_host(&packing);
}
