/* Imports ONNX's MatMulNBits, or one expert of its QMoE. A byte holds codes, or zero points, that
 * are adjacent along K. */
#include "formats/import.h"

#include "util/numbers.h"

static moejit_status import_zeros(mj_import *import)
{
    moejit_source *s = &import->source;
    const uint64_t bits = import->bits, row_bytes = mj_ceil_div(import->groups * bits, 8);
    /* With one zero point for each row, QMoE packs them along N instead. */
    if (s->origin == MOEJIT_ORIGIN_ONNX_QMOE && !s->group) {
        import->part.zeros[0] = mj_strided_field(s->zeros.data, bits, bits, 0);
        return mj_expect(&s->zeros, "zero_points", MJ_TYPE_SET(U8), 1,
                         mj_ceil_div(import->n * bits, 8));
    }
    import->part.zeros[0] = mj_strided_field(s->zeros.data, bits, 8 * row_bytes, bits);
    mj_unflatten(&s->zeros, import->n, row_bytes);
    return mj_expect(&s->zeros, "zero_points", MJ_TYPE_SET(U8), import->n, row_bytes);
}

moejit_status mj_import_onnx(mj_import *import)
{
    moejit_source *s = &import->source;
    const bool qmoe = s->origin == MOEJIT_ORIGIN_ONNX_QMOE;
    /* MatMulNBits pads a short last group, and QMoE doesn't. Older QMoE files give the same bytes
     * the shape [K, N * bits / 8]. */
    const uint64_t columns = qmoe || !s->group ? import->k : mj_round_up(import->k, s->group);
    const uint64_t row_bytes = mj_ceil_div(columns * import->bits, 8);
    if (qmoe && import->n * row_bytes % import->k == 0 &&
        mj_has_shape(&s->codes, import->k, import->n * row_bytes / import->k))
        mj_reshape(&s->codes, import->n, row_bytes);
    MJ_TRY(mj_expect(&s->codes, qmoe ? "experts_weights" : "B", MJ_TYPE_SET(U8), import->n,
                     row_bytes));
    import->part.codes[0] =
        mj_strided_field(s->codes.data, import->bits, 8 * row_bytes, import->bits);

    if (s->zeros.data)
        import->format.zero = mj_is_wide_float(s->zeros.type) ? MOEJIT_ZERO_FLOAT : MOEJIT_ZERO_INT;
    mj_unflatten(&s->scales, import->n, import->groups);
    MJ_TRY(mj_set_float_scales(import, false));
    if (import->format.zero != MOEJIT_ZERO_FLOAT)
        return s->zeros.data ? import_zeros(import) : MOEJIT_OK;
    mj_unflatten(&s->zeros, import->n, import->groups);
    return mj_set_float_zeros(import);
}
