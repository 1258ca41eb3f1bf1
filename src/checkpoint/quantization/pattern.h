/* The Python regular expressions with which quantization configs name modules. */
#pragma once

#include "util/error.h"

/* Keeps each pattern that has been compiled. Threads may share it. */
typedef struct mj_patterns mj_patterns;

/* NULL if memory has run out. */
mj_patterns *mj_patterns_create(void);
void mj_patterns_free(mj_patterns *patterns);

/* Python's re.match() and re.search(), for ASCII text. A pattern that is invalid, or that would
 * take too much time or memory, is refused by name. */
moejit_status mj_pattern_match(mj_patterns *patterns, const char *pattern, const char *text,
                               bool *matches);
moejit_status mj_pattern_search(mj_patterns *patterns, const char *pattern, const char *text,
                                bool *matches);
