/* The built-in activations as CUDA expressions, and the checks of their parameters. */
#include "desc/activation.h"

#include "portable.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { ALPHA = 1, BETA = 2, LIMIT = 4, GATE = 8 };

/* With no gate, the epilogue passes the accumulator as `gate`, and 1 as `up`. Winners are stored
 * under the hash of the expression, so rewording one loses them. */
static const struct function {
    const char *expression;
    uint32_t uses; /* the parameters that may be set, and whether it needs a gate */
} functions[] = {
    [MOEJIT_SILU] = {"gate * sigmoid(gate) * up"},
    [MOEJIT_GELU] = {"0.5f * gate * (1 + erff(gate * 0.70710678f)) * up"},
    [MOEJIT_GELU_TANH] =
        {"gate * sigmoid(1.59576912f * gate * (1 + 0.044715f * gate * gate)) * up"},
    [MOEJIT_RELU] = {"at_least(gate, 0) * up"},
    [MOEJIT_RELU_SQUARED] = {"at_least(gate, 0) * at_least(gate, 0) * up"},
    [MOEJIT_CLAMPED_SWIGLU] = {"at_most(gate, limit) * sigmoid(alpha * at_most(gate, limit)) * "
                               "(at_least(at_most(up, limit), -limit) + beta)",
                               GATE | ALPHA | BETA | LIMIT},
    [MOEJIT_EXPRESSION] = {NULL, ALPHA | BETA | LIMIT},
    [MOEJIT_SILU_THEN_CLAMP] = {"at_most(gate * sigmoid(gate), limit) * "
                                "at_least(at_most(up, limit), -limit)",
                                GATE | LIMIT},
    [MOEJIT_SOFTCAPPED_SWIGLU] = {"softcap(gate, alpha) * sigmoid(gate) * softcap(up, beta)",
                                  GATE | ALPHA | BETA},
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
    if (function >= MJ_COUNT(functions))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the activation's function, %u, is not a moejit_function", function);
    const uint32_t uses = functions[function].uses;
    const char *unused = given->alpha != 0 && !(uses & ALPHA)   ? "alpha"
                         : given->beta != 0 && !(uses & BETA)   ? "beta"
                         : given->limit != 0 && !(uses & LIMIT) ? "limit"
                                                                : NULL;
    if (uses & GATE && !gated)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the activation is a SwiGLU, which needs a gate, but the gating is NONE");
    if (unused)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the activation sets %s, but its function has no use for it", unused);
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
    *a = (mj_activation){
        function, given->alpha != 0 || function == MOEJIT_SOFTCAPPED_SWIGLU ? given->alpha : 1,
        given->beta, given->limit != 0 ? given->limit : INFINITY};
    snprintf(a->expression, sizeof a->expression, "%s",
             given->expression ? given->expression : functions[function].expression);
    return MOEJIT_OK;
}

moejit_status mj_set_shared_limit(mj_activation *a, float limit)
{
    if (!(limit >= 0))
        return mj_fail(MOEJIT_ERR_INVALID, "shared_limit is %g; it must be 0 or more", limit);
    if (limit != 0 && isfinite(limit) && !(functions[a->function].uses & LIMIT))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "shared_limit is set, but the activation's function has no use for a limit");
    a->limit = limit != 0 ? limit : a->limit;
    return MOEJIT_OK;
}

/* The float is written as its bits, since printf's decimal point depends on the locale. */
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
