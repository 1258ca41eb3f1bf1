/* The host's copy of the codebooks in kernel_templates/formats/codebook.h. */
#pragma once

#include "formats/types.h"

/* All of it is 0 if the type has no codebook. */
mj_codebook mj_codebook_of(uint32_t type);

/* The unscaled weight that a code gives in this column. The type must have a codebook. */
double mj_codebook_value(uint32_t type, uint32_t code, size_t column);
