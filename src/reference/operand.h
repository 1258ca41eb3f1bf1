/* One expert's view of an operand that the reference GEMM reads in place. */
#pragma once

#include "desc/operand.h"

typedef struct mj_view {
    const mj_operand *operand;
    const mj_strided *matrix;
    const mj_scales *scales;
    size_t expert;
    /* If the grouping cuts one matrix among the experts: where this expert's piece starts, its
     * columns, and the bytes that the earlier experts' swizzled scales take. */
    size_t first_row, first_k, k, swizzled_before;
} mj_view;

/* Writes the view's `k` numbers of one row, each multiplied by its scales. */
void mj_read_row(const mj_view *view, size_t row, double *numbers);

/* These move a view to the next expert's piece of a matrix that is cut along its rows or along K.
 * `rows_before` is the height of the piece that the view leaves. */
void mj_view_next_rows(mj_view *view, size_t rows_before, size_t first_row);
void mj_view_next_columns(mj_view *view, size_t first_k, size_t k);
