/* How an MLP runs its linears at each token count. */
#pragma once

#include "moe/layer_plan.h"

/* Decides at which token counts an MLP changes from one variant to the next. */
moejit_status mj_choose_variants(mj_layer_plan *plan, int mlp);

/* Whether the layer has a GEMM for a linear's first format, or for its second. */
bool mj_has_gemm(const mj_layer_shape *shape, int mlp, int linear, bool is_second);

/* That GEMM, as a variant runs it. */
moejit_gemm_desc mj_variant_desc(const mj_layer_shape *shape, int mlp, int linear, bool is_second,
                                 const mj_variant *variant);
mj_fusion mj_variant_fusion(const mj_layer_shape *shape, int mlp, int linear,
                            const mj_variant *variant);

/* Whether the linear's quantizer writes a row for each route, in sorted order, so that the linear
 * gathers nothing. */
bool mj_sorts_input(const mj_layer_shape *shape, int mlp, int linear);

/* Whether the linear quantizes its own input, which saves the launch of a quantizer. */
bool mj_quantizes_on_load(const mj_layer_shape *shape, int mlp, int linear,
                          const mj_variant *variant);
