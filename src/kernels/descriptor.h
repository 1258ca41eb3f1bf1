/* Checking descriptors and arguments, and filling in their defaults. The GPU ops and the
 * references share these, so both accept the same calls. */
#pragma once

#include "formats/format.h"
#include "gemm/params.h"

#include <moejit/gemm.h>
#include <moejit/sort.h>

typedef struct mj_grouping {
    const char *name;
    bool has_routes, is_batched, reads_offsets, reads_counts;
} mj_grouping;

enum { MJ_GROUPINGS = MOEJIT_GROUPING_BLOCKS + 1 };
extern const mj_grouping mj_groupings[MJ_GROUPINGS];

typedef struct mj_gemm_shape {
    moejit_gemm_desc desc; /* no field is left to its default */
    mj_layout layout;
} mj_gemm_shape;

moejit_status mj_gemm_shape_init(mj_gemm_shape *shape, const moejit_gemm_desc *desc);

/* The length of the list of routes, with any padding. */
uint64_t mj_most_positions(const moejit_gemm_desc *d, uint64_t rows);

/* Checks all but the workspace. With no tokens, `params->rows` is 0 and nothing else is checked. */
moejit_status mj_gemm_params_init(const mj_gemm_shape *shape, const moejit_gemm_args *args,
                                  mj_gemm_params *params);

moejit_status mj_sort_desc_init(moejit_sort_desc *resolved, const moejit_sort_desc *desc);
moejit_status mj_sort_params_init(const moejit_sort_desc *resolved, const moejit_sort_args *args,
                                  mj_sort_params *params);

moejit_status mj_check_pointer(const void *pointer, const char *name, uint32_t alignment);
