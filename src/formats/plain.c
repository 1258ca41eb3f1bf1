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
        .scales = n * groups * mj_ceil_div(l->scale_bits, 8),
        .zeros = n * groups * mj_ceil_div(l->zero_bits, 8),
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

static mj_field dense_field(const void *data, size_t size, uint64_t bits, uint64_t columns)
{
    const uint64_t stored = mj_round_up(bits, 8);
    return mj_strided_field(size ? data : NULL, stored, stored * columns, stored);
}

static moejit_status check_range(const uint8_t *values, size_t size, uint32_t bits,
                                 const char *name)
{
    const uint32_t bytes = (bits + 7) / 8;
    for (size_t i = 0; bits % 8 && i < size / bytes; i++) {
        const uint32_t value = mj_load_bytes(values + i * bytes, bytes);
        if (value >> bits)
            return mj_fail(MOEJIT_ERR_INVALID, "%s[%zu] is %u, which needs more than %u bits", name,
                           i, value, bits);
    }
    return MOEJIT_OK;
}

/* The layout stores only once what the weights of a codebook's vector share. */
static moejit_status check_vectors(const mj_layout *l, const uint8_t *codes)
{
    if (!l->codebook.vector)
        return MOEJIT_OK;
    const uint32_t shared = (1u << (l->bits - l->codebook.is_signed)) - 1;
    for (size_t i = 0; i < (size_t)l->n * l->k; i++)
        if (i % l->k % l->codebook.vector &&
            (mj_load_bytes(codes + 2 * i, 2) ^ mj_load_bytes(codes + 2 * i - 2, 2)) & shared)
            return mj_fail(
                MOEJIT_ERR_INVALID,
                "codes[%zu] and codes[%zu] name different vectors, but a vector has %u weights",
                i - 1, i, l->codebook.vector);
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
    MJ_TRY(check_vectors(&l, from.codes));
    const moejit_format *f = &matrix->format;
    MJ_TRY(check_range(from.scales, sizes.scales, moejit_type_bits(f->scale), "scales"));
    MJ_TRY(check_range(from.zeros, sizes.zeros,
                       f->zero == MOEJIT_ZERO_INT ? l.bits : moejit_type_bits(f->scale), "zeros"));

    mj_packing packing = {.matrix = *matrix, .group_indices = {from.group_index}};
    packing.job.parts[0] = (mj_part){
        .codes = {dense_field(from.codes, sizes.codes, l.bits, l.k)},
        .scales = {dense_field(from.scales, sizes.scales, l.scale_bits, sizes.groups)},
        .zeros = {dense_field(from.zeros, sizes.zeros, l.zero_bits, sizes.groups)},
        .super_scale = dense_field(from.super_scales, sizes.super_scales, 16, sizes.super_groups),
        .super_zero = dense_field(from.super_zeros, sizes.super_zeros, 16, sizes.super_groups),
        .factor = dense_field(from.factors, sizes.factors, 32, 1),
        .rows = l.n,
    };
    MJ_TRY(mj_packing_finish(&packing));
    MJ_TRY(mj_packing_set_destination(&packing, packed, packed_bytes));
    return mj_pack_on_host(&packing);
}
