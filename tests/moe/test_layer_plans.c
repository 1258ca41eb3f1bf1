/* What a layer refuses, and how it keeps to a workspace. No kernel runs. */
#include "support/layer_case.h"
#include "support/shorthand.h"

#define INVALID MOEJIT_ERR_INVALID
#define UNSUPPORTED MOEJIT_ERR_UNSUPPORTED

static moejit_context *context;

static moejit_layer_desc usual(moejit_layer_desc options)
{
    return desc_of_layer(&(layer_case){"", "int4-g64", 8, 2, 0, 128, 64, options});
}

/* The fewest tokens that run the part of this name; 0 if the layer has no such part. */
static uint32_t first_tokens_of(const moejit_layer_desc *desc, const char *name)
{
    moejit_part_info part = {.struct_size = sizeof part};
    moejit_plan *plan;
    uint32_t index = 0;
    assert_ok(moejit_layer_plan(context, desc, &plan));
    do
        assert_ok(moejit_plan_part(plan, index++, &part));
    while (part.name && strcmp(part.name, name) != 0);
    moejit_plan_destroy(plan);
    return part.first_tokens;
}

static const struct refusal {
    const char *mention;
    moejit_status status;
    moejit_layer_desc options;
    uint32_t latent;
} refusals[] = {
    {"no shared expert", INVALID, {.shared_gate = 1}},
    {"with capacity the host has routed", INVALID, {.capacity = 1}},
    {"no ids to read", INVALID, {.router = {MOEJIT_SCORING_SOFTMAX}, .id_type = I64}},
    {"no scoring", INVALID, {.router.normalize = 1}},
    {"must divide the 8 experts", INVALID, {.router = {MOEJIT_SCORING_SIGMOID, .groups = 3}}},
    {"routed.down: input_type", INVALID, {.routed.down.input_type = E4M3}},
    {"routed.gate: it has weights", INVALID, {.routed.gate.weights.n = 64}},
    {"one token needs", UNSUPPORTED, {.max_workspace_bytes = 100}},
    {"expression", INVALID, {.activation = {MOEJIT_EXPRESSION}}},
    {"flags are 0x4", UNSUPPORTED, {.router = {MOEJIT_SCORING_SIGMOID, .flags = 4}}},
    {"CORRECT_LOGITS, but no correction",
     INVALID,
     {.router = {MOEJIT_SCORING_SIGMOID, .flags = MOEJIT_ROUTER_CORRECT_LOGITS}}},
    {"sets alpha", INVALID, {.activation = {MOEJIT_SILU_THEN_CLAMP, 2}}},
    {"sets limit", INVALID, {.activation = {MOEJIT_SOFTCAPPED_SWIGLU, .limit = 2}}},
    {"needs a gate",
     INVALID,
     {.routed.gating = MOEJIT_GATING_NONE, .activation = {MOEJIT_SOFTCAPPED_SWIGLU}}},
    {"shared_limit is -1", INVALID, {.activation = {MOEJIT_SILU_THEN_CLAMP}, .shared_limit = -1}},
    {"no use for a limit", INVALID, {.shared_limit = 7}},
    {"latent.in has no weights", INVALID, {.latent.norm_epsilon = 1}},
    {"norm_epsilon is -1", INVALID, {.latent.norm_epsilon = -1}, 64},
    {"with unreduced there is no sum for latent.out", UNSUPPORTED, {.unreduced = 1}, 64},
    {"with capacity there is no sum for latent.out", UNSUPPORTED, {.capacity = 1}, 64},
    {"only a part of that sum", UNSUPPORTED, {.global_experts = 16, .latent.norm_epsilon = 1}, 64},
    {"latent.out: input_type", INVALID, {.latent.out.input_type = E4M3}, 64},
};

static void is_refused(void **state)
{
    const struct refusal *r = *state;
    const moejit_layer_desc desc = desc_of_layer(
        &(layer_case){"", "int4-g64", 8, 2, 0, 128, 64, r->options, .latent = r->latent});
    moejit_plan *plan;
    assert_refused(moejit_layer_plan(context, &desc, &plan), r->status, r->mention);
}

static void weights_that_do_not_match_are_named(void **state)
{
    (void)state;
    moejit_layer_desc desc = usual((moejit_layer_desc){0});
    moejit_plan *plan;
    desc.routed.up.weights.interleaved = 0;
    assert_refused(moejit_layer_plan(context, &desc, &plan), INVALID,
                   "routed.up: weights.interleaved");
    desc.routed.up.weights.n = 64;
    assert_refused(moejit_layer_plan(context, &desc, &plan), INVALID, "must be 128 by 128");
}

