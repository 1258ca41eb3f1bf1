#pragma once

#include "formats/plain.h"

/* Writes the k weights of one row, exactly, from the definitions in moejit/format.h. */
void mj_decode_row(const moejit_format *format, const mj_layout *layout, const moejit_plain *plain,
                   size_t row, double *weights);
