/* The sort kernel, against the reference. */
#include "desc/sorted.h"
#include "support/gpu.h"

static const struct sort_case {
    const char *name;
    uint32_t experts, top_k, tokens, id_type, padding;
    bool one_expert, large;
} cases[] = {
    {"one route", 1, 1, 1},
    {"decode", 256, 8, 1},
    {"one whole CTA", 8, 2, 256},
    {"a second CTA", 8, 2, 257, MOEJIT_TYPE_U32},
    {"a second segment", 31, 2, 4097},
    {"i64, strided", 60, 3, 41, MOEJIT_TYPE_I64, 24},
    {"several CTAs", 33, 4, 1100, MOEJIT_TYPE_I32, 4},
    {"all to one expert", 16, 1, 2100, .one_expert = true},
    {"the most experts", MOEJIT_MAX_EXPERTS, 300, 8},
    {"the most segments", 256, 8, 70000, .large = true},
};

static void fill_ids(const struct sort_case *c, char *ids, size_t size, size_t stride)
{
    const int64_t invalid[] = {-1, c->experts, INT32_MAX, size == 8 ? 1l << 32 : INT32_MIN};
    uint64_t seed = c->tokens;
    for (size_t route = 0; route < (size_t)c->tokens * c->top_k; route++) {
        const uint64_t draw = mj_random(&seed);
        const int64_t id = c->one_expert   ? 5
                           : draw % 9 == 8 ? invalid[draw / 9 % 4]
                                           : (int64_t)(draw / 9 % c->experts);
        memcpy(ids + route / c->top_k * stride + route % c->top_k * size, &id, size);
    }
}

static void agrees_with_the_reference(void **state)
{
    const struct sort_case *c = *state;
    if (c->large && on_fake)
        skip();
    const size_t size = c->id_type == MOEJIT_TYPE_I64 ? 8 : 4,
                 stride = c->top_k * size + c->padding;
    const mj_sorted_layout layout = mj_sorted_layout_of(c->experts, (size_t)c->tokens * c->top_k);
    char *ids = must_alloc(c->tokens * stride), *expected = must_alloc(layout.bytes),
         *got = must_alloc(layout.bytes);
    fill_ids(c, ids, size, stride);

    const moejit_sort_desc desc = {sizeof desc, c->experts, c->top_k, c->id_type};
    moejit_sort_args args = {sizeof args, c->tokens,
                             ids,         stride,
                             expected,    moejit_sorted_bytes(c->experts, c->top_k, c->tokens)};
    moejit_plan *plan;
    assert_ok(moejit_reference_sort(&desc, &args));
    args.ids = to_device(ids, c->tokens * stride - c->padding, size);
    args.sorted = to_device(NULL, args.sorted_bytes, 16);
    assert_ok(moejit_sort_plan(gpu, &desc, &plan));
    assert_ok(moejit_sort(plan, &args));
    from_device(got, args.sorted, layout.bytes);
    assert_memory_equal(got, expected, layout.routes_at + 4ul * c->tokens * c->top_k);
    assert_memory_equal(got + layout.octets_at, expected + layout.octets_at,
                        layout.octets * sizeof(mj_octet));

    moejit_plan_destroy(plan);
    free(ids);
    free(expected);
    free(got);
}

int main(void)
{
    open_gpu();
    const int failed = run_table(agrees_with_the_reference, cases, NULL, release_device_memory);
    moejit_context_destroy(gpu);
    return failed != 0;
}
