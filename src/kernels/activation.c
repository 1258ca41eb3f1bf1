#include "kernels/activation.h"

#include "portable.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* With no gate, the epilogue passes the sum as `gate`, and 1 as `up`. */
static const char *const expressions[] = {
    [MOEJIT_SILU] = "gate * sigmoid(gate) * up",
    [MOEJIT_GELU] = "0.5f * gate * (1 + erff(gate * 0.70710678f)) * up",
    [MOEJIT_GELU_TANH] = "gate * sigmoid(1.59576912f * gate * (1 + 0.044715f * gate * gate)) * up",
    [MOEJIT_RELU] = "at_least(gate, 0) * up",
    [MOEJIT_RELU_SQUARED] = "at_least(gate, 0) * at_least(gate, 0) * up",
    [MOEJIT_CLAMPED_SWIGLU] = ("at_most(gate, limit) * sigmoid(alpha * at_most(gate, limit)) * "
                               "(at_least(at_most(up, limit), -limit) + beta)"),
};

static moejit_status check_expression(const char *text)
{
    if (!text || !text[0])
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the activation is MOEJIT_EXPRESSION, but has no expression");
    if (strlen(text) >= MOEJIT_EXPRESSION_SIZE || strpbrk(text, "\r\n\\"))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the activation's expression must be one line of under %d characters, with "
                       "no backslash",
                       MOEJIT_EXPRESSION_SIZE);
    return MOEJIT_OK;
}

moejit_status mj_activation_init(mj_activation *a, const moejit_activation *given, bool gated)
{
    const uint32_t function = given->function;
    if (function > MOEJIT_EXPRESSION)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the activation's function, %u, is not a moejit_function", function);
    if (function == MOEJIT_CLAMPED_SWIGLU && !gated)
        return mj_fail(MOEJIT_ERR_INVALID, "MOEJIT_CLAMPED_SWIGLU needs a gate");
    if (function < MOEJIT_CLAMPED_SWIGLU &&
        (given->alpha != 0 || given->beta != 0 || given->limit != 0))
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "the activation sets alpha, beta or limit, but its function has no use for them");
    if (!isfinite(given->alpha) || !isfinite(given->beta) || !(given->limit >= 0))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the activation's alpha (%g) and beta (%g) must be finite, and its limit "
                       "(%g) not negative",
                       given->alpha, given->beta, given->limit);
    if (function == MOEJIT_EXPRESSION)
        MJ_TRY(check_expression(given->expression));
    else if (given->expression)
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "the activation has an expression, but its function is not MOEJIT_EXPRESSION");
    *a = (mj_activation){function, given->alpha != 0 ? given->alpha : 1, given->beta,
                         given->limit != 0 ? given->limit : INFINITY};
    snprintf(a->expression, sizeof a->expression, "%s",
             given->expression ? given->expression : expressions[function]);
    return MOEJIT_OK;
}

/* As bits, which no locale spells differently. */
void mj_define_float(mj_spec *spec, const char *name, float value)
{
    mj_append(spec->defines, sizeof spec->defines, "#define MJ_%s __uint_as_float(%#xu)\n", name,
              mj_float_bits(value));
}

void mj_define_activation(mj_spec *spec, const mj_activation *a)
{
    mj_define_text(spec, "ACTIVATION", a->expression[0] ? a->expression : "x");
    mj_define_float(spec, "ALPHA", a->alpha);
    mj_define_float(spec, "BETA", a->beta);
    mj_define_float(spec, "LIMIT", a->limit);
}
