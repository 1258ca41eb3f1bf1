#include "checkpoint/quantization/names.h"

#include "checkpoint/files/tensors.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

static const char *const roots[] = {
    "", "model.", "language_model.", "language_model.model.", "model.language_model.", "backbone."};

static const char *without_root(const char *name)
{
    for (size_t i = 0; i < MJ_COUNT(roots); i++) {
        const size_t length = strlen(roots[i]);
        if (!strncmp(name, roots[i], length) && !strncmp(name + length, "layers", 6))
            return name + length;
    }
    return name;
}

static const json_t *find_at_or_above(const json_t *object, const char *root, const char *module)
{
    char path[2 * MJ_NAME_SIZE];
    const json_t *found = NULL;
    snprintf(path, sizeof path, "%s%s.", root, module);
    for (char *dot; !found && (dot = strrchr(path, '.'));) {
        *dot = '\0';
        found = mj_json_get(object, path);
    }
    return found;
}

const json_t *mj_find_by_path(const json_t *object, const char *module)
{
    const char *rest = without_root(module);
    const json_t *found = find_at_or_above(object, "", module);
    for (size_t i = 0; i < MJ_COUNT(roots) && !found && !strncmp(rest, "layers.", 7); i++)
        found = find_at_or_above(object, roots[i], rest);
    return found;
}

bool mj_is_pattern(const char *text)
{
    return strpbrk(text, "\\^$|()[+") || !strncmp(text, ".*", 2);
}

/* People write steps with dots around them, as in ".shared_experts.", or name the weight itself. */
bool mj_has_steps(const char *module, const char *steps)
{
    char glob[MJ_NAME_SIZE], path[MJ_NAME_SIZE + 2];
    steps = without_root(steps + (*steps == '.'));
    size_t length = strlen(steps);
    if (length > 7 && !strcmp(steps + length - 7, ".weight"))
        length -= 7;
    length -= length && steps[length - 1] == '.';
    /* Lists are long, and this rules out most of their entries much faster than fnmatch(). */
    if (!strpbrk(steps, "*?[\\") && !memmem(module, strlen(module), steps, length))
        return false;
    snprintf(path, sizeof path, ".%s.", module);
    return length < sizeof glob - 4 &&
           snprintf(glob, sizeof glob, "*.%.*s.*", (int)length, steps) > 0 &&
           !fnmatch(glob, path, 0);
}

/* compressed-tensors marks its patterns with "re:". Transformers takes any entry for one, and
 * requires a match to end where a step does. */
static moejit_status entry_names(mj_patterns *patterns, const char *entry, const char *module,
                                 bool *named)
{
    if (!strncmp(entry, "re:", 3))
        return mj_pattern_match(patterns, entry + 3, module, named);
    *named = mj_has_steps(module, entry);
    if (*named || !mj_is_pattern(entry) || *entry == '*')
        return MOEJIT_OK;
    mj_buffer whole = {0};
    mj_buffer_printf(&whole, "(?:%s)(?:(?<=\\.)|(?=\\.|$))", entry);
    const moejit_status status =
        whole.failed ? mj_no_memory() : mj_pattern_match(patterns, whole.data, module, named);
    mj_buffer_free(&whole);
    return status;
}

moejit_status mj_note_named(mj_patterns *patterns, const json_t *list, const char *module,
                            bool *named)
{
    if (json_is_string(list) && !*named)
        return entry_names(patterns, json_string_value(list), module, named);
    for (size_t i = 0; i < json_array_size(list) && !*named; i++)
        MJ_TRY(mj_note_named(patterns, json_array_get(list, i), module, named));
    return MOEJIT_OK;
}

bool mj_is_routed_expert(const char *module)
{
    return strstr(module, ".experts.");
}
