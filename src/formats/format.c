/* Checks formats and matrices, and computes the sizes and offsets of their packed layouts. */
#include "formats/format.h"

#include "formats/codebooks.h"
#include "util/numbers.h"

static moejit_status check_types(const moejit_format *f)
{
    const bool is_wide = mj_is_wide_float(f->element);
    if (mj_kind_of(f->element) == MJ_KIND_OTHER)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "weights of type %s (%u) are not supported",
                       moejit_type_name(f->element), f->element);
    if (f->scale && !mj_is_wide_float(f->scale) && !mj_has_super_scales(f) &&
        f->scale != MOEJIT_TYPE_E4M3 && f->scale != MOEJIT_TYPE_E8M0)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "scales of type %s (%u) are not supported",
                       moejit_type_name(f->scale), f->scale);
    if (is_wide && (f->scale || f->flags & MOEJIT_FORMAT_ACT_ORDER))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s weights take no scales or act-order, only a factor for each row",
                       moejit_type_name(f->element));
    if (f->zero && !mj_is_integer_code(f->element))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s weights take no zero points",
                       moejit_type_name(f->element));
    if (f->zero == MOEJIT_ZERO_FLOAT && !mj_is_wide_float(f->scale))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "float zero points need bf16, f16 or f32 scales, not %s",
                       moejit_type_name(f->scale));
    if (f->zero == MOEJIT_ZERO_OFFSET && !mj_is_wide_float(f->scale) && !mj_has_super_scales(f))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "offsets can't have the scales' type, %s",
                       moejit_type_name(f->scale));
    return MOEJIT_OK;
}

moejit_status mj_format_check(const moejit_format *f)
{
    if (f->zero > MOEJIT_ZERO_OFFSET ||
        f->flags & ~(uint32_t)(MOEJIT_FORMAT_FACTOR | MOEJIT_FORMAT_ACT_ORDER) ||
        !mj_all_zero(f->reserved, sizeof f->reserved))
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "the format's zero (%u), flags (%#x) or reserved fields hold an unknown value", f->zero,
            f->flags);
    MJ_TRY(check_types(f));
    if (f->group % 16 || f->group > MJ_MAX_DIMENSION)
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "groups of %u are not supported: use a multiple of 16, or 0 for the whole row",
            f->group);
    if (f->group && !f->scale)
        return mj_fail(MOEJIT_ERR_INVALID, "groups of %u need a scale type", f->group);
    if (f->flags & MOEJIT_FORMAT_ACT_ORDER && (!f->group || mj_has_super_scales(f)))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "act-order needs groups, with float scales");
    if (f->flags & MOEJIT_FORMAT_ACT_ORDER && mj_kind_of(f->element) == MJ_KIND_CODEBOOK)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "act-order would scatter the vectors of %s's codebook",
                       moejit_type_name(f->element));
    if (moejit_type_bits(f->scale) == 4 && f->group != 16 && f->group != 32)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s scales need groups of 16 or 32, not of %u",
                       moejit_type_name(f->scale), f->group);
    return MOEJIT_OK;
}

/* Appends a section to a unit or an expert. Returns its offset, or 0 if it is empty. */
static uint64_t place(uint64_t *size, uint64_t bytes)
{
    *size += bytes;
    return bytes ? *size - bytes : 0;
}

static void pack_geometry(const moejit_format *f, mj_layout *l)
{
    const bool supers = mj_has_super_scales(f);
    l->span = f->scale || f->zero || l->is_8bit ? mj_alignment_of(f->group, MJ_MAX_UNIT_K)
                                                : MJ_LAYOUT_K_BLOCK;
    l->unit_k =
        supers || l->is_8bit || l->span > MJ_LAYOUT_K_BLOCK ? MJ_MAX_UNIT_K : MJ_LAYOUT_K_BLOCK;
    l->units = (uint32_t)mj_ceil_div(l->k, l->unit_k);
    l->scale_bits = mj_stored_scale_bits(moejit_type_bits(f->scale));
    l->zero_bits = mj_stored_scale_bits(moejit_type_bits(mj_zero_type(f)));
    l->code_bytes = l->codebook.vector ? 32 * 2 * mj_record_halves(l->codebook)
                                       : MJ_STRIP * MJ_LAYOUT_K_BLOCK * l->bits / 8;

    const uint64_t values = (uint64_t)MJ_STRIP * l->unit_k / l->span;
    uint64_t size = (uint64_t)l->unit_k / MJ_LAYOUT_K_BLOCK * l->code_bytes;
    l->scales_at = (uint32_t)place(&size, values * l->scale_bits / 8);
    l->zeros_at = (uint32_t)place(&size, values * l->zero_bits / 8);
    l->super_scales_at = (uint32_t)place(&size, supers ? 2 * MJ_STRIP : 0);
    l->super_zeros_at =
        (uint32_t)place(&size, supers && f->zero == MOEJIT_ZERO_OFFSET ? 2 * MJ_STRIP : 0);
    l->unit_bytes = (uint32_t)size;

    size *= (uint64_t)l->strips * l->units;
    l->factors_at = place(&size, f->flags & MOEJIT_FORMAT_FACTOR ? 4ul * MJ_STRIP * l->strips : 0);
    l->columns_at =
        place(&size, f->flags & MOEJIT_FORMAT_ACT_ORDER ? mj_round_up(4ul * l->k, 16) : 0);
    l->expert_bytes = size;
}

