/* Turning the values of the API's enums into words, and back. */
#include "desc/names.h"

#include "desc/gemm.h"
#include "util/buffer.h"

#include <string.h>

/* The words are in the order of the enum's values. */
#define NAMER(function, ...)                                                                       \
    const char *function(uint32_t value)                                                           \
    {                                                                                              \
        static const char *const words[] = {__VA_ARGS__};                                          \
        return value < MJ_COUNT(words) ? words[value] : NULL;                                      \
    }

// clang-format off
NAMER(mj_name_layout, "default", "row-major", "packed-v1", "column-major", "packed-8bit-v1", "packed-8bit-v2")
NAMER(mj_name_rows, "default", "token", "route", "position")
NAMER(mj_name_scoring, "none", "softmax", "sigmoid", "sqrt-softplus")
NAMER(mj_name_function, "silu", "gelu", "gelu-tanh", "relu", "relu-squared", "clamped-swiglu",
      "expression", "silu-then-clamp", "softcapped-swiglu")
NAMER(mj_name_gating, "concatenated", "interleaved", "separate", "none")
NAMER(mj_name_mode, "auto", "tune", "default", "cache-only")
// clang-format on

const char *mj_name_type(uint32_t value)
{
    return !value || moejit_type_bits(value) ? moejit_type_name(value) : NULL;
}

const char *mj_name_grouping(uint32_t value)
{
    return value < MJ_GROUPINGS ? mj_groupings[value].name : NULL;
}

const char *mj_name_recipe(uint32_t value)
{
    return value < MJ_RECIPES ? mj_recipes[value].name : NULL;
}

bool mj_find_name(mj_namer *namer, const char *word, uint32_t *value)
{
    for (*value = 0; namer(*value); ++*value)
        if (!strcmp(namer(*value), word))
            return true;
    return false;
}

mj_choices mj_choices_of(mj_namer *namer)
{
    mj_choices choices = {""};
    for (uint32_t value = 0; namer(value); value++)
        mj_append(choices.text, sizeof choices.text, "%s%s", value ? "|" : "", namer(value));
    return choices;
}
