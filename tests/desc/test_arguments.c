/* Bad descriptors and arguments get a status, and a message that names the cause. */
#include "support/testing.h"

#define DESC(field) offsetof(moejit_gemm_desc, field)
#define ARGS(field) offsetof(moejit_gemm_args, field)
#define INVALID MOEJIT_ERR_INVALID
#define UNSUPPORTED MOEJIT_ERR_UNSUPPORTED

static moejit_context *context;

/* Each case sets one field of a valid struct to a bad value. */
typedef struct spoiled {
    const char *name;
    size_t field;
    uint64_t value;
    moejit_status status;
    const char *mentions;
} spoiled;

static const spoiled descs[] = {
    {"no size", DESC(struct_size), 0, INVALID, "sizeof(moejit_gemm_desc)"},
    {"no experts", DESC(experts), 0, INVALID, "experts is 0"},
    {"too many experts", DESC(experts), 5000, UNSUPPORTED, "5000"},
    {"no columns", DESC(weights.k), 0, INVALID, "k is 0"},
    {"an odd group", DESC(weights.format.group), 24, UNSUPPORTED, "groups of 24"},
    {"an unknown flag", DESC(weights.format.flags), 64, UNSUPPORTED, "0x40"},
    {"an unknown layout", DESC(weights.layout), 9, UNSUPPORTED, "layout 9"},
    {"int4 in place", DESC(weights.layout), MOEJIT_LAYOUT_ROW_MAJOR, UNSUPPORTED, "must be packed"},
    {"integer input", DESC(input_type), MOEJIT_TYPE_I32, UNSUPPORTED, "input_type is i32"},
    {"8-bit input, wrong layout", DESC(input_type), MOEJIT_TYPE_E4M3, UNSUPPORTED,
     "PACKED_8BIT_V1"},
    {"bf16 input, wrong layout", DESC(weights.layout), MOEJIT_LAYOUT_PACKED_8BIT_V1, UNSUPPORTED,
     "takes e4m3 input"},
    {"scales for bf16", DESC(input_scaling.recipe), MOEJIT_RECIPE_ROW, UNSUPPORTED,
     "bf16 takes no scales"},
    {"an unknown recipe", DESC(input_scaling.recipe), 44, INVALID, "recipe 44"},
    {"a recipe for packed weights", DESC(weight_scaling.recipe), MOEJIT_RECIPE_ROW, INVALID,
     "carry their own"},
    {"fast bf16", DESC(fast_accumulation), 1, UNSUPPORTED, "for e4m3 input, not bf16"},
    {"bf16 computed in f32", DESC(compute_type), MOEJIT_TYPE_F32, UNSUPPORTED,
     "compute_type is f32"},
    {"more slices than K has", DESC(split_k), 2, UNSUPPORTED, "split_k is 2"},
    {"float destinations", DESC(scatter_add), MOEJIT_TYPE_F32, UNSUPPORTED, "i32 or i64"},
    {"packed output", DESC(output_layout), MOEJIT_LAYOUT_PACKED_V1, INVALID, "output_layout is 2"},
    {"rows without K offsets", DESC(rows), 5, INVALID, "rows is 5"},
    {"K offsets without rows", DESC(grouping), MOEJIT_GROUPING_K_OFFSETS, INVALID, "rows is 0"},
    {"an unknown grouping", DESC(grouping), 77, UNSUPPORTED, "grouping 77"},
    {"blocks of no rows", DESC(grouping), MOEJIT_GROUPING_BLOCKS, INVALID, "block_rows is 0"},
    {"a batch with a top-k", DESC(grouping), MOEJIT_GROUPING_BATCHED, INVALID, "top_k is 2"},
    {"output by token", DESC(output_rows), MOEJIT_ROWS_TOKEN, UNSUPPORTED, "by token"},
    {"an odd alignment", DESC(input_alignment), 6, INVALID, "input_alignment is 6"},
    {"too many tokens", DESC(max_tokens), 1 << 30, UNSUPPORTED, "max_tokens"},
    {"no bounds", DESC(bucket_count), 3, INVALID, "buckets is NULL"},
};

