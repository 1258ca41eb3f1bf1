/* The regular expressions with which quantization configs name modules. */
#pragma once

#include "util/error.h"

/* Python's re.match, for an ASCII text of under 128 characters. Back-references, look-behind and
 * flags are refused. Time and stack are bounded for any pattern, which regcomp() can't promise. */
moejit_status mj_pattern_matches(const char *pattern, const char *text, bool *matches);
