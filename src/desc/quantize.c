/* Checking the descriptor and arguments of the quantizer, and the arguments of the swizzle. */
#include "desc/quantize.h"

#include "desc/checks.h"
#include "formats/format.h"

#include <moejit/sort.h>

moejit_status mj_quantize_shape_init(mj_quantize_shape *shape, const moejit_quantize_desc *desc)
{
    moejit_quantize_desc *d = &shape->desc;
    MJ_TRY(mj_read_struct(d, sizeof *d, desc, "moejit_quantize_desc"));
    if (!d->k || d->k > MJ_MAX_DIMENSION)
        return mj_fail(MOEJIT_ERR_INVALID, "k is %u; it must be 1 to %d", d->k, MJ_MAX_DIMENSION);
    MJ_TRY(mj_resolve_float(&d->input_type, MOEJIT_TYPE_BF16, "input_type"));
    d->output_type = (uint32_t)mj_or(d->output_type, MOEJIT_TYPE_E4M3);
    if (d->output_type != MOEJIT_TYPE_E4M3 && d->output_type != MOEJIT_TYPE_I8)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "output_type is %s (%u); it must be e4m3 or i8",
                       moejit_type_name(d->output_type), d->output_type);
    if (d->recipe != MOEJIT_RECIPE_TENSOR && d->recipe != MOEJIT_RECIPE_ROW &&
        d->recipe != MOEJIT_RECIPE_1X128 && d->recipe != MOEJIT_RECIPE_1X32)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "recipe is %u; activations are quantized by tensor, row, 1x128 or 1x32",
                       d->recipe);
    if (d->given_scale > (d->recipe == MOEJIT_RECIPE_TENSOR))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "given_scale is %u; it must be 0, or 1 for a tensor's scale",
                       d->given_scale);
    MJ_TRY(mj_resolve_alignment(&d->input_alignment, d->input_type, d->k, "input_alignment"));
    MJ_TRY(mj_resolve_alignment(&d->output_alignment, d->output_type, d->k, "output_alignment"));
    shape->input = (mj_operand){.type = d->input_type, .alignment = d->input_alignment};
    shape->output = (mj_operand){.type = d->output_type, .alignment = d->output_alignment};
    return mj_operand_scale(&shape->output, (moejit_scaling){d->recipe}, "recipe");
}

moejit_status mj_quantize_params_init(const mj_quantize_shape *shape, const moejit_quantize_args *a,
                                      mj_quantize_params *p)
{
    *p = (mj_quantize_params){.input = {(char *)a->input, a->input_stride},
                              .output = {a->output, a->output_stride},
                              .scales = a->scales,
                              .maxima = a->workspace,
                              .rows = a->rows,
                              .copies = 1,
                              .maxima_count = (uint32_t)mj_min(a->rows, MJ_MOST_MAXIMA)};
    if (!a->rows)
        return MOEJIT_OK;
    if (a->rows > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "rows is %u, over %d", a->rows, MOEJIT_MAX_ROUTES);
    const mj_extent input = mj_extent_of(&shape->input, 0, a->rows, shape->desc.k),
                    output = mj_extent_of(&shape->output, 0, a->rows, shape->desc.k);
    MJ_TRY(mj_bind_matrix(&shape->input, &input, &(mj_names){"input", "input_stride"}, &p->input));
    MJ_TRY(mj_bind_matrix(&shape->output, &output, &(mj_names){"output", "output_stride"},
                          &p->output));
    const moejit_scales given = {a->scales, .row_stride = a->row_stride,
                                 .block_stride = a->block_stride};
    mj_scales scales = {0};
    MJ_TRY(mj_bind_scales(&shape->output, &output, (mj_cut){0}, &given, "scales", &scales));
    p->row_stride = scales.row_stride;
    p->block_stride = scales.block_stride;
    return MOEJIT_OK;
}

uint64_t moejit_swizzled_bytes(uint32_t rows, uint32_t columns)
{
    return mj_round_up(rows, 128) * mj_round_up(columns, 4);
}

moejit_status mj_swizzle_params_init(const moejit_swizzle_args *a, mj_swizzle_params *p)
{
    MJ_TRY(mj_check_flag(a->undo, "undo"));
    if (a->rows > MOEJIT_MAX_ROUTES || a->columns > MJ_MAX_DIMENSION || a->reserved ||
        (double)a->matrices * (double)moejit_swizzled_bytes(a->rows, a->columns) > 0x1p38)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "%u matrices of %u by %u scales are too many, or reserved is not 0",
                       a->matrices, a->rows, a->columns);
    *p = (mj_swizzle_params){
        a->from, a->to,      mj_or(a->matrices, 1) * moejit_swizzled_bytes(a->rows, a->columns),
        a->rows, a->columns, a->undo};
    if (!p->count)
        return MOEJIT_OK;
    MJ_TRY(mj_check_pointer(a->from, "from", 1));
    return mj_check_pointer(a->to, "to", 1);
}