static const spoiled runs[] = {
    {"no weights", ARGS(weights), 0, INVALID, "`weights` is NULL"},
    {"misaligned weights", ARGS(weights), 4104, INVALID, "`weights` (0x1008) is misaligned"},
    {"misaligned input", ARGS(input), 4098, INVALID, "`input` (0x1002) is misaligned"},
    {"misaligned output", ARGS(output), 4104, INVALID, "aligned to 16 bytes"},
    {"a short stride", ARGS(input_stride), 16, INVALID, "input_stride is 16"},
    {"an odd stride", ARGS(output_stride), 130, INVALID, "output_stride is 130"},
    {"a negative stride", ARGS(expert_stride), -4096ul, INVALID, "expert_stride"},
    {"a bias that nobody asked for", ARGS(bias), 4096, INVALID, "`bias` is set"},
    {"scales that nobody asked for", ARGS(input_scales.data), 4096, INVALID,
     "input_scales: `data` is set"},
    {"a stride between matrices of one", ARGS(input_expert_stride), 4096, INVALID,
     "`input` is one matrix"},
    {"destinations without scatter-add", ARGS(destinations), 4096, INVALID,
     "`destinations` is set"},
    {"no sorted list", ARGS(sorted), 0, INVALID, "`sorted` is NULL"},
    {"a short workspace", ARGS(workspace_bytes), 2047, INVALID,
     "workspace_bytes is 2047, and 4 tokens need 2048"},
    {"no workspace", ARGS(workspace), 0, INVALID, "`workspace` is NULL"},
    {"sound, but no device", ARGS(min_rows), 0, MOEJIT_ERR_NO_DRIVER, "MOEJIT_NO_DEVICE"},
};

static const struct config {
    const char *config;
    moejit_status status;
    const char *mentions;
} configs[] = {
    {"volta", INVALID, "known: skinny hopper ampere generic"},
    {"hopper,warps=4", INVALID, "\"warps=4\" sets no knob of hopper"},
    {"hopper,rows=x", INVALID, "needs a number"},
    {"hopper,rows=84", UNSUPPORTED, "rows is 84"},
    {"hopper,rows=192,consumers=3", UNSUPPORTED, "registers"},
    {"hopper,rows=160,stages=16", UNSUPPORTED, "bytes of shared memory"},
    {"hopper,share=2", UNSUPPORTED, "share is 2"},
    {"hopper,split=2", UNSUPPORTED, "split is 2"},
    {"skinny,warps=4,split=3", UNSUPPORTED, "warps is 4"},
    {"skinny,warps=32,split=1,blocks=4", UNSUPPORTED, "don't fit"},
};

static moejit_gemm_desc sound_desc(void)
{
    return (moejit_gemm_desc){sizeof(moejit_gemm_desc), 8, matrix_of("int4-g32", 64, 100), 2,
                              .max_tokens = 4};
}

static void desc_is_refused(void **state)
{
    const spoiled *s = *state;
    moejit_gemm_desc desc = sound_desc();
    moejit_plan *plan;
    memcpy((char *)&desc + s->field, &s->value, sizeof(uint32_t));
    assert_refused(moejit_gemm_supported(context, &desc), s->status, s->mentions);
    assert_refused(moejit_gemm_plan(context, &desc, &plan), s->status, s->mentions);
    assert_null(plan);
}

static void run_is_refused(void **state)
{
    static _Alignas(16) char memory[16];
    const spoiled *s = *state;
    const moejit_gemm_desc desc = sound_desc();
    moejit_gemm_args args = {sizeof args,
                             4,
                             memory,
                             .input = memory,
                             .output = memory,
                             .sorted = memory,
                             .workspace = memory,
                             .workspace_bytes = 2048};
    moejit_plan *plan;
    memcpy((char *)&args + s->field, &s->value, sizeof s->value);
    assert_ok(moejit_gemm_plan(context, &desc, &plan));
    assert_refused(moejit_gemm(plan, &args), s->status, s->mentions);
    moejit_plan_destroy(plan);
}

static void config_is_refused(void **state)
{
    const struct config *c = *state;
    moejit_gemm_desc desc = sound_desc();
    desc.config = c->config;
    assert_refused(moejit_gemm_supported(context, &desc), c->status, c->mentions);
    assert_mentions(moejit_last_error(), c->config);
}

static void scales_are_checked(void **state)
{
    (void)state;
    static _Alignas(16) char memory[16];
    moejit_gemm_desc desc = {sizeof desc,
                             2,
                             {{MOEJIT_TYPE_E4M3}, MOEJIT_LAYOUT_ROW_MAJOR, 64, 64},
                             .input_type = MOEJIT_TYPE_E4M3,
                             .grouping = MOEJIT_GROUPING_BATCHED,
                             .input_scaling = {MOEJIT_RECIPE_ROW, 1},
                             .weight_scaling = {MOEJIT_RECIPE_1X32, 1}};
    assert_refused(moejit_gemm_supported(context, &desc), UNSUPPORTED,
                   "only 1x32 and 1x16 can be, not row");
    desc.input_scaling.swizzled = 0;
    moejit_gemm_args args = {sizeof args,      1,
                             memory,           .input = memory,
                             .output = memory, .weight_scales = {memory, .bytes = 1023}};
    assert_refused(moejit_reference_gemm(&desc, &args), INVALID,
                   "weight_scales: bytes is 1023, but these swizzled scales take at least 1024");
    args.weight_scales.bytes++;
    assert_refused(moejit_reference_gemm(&desc, &args), INVALID, "input_scales: `data` is NULL");
    args.input_scales = (moejit_scales){memory, .block_stride = 4};
    assert_refused(moejit_reference_gemm(&desc, &args), INVALID,
                   "input_scales: block_stride is set");

    moejit_matrix narrow = matrix_of("nvfp4", 64, 64);
    narrow.layout = MOEJIT_LAYOUT_PACKED_8BIT_V1;
    assert_int_equal(moejit_matrix_bytes(&narrow), 0);
    assert_mentions(moejit_last_error(), "nvfp4 can't be packed for 8-bit activations");
    moejit_plan *plan;
    assert_refused(moejit_quantize_plan(
                       context, &(moejit_quantize_desc){sizeof(moejit_quantize_desc), 64}, &plan),
                   UNSUPPORTED, "recipe is 0");
}