/* An 8-bit MMA sums 32 columns of K, which must share one scale. Each code minus its zero point
 * must also be exact in the MMA's 8-bit type. */
static moejit_status check_8bit_layout(const moejit_format *f)
{
    const bool exact = f->element == MOEJIT_TYPE_INT4
                           ? f->zero <= MOEJIT_ZERO_INT
                           : !f->zero && (f->element == MOEJIT_TYPE_INT8 ||
                                          mj_kind_of(f->element) == MJ_KIND_SMALL_FLOAT);
    if (exact && f->group % 32 == 0)
        return MOEJIT_OK;
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "%s can't be packed for 8-bit activations, which need int4 (with integer zero "
                   "points or none), symmetric int8, e2m1 or e4m3, in groups of a multiple of 32",
                   mj_format_name(f).text);
}

static moejit_status measure_in_place(const moejit_matrix *matrix, mj_layout *layout)
{
    const moejit_format *f = &matrix->format;
    const bool is_float =
        mj_is_wide_float(f->element) || mj_kind_of(f->element) == MJ_KIND_SMALL_FLOAT;
    if (!is_float || f->scale || f->flags)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s weights must be packed: those read in place are a bare bf16, f16, f32, "
                       "e4m3 or e2m1, and the GEMM's weight_scaling states their scales",
                       mj_format_name(f).text);
    const bool by_column = matrix->layout == MOEJIT_LAYOUT_COLUMN_MAJOR;
    const uint64_t along = by_column ? matrix->n : matrix->k,
                   lines = by_column ? matrix->k : matrix->n;
    layout->expert_bytes = lines * mj_ceil_div(along * layout->bits, 8);
    return MOEJIT_OK;
}

static mj_code_bits code_bits_of(const moejit_matrix *matrix)
{
    if (matrix->format.element != MOEJIT_TYPE_E2M1)
        return MJ_BITS_WHOLE;
    return matrix->layout == MOEJIT_LAYOUT_PACKED_V1        ? MJ_BITS_SPREAD
           : matrix->layout == MOEJIT_LAYOUT_PACKED_8BIT_V2 ? MJ_BITS_PARTED
                                                            : MJ_BITS_WHOLE;
}

moejit_status mj_matrix_layout(const moejit_matrix *matrix, mj_layout *layout)
{
    MJ_REQUIRE(matrix);
    const moejit_format *f = &matrix->format;
    MJ_TRY(mj_format_check(f));
    if (!matrix->n || !matrix->k || matrix->n > MJ_MAX_DIMENSION || matrix->k > MJ_MAX_DIMENSION)
        return mj_fail(MOEJIT_ERR_INVALID, "n is %u and k is %u; each must be 1 to %d", matrix->n,
                       matrix->k, MJ_MAX_DIMENSION);
    if (!mj_all_zero(matrix->reserved, sizeof matrix->reserved))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the matrix's reserved fields are not zero");

    if (matrix->interleaved > (mj_is_packed(matrix->layout) && matrix->n % 2 == 0))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "interleaved is %u; it must be 0, or 1 for a packed matrix whose n is even",
                       matrix->interleaved);

    *layout = (mj_layout){.n = matrix->n,
                          .k = matrix->k,
                          .strips = (uint32_t)mj_ceil_div(matrix->n, MJ_STRIP),
                          .bits = moejit_type_bits(f->element),
                          .order = mj_order_of(f->element),
                          .codebook = mj_codebook_of(f->element),
                          .is_8bit = mj_is_packed_8bit(matrix->layout),
                          .code_bits = code_bits_of(matrix),
                          .group = f->group ? f->group : matrix->k};
    pack_geometry(f, layout);
    switch (matrix->layout) {
    case MOEJIT_LAYOUT_ROW_MAJOR:
    case MOEJIT_LAYOUT_COLUMN_MAJOR: return measure_in_place(matrix, layout);
    case MOEJIT_LAYOUT_PACKED_8BIT_V1:
    case MOEJIT_LAYOUT_PACKED_8BIT_V2: return check_8bit_layout(f);
    case MOEJIT_LAYOUT_PACKED_V1: return MOEJIT_OK;
    default:
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "layout %u is unknown: it must be a moejit_layout",
                       matrix->layout);
    }
}

uint64_t moejit_matrix_bytes(const moejit_matrix *matrix)
{
    mj_layout layout;
    return mj_matrix_layout(matrix, &layout) == MOEJIT_OK ? layout.expert_bytes : 0;
}
