/* Parsing and writing configs, and lists of disabled families. */
#include "gemm/config.h"

#include "util/numbers.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KNOB(name, define) {#name, define, offsetof(mj_config, name), MJ_KNOB(name)}
static const struct knob {
    const char *name, *define;
    size_t offset;
    uint32_t bit;
} knobs[] = {
    KNOB(rows, "ROWS"),          KNOB(step, "STEP"),       KNOB(warps, "WARPS"),
    KNOB(split, "SPLIT_K"),      KNOB(cluster, "CLUSTER"), KNOB(consumers, "CONSUMERS"),
    KNOB(depth, "DEPTH"),        KNOB(stages, "STAGES"),   KNOB(share, "MULTICAST"),
    KNOB(blocks, "CTAS_PER_SM"),
};

// NOLINTBEGIN(bugprone-macro-parentheses): `k` is declared here
#define EACH_KNOB(k, family)                                                                       \
    for (const struct knob *k = knobs; (k) < knobs + MJ_COUNT(knobs); (k)++)                       \
        if ((family)->knobs & (k)->bit)
// NOLINTEND(bugprone-macro-parentheses)

static uint32_t value_of(const mj_config *config, const struct knob *knob)
{
    return *(const uint32_t *)((const char *)config + knob->offset);
}

static moejit_status find_family(const char *name, const mj_family **family)
{
    char known[128] = "";
    for (size_t i = 0; mj_families[i]; i++) {
        *family = mj_families[i];
        if (mj_is_same_word(name, mj_families[i]->name))
            return MOEJIT_OK;
        mj_append(known, sizeof known, " %s", mj_families[i]->name);
    }
    return mj_fail(MOEJIT_ERR_INVALID, "there is no kernel family \"%s\"; known:%s", name, known);
}

static moejit_status parse_knob(const char *item, mj_config *config)
{
    char known[96] = "", *end;
    EACH_KNOB (k, config->family) {
        const size_t length = strlen(k->name);
        mj_append(known, sizeof known, " %s", k->name);
        if (strncmp(item, k->name, length) != 0 || item[length] != '=')
            continue;
        const unsigned long value = strtoul(item + length + 1, &end, 10);
        if (!isdigit((unsigned char)item[length + 1]) || *end || !value || value > 1024)
            return mj_fail(MOEJIT_ERR_INVALID, "\"%s\" needs a number from 1 to 1024", item);
        *(uint32_t *)((char *)config + k->offset) = (uint32_t)value;
        return MOEJIT_OK;
    }
    return mj_fail(MOEJIT_ERR_INVALID, "\"%s\" sets no knob of %s, which has:%s", item,
                   config->family->name, known[0] ? known : " none");
}

moejit_status mj_config_parse(const char *text, mj_config *config)
{
    char item[MOEJIT_CONFIG_SIZE];
    *config = (mj_config){0};
    if (strlen(text) >= MOEJIT_CONFIG_SIZE)
        return mj_fail(MOEJIT_ERR_INVALID, "a config is at most %d characters",
                       MOEJIT_CONFIG_SIZE - 1);
    text = mj_next_item(text, ", ", item, sizeof item);
    MJ_TRY(find_family(item, &config->family));
    while ((text = mj_next_item(text, ", ", item, sizeof item)))
        MJ_TRY(parse_knob(item, config));
    return MOEJIT_OK;
}

void mj_config_write(const mj_config *config, char text[MOEJIT_CONFIG_SIZE])
{
    snprintf(text, MOEJIT_CONFIG_SIZE, "%s", config->family->name);
    EACH_KNOB (k, config->family)
        mj_append(text, MOEJIT_CONFIG_SIZE, ",%s=%u", k->name, value_of(config, k));
}

void mj_config_define(const mj_config *config, mj_spec *spec)
{
    EACH_KNOB (k, config->family) {
        mj_define(spec, k->define, value_of(config, k));
        mj_append(spec->name, sizeof spec->name, "_%s%u", k->name, value_of(config, k));
    }
}

uint32_t mj_family_bit(const mj_family *family)
{
    uint32_t index = 0;
    while (mj_families[index] != family)
        index++;
    return 1u << index;
}

#define DEPENDENT_LAUNCH "dependent-launch"

bool mj_disables_dependent_launch(const char *names)
{
    char name[32];
    while ((names = mj_next_item(names, ", ", name, sizeof name)))
        if (mj_is_same_word(name, DEPENDENT_LAUNCH))
            return true;
    return false;
}

moejit_status mj_families_parse(const char *names, uint32_t *set)
{
    char name[32];
    const mj_family *family;
    *set = 0;
    while ((names = mj_next_item(names, ", ", name, sizeof name))) {
        if (mj_is_same_word(name, DEPENDENT_LAUNCH))
            continue;
        MJ_TRY(find_family(name, &family));
        if (family == &mj_generic)
            return mj_fail(
                MOEJIT_ERR_INVALID,
                "the generic family can't be disabled: the tuner checks the others against it");
        *set |= mj_family_bit(family);
    }
    return MOEJIT_OK;
}
