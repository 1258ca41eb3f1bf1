/* Parses and prints the names of formats:
 * element[-gGROUP][-SCALE][-zp|-fzp|-offset][-row][-actorder], or an alias such as mxfp4. */
#include "formats/format.h"

#include "util/buffer.h"
#include "util/numbers.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct alias {
    const char *name, *spelled_out;
    /* Whether moejit_format_name() writes the alias. It doesn't if that would mislead, as "q4_0"
     * would for a GPTQ checkpoint with the same format. */
    bool printed;
} aliases[] = {
    {"mxfp4", "e2m1-g32-e8m0", true},      {"nvfp4", "e2m1-g16-e4m3-row", true},
    {"mxfp8", "e4m3-g32-e8m0", true},      {"fp16", "f16", false},
    {"f8_e4m3", "e4m3-row", false},        {"q1_0", "binary-g128-f16", true},
    {"q2_0", "ternary-g64-f16", true},     {"q4_0", "int4-g32-f16", false},
    {"q4_1", "int4-g32-f16-offset", true}, {"q5_0", "int5-g32-f16", true},
    {"q5_1", "int5-g32-f16-offset", true}, {"q8_0", "int8-g32-f16", false},
    {"q2_k", "int2-g16-u4-offset", true},  {"q3_k", "int3-g16-i6", true},
    {"q4_k", "int4-g32-u8-offset", true},  {"q5_k", "int5-g32-u8-offset", true},
    {"q6_k", "int6-g16-i8", true},         {"tq1_0", "ternary-g256-f16", false},
    {"tq2_0", "ternary-g256-f16", true},   {"iq1_s", "iq1-g32-odd4", true},
    {"iq1_m", "iq1-g16-odd4", true},       {"iq2_xxs", "iq2xxs-g32-odd4", true},
    {"iq2_xs", "iq2xs-g16-odd4", true},    {"iq2_s", "iq2s-g16-odd4", true},
    {"iq3_xxs", "iq3xxs-g32-odd4", true},  {"iq3_s", "iq3s-g32-odd4", true},
    {"iq4_nl", "iq4-g32-f16", true},       {"iq4_xs", "iq4-g32-i6", true},
};

static const char *const zero_words[] = {
    [MOEJIT_ZERO_INT] = "zp", [MOEJIT_ZERO_FLOAT] = "fzp", [MOEJIT_ZERO_OFFSET] = "offset"};

static bool parse_word(const char *word, moejit_format *format)
{
    const uint32_t flag = !strcmp(word, "row")        ? MOEJIT_FORMAT_FACTOR
                          : !strcmp(word, "actorder") ? MOEJIT_FORMAT_ACT_ORDER
                                                      : 0;
    if (flag) {
        format->flags |= flag;
        return true;
    }
    if (word[0] == 'g' && isdigit((unsigned char)word[1]) && !format->group) {
        char *end;
        format->group = (uint32_t)mj_min(strtoul(word + 1, &end, 10), UINT32_MAX);
        return !*end && format->group;
    }
    for (uint32_t zero = MOEJIT_ZERO_INT; zero < MJ_COUNT(zero_words) && !format->zero; zero++) {
        if (!strcmp(word, zero_words[zero])) {
            format->zero = zero;
            return true;
        }
    }
    if (format->scale)
        return false;
    format->scale = mj_type_named(word);
    return format->scale;
}

moejit_status moejit_format_parse(const char *name, moejit_format *format)
{
    MJ_REQUIRE(name);
    MJ_REQUIRE(format);
    const char *rest = name;
    for (size_t i = 0; i < MJ_COUNT(aliases); i++)
        if (!strcasecmp(name, aliases[i].name))
            rest = aliases[i].spelled_out;

    char word[32];
    rest = mj_next_item(rest, "-", word, sizeof word);
    moejit_format parsed = {.element = mj_type_named(word)};
    bool known = parsed.element;
    while (known && (rest = mj_next_item(rest, "-", word, sizeof word)))
        known = parse_word(word, &parsed);
    if (!known)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "unknown format \"%s\"; some known ones: int4-g128, int4-row, "
                       "int8-g32-f16-zp, mxfp4, nvfp4, q4_k, bf16",
                       name);
    if (parsed.group && !parsed.scale)
        parsed.scale = MOEJIT_TYPE_BF16;
    MJ_TRY(mj_format_check(&parsed));
    *format = parsed;
    return MOEJIT_OK;
}

moejit_status moejit_format_name(const moejit_format *format, char name[MOEJIT_FORMAT_NAME_SIZE])
{
    MJ_REQUIRE(format);
    MJ_REQUIRE(name);
    MJ_TRY(mj_format_check(format));
    const size_t size = MOEJIT_FORMAT_NAME_SIZE;
    snprintf(name, size, "%s", moejit_type_name(format->element));
    if (format->group)
        mj_append(name, size, "-g%u", format->group);
    if (format->scale && !(format->group && format->scale == MOEJIT_TYPE_BF16))
        mj_append(name, size, "-%s", moejit_type_name(format->scale));
    if (format->zero)
        mj_append(name, size, "-%s", zero_words[format->zero]);
    mj_append(name, size, "%s%s", format->flags & MOEJIT_FORMAT_FACTOR ? "-row" : "",
              format->flags & MOEJIT_FORMAT_ACT_ORDER ? "-actorder" : "");
    for (size_t i = 0; i < MJ_COUNT(aliases); i++)
        if (aliases[i].printed && !strcmp(name, aliases[i].spelled_out))
            snprintf(name, size, "%s", aliases[i].name);
    return MOEJIT_OK;
}

mj_name mj_format_name(const moejit_format *format)
{
    mj_name name = {"invalid"};
    moejit_format_name(format, name.text);
    return name;
}
