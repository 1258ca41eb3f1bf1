/* Imports bf16, f16 and f32 matrices, stored as [N, K] or as [K, N]. */
#include "formats/import.h"

moejit_status mj_import_unquantized(mj_import *import)
{
    const moejit_tensor *weight = &import->source.codes;
    const bool kn = import->source.origin == MOEJIT_ORIGIN_UNQUANTIZED_KN;
    import->format.element = weight->type;
    return mj_dense_field(weight, "weight", MJ_FLOATS, import->n, import->k, kn,
                          &import->part.codes[0]);
}