static void chunks_are_as_long_as_the_cap_allows(void **state)
{
    (void)state;
    moejit_layer_desc desc = usual((moejit_layer_desc){.max_workspace_bytes = 1 << 20});
    moejit_part_info part = {.struct_size = sizeof part};
    moejit_plan *plan;
    assert_ok(moejit_layer_plan(context, &desc, &plan));
    assert_ok(moejit_plan_part(plan, 0, &part));
    assert_in_range(moejit_plan_workspace_bytes(plan, 1000000), 1 << 19, 1 << 20);
    moejit_plan_destroy(plan);

    desc.max_workspace_bytes = 0;
    assert_ok(moejit_layer_plan(context, &desc, &plan));
    assert_true(moejit_plan_workspace_bytes(plan, part.chunk_tokens + 1) > 1 << 20);
    moejit_plan_destroy(plan);
}

/* The parts are listed by MLP, which is not the order in which they run. */
static void parts_keep_their_order_and_token_counts(void **state)
{
    (void)state;
    const moejit_layer_desc options = {
        .router = {MOEJIT_SCORING_SOFTMAX},
        .routed.up = {.input_type = E4M3, .input_recipe = MOEJIT_RECIPE_ROW},
        .latent.norm_epsilon = 1};
    const moejit_layer_desc desc = desc_of_layer(&(layer_case){
        "", "int4-g64", 16, 2, 0, 128, 64, options, .shared_width = 64, .latent = 64});
    moejit_part_info part = {.struct_size = sizeof part};
    moejit_plan *plan;
    char parts[512] = "";
    assert_ok(moejit_layer_plan(context, &desc, &plan));
    for (uint32_t i = 0; moejit_plan_part(plan, i, &part) == MOEJIT_OK && part.name; i++)
        mj_append(parts, sizeof parts, "%s %u-%u, ", part.name, part.first_tokens,
                  (uint32_t)mj_min(part.last_tokens, 99));
    moejit_plan_destroy(plan);
    assert_string_equal(parts, "route 1-99, routed.up 1-2, routed.down 1-2, routed.up 3-99, "
                               "routed.down 3-99, routed.up's input 1-99, shared.up 1-99, "
                               "shared.down 1-99, latent.in 1-99, latent.out 1-99, sort 3-99, "
                               "combine 3-99, latent.norm 1-99, add shared 1-99, ");
}

static void only_a_shared_expert_like_the_routed_ones_is_folded(void **state)
{
    (void)state;
#define BY(recipe) {.input_type = E4M3, .input_recipe = MOEJIT_RECIPE_##recipe}
    static const struct {
        uint32_t folded_tokens;
        layer_case c;
    } layers[] = {
        {2},
        {2, {.options = {.shared_gate = 1}}},
        {2, {.options = {.weights_input = 1}}},
        {2, {.options = {.routed.up = BY(1X128), .shared.up = BY(1X128)}}},
        {0, {.options = {.routed.up = BY(ROW), .shared.up = BY(ROW)}}},
        {0, {.options = {.shared_gate = 1, .weights_input = 1}}},
        {0, {.options = {.activation = {MOEJIT_SILU_THEN_CLAMP}, .shared_limit = 7}}},
        {0, {.options = {.shared.gating = MOEJIT_GATING_INTERLEAVED}}},
        {0, {.options = {.shared.down.bias_type = BF16}}},
        {0, {.options = {.shared.down.config = "skinny"}}},
        {0, {.options = {.alignment = 8}}},
        {0, {.options = {.batch_invariant = 1}}},
        {0, {.shared_width = 128}},
        {0, {.latent = 128}},
    };
    for (size_t i = 0; i < MJ_COUNT(layers); i++) {
        const layer_case *c = &layers[i].c;
        const moejit_layer_desc desc = desc_of_layer(&(layer_case){
            "", "int4-g64", 16, 2, 0, 128, 64, c->options,
            .shared_width = (uint32_t)mj_or(c->shared_width, 64), .latent = c->latent});
        assert_int_equal(first_tokens_of(&desc, "shared.up"), layers[i].folded_tokens + 1);
        assert_int_equal(first_tokens_of(&desc, "shared.down"), layers[i].folded_tokens + 1);
    }
}

