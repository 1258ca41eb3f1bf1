/* Imports MXFP4 and NVFP4: E2M1 codes, low nibble first, with a scale for each group. */
#include "formats/import.h"

#include "util/numbers.h"

static moejit_status import_fp4(mj_import *import, uint32_t group, uint32_t scale_type,
                                uint32_t stored_as)
{
    const moejit_source *s = &import->source;
    const uint64_t row_bytes = mj_ceil_div(import->k, 2), groups = mj_ceil_div(import->k, group);
    mj_field *codes = &import->part.codes[0];
    import->format =
        (moejit_format){.element = MOEJIT_TYPE_E2M1, .scale = scale_type, .group = group};
    MJ_TRY(mj_dense_field(&s->codes, "codes", MJ_TYPE_SET(U8) | MJ_TYPE_SET(I8), import->n,
                          row_bytes, s->transposed, codes));
    /* Transposed or not, a byte holds two codes that are adjacent along K. */
    codes->bits = 4;
    codes->column = (mj_axis){.digits = {{4, 2}, codes->column.digits[0]}};
    return mj_dense_field(&s->scales, "scales", stored_as, import->n, groups, s->transposed,
                          &import->part.scales[0]);
}

/* Transformers stores the scales of FP4 experts as f32 unless "scale_fmt" is "ue8m0". */
moejit_status mj_import_mxfp4(mj_import *import)
{
    const bool has_floats = import->source.scales.type == MOEJIT_TYPE_F32;
    return import_fp4(import, 32, has_floats ? MOEJIT_TYPE_F32 : MOEJIT_TYPE_E8M0,
                      MJ_POWERS | MJ_TYPE_SET(F32));
}

moejit_status mj_import_nvfp4(mj_import *import)
{
    MJ_TRY(import_fp4(import, 16, MOEJIT_TYPE_E4M3, MJ_TYPE_SET(E4M3)));
    /* ModelOpt multiplies by its global scale; compressed-tensors divides. */
    const bool multiplies = import->source.origin == MOEJIT_ORIGIN_NVFP4_MODELOPT;
    return mj_set_global_scale(import, multiplies ? MJ_FACTOR_F32 : MJ_FACTOR_RECIPROCAL);
}