static void plans_are_not_mixed_up(void **state)
{
    (void)state;
    _Alignas(16) int32_t memory[4] = {0};
    const moejit_gemm_desc desc = sound_desc();
    moejit_plan *gemm, *sort;
    assert_ok(moejit_gemm_plan(context, &desc, &gemm));
    assert_ok(moejit_sort_plan(context, &(moejit_sort_desc){sizeof(moejit_sort_desc), 8}, &sort));
    const moejit_gemm_args five = {sizeof five, 5};
    assert_refused(moejit_gemm(sort, &five), INVALID, "needs a gemm plan, but got sort");
    assert_refused(moejit_gemm(NULL, &five), INVALID, "NULL");
    assert_refused(moejit_gemm(gemm, NULL), INVALID, "moejit_gemm_args is NULL");
    assert_refused(moejit_gemm(gemm, &five), INVALID, "max_tokens of 4");
    assert_refused(
        moejit_sort(sort, &(moejit_sort_args){sizeof(moejit_sort_args), 1, memory, 0, memory, 16}),
        INVALID, "sorted_bytes is 16");
    moejit_plan_destroy(gemm);
    moejit_plan_destroy(sort);
}

static void structs_of_other_versions_work(void **state)
{
    (void)state;
    struct {
        moejit_gemm_desc desc;
        uint64_t newer;
    } grown = {sound_desc(), 0};
    grown.desc.struct_size = sizeof grown;
    assert_ok(moejit_gemm_supported(context, &grown.desc));
    grown.newer = 1;
    assert_refused(moejit_gemm_supported(context, &grown.desc), UNSUPPORTED, "sets fields");

    grown.desc.struct_size = DESC(top_k);
    grown.desc.grouping = 77; /* past the size, so not read */
    assert_ok(moejit_gemm_supported(context, &grown.desc));
    moejit_context_info older = {.struct_size = 8, .multiprocessors = 77};
    assert_ok(moejit_context_query(context, &older));
    assert_int_equal(older.multiprocessors, 77);
}

static void contexts_name_what_is_wrong(void **state)
{
    (void)state;
    moejit_context *made;
    moejit_context_options options = {sizeof options, MOEJIT_NO_DEVICE};
    assert_refused(moejit_context_create(&options, &made), INVALID, "needs an arch");
    options.arch = "sm_61";
    assert_refused(moejit_context_create(&options, &made), UNSUPPORTED, "\"sm_61\"; known: sm_70");
    options.arch = "sm_80";
    options.disabled_families = "hoper";
    assert_refused(moejit_context_create(&options, &made), INVALID, "\"hoper\"");
    options.disabled_families = NULL;
    options.template_dir = "/nonexistent";
    assert_refused(moejit_context_create(&options, &made), MOEJIT_ERR_IO, "/nonexistent/base.cuh");
    options.template_dir = NULL;
    setenv("MOEJIT_MODE", "fast", 1);
    assert_refused(moejit_context_create(&options, &made), INVALID, "MOEJIT_MODE is \"fast\"");
    options.mode = MOEJIT_MODE_DEFAULT; /* an option beats the environment */
    assert_ok(moejit_context_create(&options, &made));
    unsetenv("MOEJIT_MODE");
    moejit_context_destroy(made);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(scales_are_checked),
                                       cmocka_unit_test(plans_are_not_mixed_up),
                                       cmocka_unit_test(structs_of_other_versions_work),
                                       cmocka_unit_test(contexts_name_what_is_wrong)};
    if (moejit_context_create(
            &(moejit_context_options){sizeof(moejit_context_options), MOEJIT_NO_DEVICE, "sm_90"},
            &context))
        return 1;
    const int failed = run_table(desc_is_refused, descs, NULL, NULL) +
                       run_table(run_is_refused, runs, NULL, NULL) +
                       run_table(config_is_refused, configs, NULL, NULL) +
                       cmocka_run_group_tests(tests, NULL, NULL);
    moejit_context_destroy(context);
    return failed != 0;
}
