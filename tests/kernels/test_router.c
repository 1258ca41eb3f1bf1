/* The router chooses the reference's experts, in its order. */
#include "formats/random.h"
#include "support/gpu.h"
#include "support/shorthand.h"

enum { TOKENS = 11 };

static const struct router_case {
    const char *name;
    uint32_t experts, top_k;
    moejit_router router;
} cases[] = {
    {"softmax", 128, 8, {MOEJIT_SCORING_SOFTMAX, BF16}},
    {"softmax of the chosen", 7, 7, {MOEJIT_SCORING_SOFTMAX, F16, 1}},
    {"softmax of many", 1000, 32, {MOEJIT_SCORING_SOFTMAX, F32, 1, 0.5f}},
    {"sigmoid", 33, 1, {MOEJIT_SCORING_SIGMOID}},
    {"sigmoid with groups", 256, 8, {MOEJIT_SCORING_SIGMOID, F32, 1, 2.5f, 1, 8, 4}},
    {"sigmoid with small groups", 15, 3, {MOEJIT_SCORING_SIGMOID, BF16, 1, 1, 0, 5, 2}},
    {"corrected softmax", 64, 6, {MOEJIT_SCORING_SOFTMAX, F32, 0, 1, 1}},
    {"corrected softmax with groups", 128, 4, {MOEJIT_SCORING_SOFTMAX, BF16, 1, 1, 1, 8, 3}},
    {"softmax with groups by their best",
     160,
     6,
     {MOEJIT_SCORING_SOFTMAX, F32, 0, 16, 0, 8, 3, MOEJIT_ROUTER_GROUPS_BY_BEST}},
    {"softmax of corrected logits",
     20,
     4,
     {MOEJIT_SCORING_SOFTMAX, F16, 1, 1, 1, .flags = MOEJIT_ROUTER_CORRECT_LOGITS}},
    {"sigmoid of corrected logits, with groups",
     96,
     6,
     {MOEJIT_SCORING_SIGMOID, F32, 0, 1, 1, 4, 2, MOEJIT_ROUTER_CORRECT_LOGITS}},
    {"root of softplus", 32, 32, {MOEJIT_SCORING_SQRT_SOFTPLUS, BF16}},
    {"corrected root of softplus", 256, 6, {MOEJIT_SCORING_SQRT_SOFTPLUS, F32, 1, 1.5f, 1}},
};

/* Token 0 has equal logits, token 1 a NaN first, token 2 huge ones, and the rest many ties. */
static void fill_logits(const struct router_case *c, uint32_t type, void *logits)
{
    uint64_t seed = c->experts;
    for (size_t i = 0; i < (size_t)TOKENS * c->experts; i++) {
        const size_t token = i / c->experts;
        const double any = (double)(mj_random(&seed) % 40) / 8 - 2;
        mj_store_number(logits, type, i,
                        token == 0                        ? 1
                        : i == c->experts                 ? NAN
                        : token == 2 && !c->router.groups ? 400 * any
                                                          : any);
    }
}

static void routes_as_the_reference(void **state)
{
    const struct router_case *c = *state;
    const moejit_route_desc desc = {sizeof desc, c->experts, c->top_k, c->router};
    const uint32_t type = (uint32_t)mj_or(c->router.logits_type, F32);
    const size_t routes = (size_t)TOKENS * c->top_k;
    float logits[TOKENS * 1000], correction[256], weights[2][TOKENS * MOEJIT_MAX_ROUTER_TOP_K];
    int32_t ids[2][TOKENS * MOEJIT_MAX_ROUTER_TOP_K];
    moejit_plan *plan;
    fill_logits(c, type, logits);
    mj_random_numbers(correction, F32, MJ_COUNT(correction), &(uint64_t){1});
    const moejit_route_args
        host = {sizeof host, TOKENS,    logits, 0, c->router.correction ? correction : NULL,
                ids[0],      weights[0]},
        device = {sizeof device,
                  TOKENS,
                  to_device(logits, (size_t)TOKENS * c->experts * mj_type_bytes(type), 4),
                  0,
                  to_device(correction, c->router.correction ? 4ul * c->experts : 0, 4),
                  to_device(NULL, 4 * routes, 4),
                  to_device(NULL, 4 * routes, 4)};
    assert_ok(moejit_reference_route(&desc, &host));
    assert_ok(moejit_route_plan(gpu, &desc, &plan));
    assert_ok(moejit_route(plan, &device));
    from_device(ids[1], device.ids, 4 * routes);
    from_device(weights[1], device.weights, 4 * routes);
    moejit_plan_destroy(plan);
    for (size_t i = 0; i < routes; i++) {
        const float expected = weights[0][i], weight = weights[1][i];
        if (ids[0][i] != ids[1][i] || !isnan(weight) != !isnan(expected) ||
            fabsf(weight - expected) > 1e-5f * fabsf(expected) + 1e-30f)
            fail_with("route %zu is expert %d by %g, not %d by %g", i, ids[1][i], weight, ids[0][i],
                      expected);
    }
    for (uint32_t slot = 0; slot < c->top_k && !c->router.correction; slot++)
        assert_int_equal(ids[1][slot], slot);
    assert_int_not_equal(ids[1][c->top_k], 0);
}

int main(void)
{
    open_gpu();
    const int failed = run_table(routes_as_the_reference, cases, NULL, release_device_memory);
    moejit_context_destroy(gpu);
    return failed != 0;
}
