/* Checking the calls that quantize and swizzle. The GPU ops and the references share these. */
#pragma once

#include "desc/operand.h"
#include "moe/quantize.h"

#include <moejit/quantize.h>

typedef struct mj_quantize_shape {
    moejit_quantize_desc desc; /* no field is left to its default */
    mj_operand input, output;
} mj_quantize_shape;

moejit_status mj_quantize_shape_init(mj_quantize_shape *shape, const moejit_quantize_desc *desc);

/* Checks all but the workspace. With no rows, nothing else is checked. */
moejit_status mj_quantize_params_init(const mj_quantize_shape *shape,
                                      const moejit_quantize_args *args, mj_quantize_params *params);

/* With nothing to move, `params->count` is 0. */
moejit_status mj_swizzle_params_init(const moejit_swizzle_args *args, mj_swizzle_params *params);
