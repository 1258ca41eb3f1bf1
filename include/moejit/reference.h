/* Each op in plain C, on host memory, accumulating in double. These are slow, and need no
 * context. */
#ifndef MOEJIT_REFERENCE_H
#define MOEJIT_REFERENCE_H

#include <moejit/gemm.h>
#include <moejit/layer.h>
#include <moejit/quantize.h>
#include <moejit/sort.h>

/* Writes a list that the GPU's GEMM accepts too. */
MOEJIT_API moejit_status moejit_reference_sort(const moejit_sort_desc *desc,
                                               const moejit_sort_args *args);

MOEJIT_API moejit_status moejit_reference_gemm(const moejit_gemm_desc *desc,
                                               const moejit_gemm_args *args);

MOEJIT_API moejit_status moejit_reference_route(const moejit_route_desc *desc,
                                                const moejit_route_args *args);

/* Keeps f32 between the steps, and needs no workspace. It can't run MOEJIT_EXPRESSION. */
MOEJIT_API moejit_status moejit_reference_layer(const moejit_layer_desc *desc,
                                                const moejit_layer_args *args);

/* Both write the same bytes as the GPU. */
MOEJIT_API moejit_status moejit_reference_quantize(const moejit_quantize_desc *desc,
                                                   const moejit_quantize_args *args);
MOEJIT_API moejit_status moejit_reference_swizzle(const moejit_swizzle_args *args);

/* Converts `count` numbers to bf16, f16 or f32, from those or an 8-bit type. Rounds to even. */
MOEJIT_API moejit_status moejit_convert(void *to, uint32_t to_type, const void *from,
                                        uint32_t from_type, uint64_t count);

#endif
