/* One expert's view of an operand that is read where it lies. */
#pragma once

#include "desc/operand.h"

typedef struct mj_view {
    const mj_operand *operand;
    const mj_strided *matrix;
    const mj_scales *scales;
    size_t expert;
    /* Where the grouping cuts the matrix: the group's corner and columns, and the bytes that the
     * swizzled scales of the groups before it take. */
    size_t first_row, first_k, k, swizzled_before;
} mj_view;

/* The view's `k` numbers of a row, times their scales. */
void mj_read_row(const mj_view *view, size_t row, double *numbers);

/* Moves a view on to the next group, of so many rows or columns. */
void mj_view_next_rows(mj_view *view, size_t rows_before, size_t first_row);
void mj_view_next_columns(mj_view *view, size_t first_k, size_t k);
