/* The words for the API's enums, in plan records and on the command line. */
#pragma once

#include "util/error.h"

/* NULL past the last value. */
typedef const char *mj_namer(uint32_t value);

mj_namer mj_name_type, mj_name_layout, mj_name_grouping, mj_name_rows, mj_name_recipe,
    mj_name_scoring, mj_name_function, mj_name_gating, mj_name_mode;

bool mj_find_name(mj_namer *namer, const char *word, uint32_t *value);

/* All the words, as "a|b|c". */
typedef struct mj_choices {
    char text[160];
} mj_choices;
mj_choices mj_choices_of(mj_namer *namer);
