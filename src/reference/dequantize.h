/* The reference dequantizer, against which the kernels' are tested. */
#pragma once

#include "formats/plain.h"

/* Writes the k weights of one row, with their scales, zero points and factor applied. */
void mj_dequantize_row(const moejit_format *format, const mj_layout *layout,
                       const moejit_plain *plain, size_t row, double *weights);
