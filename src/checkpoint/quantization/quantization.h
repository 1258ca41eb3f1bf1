/* A folder's quantization config, and what it makes of each linear module. */
#pragma once

#include "checkpoint/files/json.h"
#include "checkpoint/files/tensors.h"

typedef struct mj_quantization {
    const json_t *config; /* within config.json or `side_file`; NULL if nothing is quantized */
    const char *method;
    const struct mj_method *reader;
    json_t *side_file;   /* a quantization tool's own file */
    const json_t *model; /* the language model's settings in config.json */
    struct mj_patterns *patterns;
    json_t *pattern_overrides; /* AutoRound: the part of "extra_config" whose keys are patterns */
    bool has_fp4_experts;      /* FP8: the routed experts are MXFP4 instead */
} mj_quantization;

/* Finds the config in config.json, which must outlive the result, or in a file beside it. Refuses
 * an unknown method or key, naming the file. The caller frees the result, even after a failure. */
moejit_status mj_quantization_read(const char *folder, const json_t *config_json,
                                   mj_quantization *quantization);
void mj_quantization_free(mj_quantization *quantization);

/* Fills in `source`, whose n and k are set, from the tensors `name`.something, which it leaves
 * unread. Each of them is used or refused by name, except `name`.bias and a router's correction,
 * which are the caller's. */
moejit_status mj_module_source(const mj_tensors *tensors, const mj_quantization *quantization,
                               const char *name, moejit_source *source);

/* How each expert's matrix lies in a stack, which is one tensor for all the experts. */
typedef struct mj_stack_form {
    bool inputs_first; /* [inputs, outputs], where a linear module has [outputs, inputs] */
    bool has_halves;   /* the first half of the outputs is the gate, and the second is up */
} mj_stack_form;

/* Sets the origin and the options of a source that has one expert's part of each tensor of the
 * stack `name`. */
moejit_status mj_stack_source(const mj_tensors *tensors, const mj_quantization *quantization,
                              const char *name, mj_stack_form form, moejit_source *source);

/* The format that a module with `k` inputs would have, by the config alone. `model_type` is the
 * moejit_type of the model's unquantized weights, and a `scale_type` of 0 means the quantization
 * tool's usual one. */
moejit_status mj_implied_format(const mj_quantization *quantization, const char *module, uint32_t k,
                                uint32_t model_type, uint32_t scale_type, moejit_format *format);
