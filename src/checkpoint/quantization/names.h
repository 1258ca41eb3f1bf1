/* How quantization configs name modules.
 *
 * A module's name is a path of steps, as in "model.layers.3.mlp.experts.0.up_proj". Its root, the
 * steps before "layers", differs between a model's files and its classes in Transformers, and a
 * config may use either. So plain names are compared without the roots of language models. */
#pragma once

#include "checkpoint/files/json.h"
#include "checkpoint/quantization/pattern.h"

/* The value whose key is the module or the nearest module above it; NULL if there is none. */
const json_t *mj_find_by_path(const json_t *object, const char *module);

/* Whether `steps`, which may have the shell's wildcards, stand anywhere in the module's path. */
bool mj_has_steps(const char *module, const char *steps);

/* Sets `named` if a string of the list, or of the lists within it, names the module or one above
 * it, and otherwise leaves it as it is. The string is a pattern, or some steps of the path, perhaps
 * with the shell's wildcards. */
moejit_status mj_note_named(mj_patterns *patterns, const json_t *list, const char *module,
                            bool *named);

/* Whether the text has a character that only a regular expression would have. */
bool mj_is_pattern(const char *text);

bool mj_is_routed_expert(const char *module);