static void no_kernel_rounds_the_routers_weights(void **state)
{
    (void)state;
    static const char *const formats[] = {"bf16", "f16", "f32"};
    for (size_t i = 0; i < MJ_COUNT(formats); i++) {
        moejit_layer_desc desc = usual((moejit_layer_desc){.router = {MOEJIT_SCORING_SOFTMAX}});
        moejit_part_info part = {.struct_size = sizeof part};
        moejit_plan *plan;
        desc.router_linear.weights = matrix_of(formats[i], 8, 128);
        assert_ok(moejit_layer_plan(context, &desc, &plan));
        for (uint32_t at = 0; !part.name || strcmp(part.name, "router_linear") != 0; at++) {
            assert_ok(moejit_plan_part(plan, at, &part));
            assert_non_null(part.name);
        }
        assert_int_equal(!strcmp(bucket_of(part.plan, 64).config, "generic"), i > 0);
        moejit_plan_destroy(plan);
    }
}

static void only_a_router_that_suits_is_fused(void **state)
{
    (void)state;
#define IN_ROWS .router_linear.weights.layout = MOEJIT_LAYOUT_ROW_MAJOR
    static const struct {
        uint32_t fused_tokens, hidden;
        moejit_layer_desc options;
    } routers[] = {
        {8, 4096, {IN_ROWS}},
        {0, 8192, {IN_ROWS}},
        {0, 100, {IN_ROWS}},
        {0, 128},
        {0, 128, {.router_linear.weights.layout = MOEJIT_LAYOUT_COLUMN_MAJOR}},
        {0, 128, {IN_ROWS, .router_linear.weight_alignment = 8}},
        {0, 128, {IN_ROWS, .router_linear.config = "skinny"}},
        {0, 128, {IN_ROWS, .alignment = 8}},
        {0, 128, {IN_ROWS, .batch_invariant = 1}},
        {0, 128, {IN_ROWS, .max_multiprocessors = 4}},
    };
    for (size_t i = 0; i < MJ_COUNT(routers); i++) {
        layer_case c = {"",
                        "int4-g64",
                        128,
                        2,
                        0,
                        routers[i].hidden,
                        64,
                        routers[i].options,
                        .router_format = "bf16"};
        c.options.router.scoring = MOEJIT_SCORING_SOFTMAX;
        const moejit_layer_desc desc = desc_of_layer(&c);
        assert_int_equal(first_tokens_of(&desc, "router_linear"), routers[i].fused_tokens + 1);
        assert_int_equal(first_tokens_of(&desc, "route"), routers[i].fused_tokens + 1);
        assert_int_equal(first_tokens_of(&desc, "fused route"), routers[i].fused_tokens != 0);
    }
}

static void a_bad_expression_gives_the_compilers_message(void **state)
{
    (void)state;
    const moejit_layer_desc desc = usual((moejit_layer_desc){
        .activation = {MOEJIT_EXPRESSION, .expression = "gate * no_such_name"}});
    moejit_plan *plan;
    assert_ok(moejit_layer_plan(context, &desc, &plan));
    const moejit_status status = moejit_compile(
        &(moejit_compile_args){sizeof(moejit_compile_args), 1, &plan, &(uint32_t){1}, 1});
    moejit_plan_destroy(plan);
    if (status == MOEJIT_ERR_NO_COMPILER)
        skip();
    assert_refused(status, MOEJIT_ERR_COMPILE, "\"no_such_name\" is undefined");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_that_do_not_match_are_named),
        cmocka_unit_test(chunks_are_as_long_as_the_cap_allows),
        cmocka_unit_test(parts_keep_their_order_and_token_counts),
        cmocka_unit_test(only_a_shared_expert_like_the_routed_ones_is_folded),
        cmocka_unit_test(no_kernel_rounds_the_routers_weights),
        cmocka_unit_test(only_a_router_that_suits_is_fused),
        cmocka_unit_test(a_bad_expression_gives_the_compilers_message)};
    if (moejit_context_create(&(moejit_context_options){sizeof(moejit_context_options),
                                                        MOEJIT_NO_DEVICE, "sm_90", .cache_dir = ""},
                              &context))
        return 1;
    const int failed =
        run_table(is_refused, refusals, NULL, NULL) + cmocka_run_group_tests(tests, NULL, NULL);
    moejit_context_destroy(context);
    return failed != 0;
}
