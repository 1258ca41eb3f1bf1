/* The plain form of weights (moejit_plain), which is one dense array for each kind of value. */
#pragma once

#include "formats/format.h"

#include <moejit/pack.h>

/* The bytes of each array; 0 for those that the format lacks. */
typedef struct mj_plain_sizes {
    size_t codes, scales, zeros, super_scales, super_zeros, factors, group_index;
    size_t groups, super_groups; /* in a row */
} mj_plain_sizes;

mj_plain_sizes mj_plain_sizes_of(const mj_layout *layout);

/* Copies a caller's struct, and checks that it has every array that the matrix needs. */
moejit_status mj_plain_read(const moejit_matrix *matrix, const moejit_plain *given,
                            mj_layout *layout, moejit_plain *plain);

/* Allocates the arrays, zeroed. Free them even if this fails. */
moejit_status mj_plain_alloc(const mj_layout *layout, moejit_plain *plain);
void mj_plain_free(moejit_plain *plain);
