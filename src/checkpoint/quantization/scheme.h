/* The quantization methods: which of their options are known, and what those mean for one module.
 * Whatever is not known is refused by name, since some options change what the tensors mean. */
#pragma once

#include "checkpoint/quantization/names.h"
#include "checkpoint/quantization/quantization.h"

/* What the config says of a quantized module. */
typedef struct mj_scheme {
    uint32_t origin, bits, group, block_rows;
    uint32_t scale_type; /* what the tool usually stores; 0 is the model's own type */
    bool symmetric, act_order;
    bool is_block_unstated; /* FP8: only the scales' shape says how many weights share one */
} mj_scheme;

/* The module that a method is asked about. */
typedef struct mj_query {
    const mj_quantization *quantization;
    const json_t *config;
    const char *module;
    uint32_t codes_type; /* of the module's stored codes; 0 if there is only the config */
} mj_query;

typedef struct mj_method {
    const char *names; /* its values of "quant_method", space-separated */
    /* Refuses unknown options, before any module is asked about. */
    moejit_status (*check)(mj_quantization *quantization);
    /* For a module that is quantized. The scheme starts as symmetric, and otherwise zero. */
    moejit_status (*scheme)(const mj_query *query, mj_scheme *scheme);
    /* Where the tensors are not at hand: sets `skipped` if the tool left the module unquantized. */
    moejit_status (*note_skipped)(const mj_query *query, bool *skipped);
} mj_method;

extern const mj_method mj_auto_round_method, mj_awq_method, mj_compressed_tensors_method,
    mj_fbgemm_method, mj_fp8_method, mj_gptq_method, mj_modelopt_method;

moejit_status mj_find_method(const char *name, const mj_method **method);

/* Asks the config's method. HQQ's bits and group are in its tensors, where those are at hand. */
moejit_status mj_quantization_scheme(const mj_query *query, mj_scheme *scheme);

/* AutoRound and GPTQModel add these keys, which only record how they ran, to other methods'. */
extern const char mj_auto_round_notes[], mj_gptqmodel_notes[];

/* AutoRound's notes if it wrote the config; else an empty list. */
const char *mj_notes_if_auto_round(const json_t *config);

/* Applies GPTQModel's "dynamic" rules, whose options must be in the space-separated list `known`.
 * `options` gets those of the module's rule, or NULL. */
moejit_status mj_find_dynamic_options(const mj_query *query, const char *known,
                                      const json_t **options);
moejit_status mj_note_dynamically_skipped(const mj_query *query, bool *skipped);

/* The scheme for one of ModelOpt's "quant_algo", given with its "group_size" in `options`. */
moejit_status mj_modelopt_scheme(const json_t *options, const char *key, mj_scheme *scheme);

/* Refuses a key that is in none of the space-separated lists, unless its value says nothing. */
#define mj_refuse_unknown_keys(object, where, ...)                                                 \
    mj_refuse_unlisted_keys(object, where, (const char *const[]){__VA_ARGS__, NULL})
moejit_status mj_refuse_unlisted_keys(const json_t *object, const char *where,
                                      const char *const *lists);

/* Refuses a string that isn't in the space-separated list, whatever its case. An absent key gives
 * "". */
moejit_status mj_read_choice(const json_t *object, const char *key, const char *known,
                             const char **choice);

/* Each leaves the scheme as it is where a key is absent. A block is [rows, columns]. */
moejit_status mj_read_block(const json_t *object, const char *key, mj_scheme *scheme);
moejit_status mj_read_bits_and_group(const json_t *object, const char *bits_key,
                                     const char *group_key, mj_scheme *scheme);

/* Sets `skipped` if one of the usual lists of unquantized modules in `options` names the module. */
moejit_status mj_note_excluded(const mj_query *query, const json_t *options, bool *skipped);
