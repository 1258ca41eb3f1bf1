/* A layer's activation: checked, and spelled out for the epilogue. */
#pragma once

#include "jit/spec.h"

#include <moejit/layer.h>

typedef struct mj_activation {
    uint32_t function;
    float alpha, beta, limit;
    char expression[MOEJIT_EXPRESSION_SIZE]; /* of the built-in functions too */
} mj_activation;

moejit_status mj_activation_init(mj_activation *activation, const moejit_activation *given,
                                 bool gated);

/* Turns the routed experts' activation into the shared expert's. A limit of 0 changes nothing. */
moejit_status mj_set_shared_limit(mj_activation *activation, float limit);

/* Adds the activation to a kernel's defines. One that is all zeros becomes the identity. */
void mj_define_activation(mj_spec *spec, const mj_activation *activation);

/* Defines MJ_name as exactly this float. */
void mj_define_float(mj_spec *spec, const char *name, float value);
