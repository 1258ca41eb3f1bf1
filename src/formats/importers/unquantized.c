/* Imports bf16 and f16 matrices, stored as [N, K] or as [K, N]. */
#include "formats/import.h"

moejit_status mj_import_unquantized(mj_import *import)
{
    const moejit_tensor *weight = &import->source.codes;
    const uint64_t n = import->n, k = import->k;
    const bool kn = import->source.origin == MOEJIT_ORIGIN_UNQUANTIZED_KN;
    MJ_TRY(
        mj_expect(weight, "weight", MJ_TYPE_SET(BF16) | MJ_TYPE_SET(F16), kn ? k : n, kn ? n : k));
    import->format.element = weight->type;
    import->part.codes[0] = mj_strided_field(weight->data, 16, kn ? 16 : 16 * k, kn ? 16 * n : 16);
    return MOEJIT_OK;
}
