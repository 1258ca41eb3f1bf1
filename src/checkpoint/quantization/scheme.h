/* A folder's quantization_config: which methods and options are known, and what they mean for one
 * module. Whatever is not known is refused by name. */
#pragma once

#include "checkpoint/files/json.h"

#include <moejit/pack.h>

/* What the config says of a quantized module. */
typedef struct mj_scheme {
    uint32_t origin, bits, group, block_rows;
    bool symmetric, act_order;
} mj_scheme;

moejit_status mj_quantization_check(const char *method, const json_t *config);

/* For a config that has passed the check. HQQ's bits and group are in its tensors instead. */
moejit_status mj_quantization_scheme(const char *method, const json_t *config, const char *module,
                                     mj_scheme *scheme);

/* compressed-tensors, whose config has the most to say. */
moejit_status mj_config_groups_check(const json_t *config);
moejit_status mj_config_groups_scheme(const json_t *config, const char *module, mj_scheme *scheme);

/* Refuses a key that isn't in the space-separated list, unless its value says nothing. */
moejit_status mj_refuse_unknown_keys(const json_t *object, const char *where, const char *known);

/* Refuses a string that isn't in the space-separated list, whatever its case. An absent key gives
 * "". */
moejit_status mj_read_choice(const json_t *object, const char *key, const char *known,
                             const char **choice);

/* Reads [rows, columns] into the scheme's block, if the key is there. */
moejit_status mj_read_block(const json_t *object, const char *key, mj_scheme *scheme);
