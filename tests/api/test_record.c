/* Plan records: writing descriptors as text, and parsing them back. */
#include "api/make.h"
#include "api/warm.h"
#include "support/testing.h"

static void mark_fields(const mj_desc_field *fields, char *bytes)
{
    for (const mj_desc_field *f = fields; f->name; f++) {
        if (f->members)
            mark_fields(f->members, bytes + f->offset);
        else
            memset(bytes + f->offset, 1, f->size);
    }
}

/* A field that records left out would make a warmed cache miss. */
static void every_field_but_the_reserved_ones_has_a_name(void **state)
{
    (void)state;
    enum {
        MATRIX = 4,
        LINEAR = MATRIX + 3,
        MLP = 1 + 3 * LINEAR,
        LATENT = 2 * LINEAR + 1,
        MIXED = 3 * 1,
        SIZE = 1
    };
    /* Sizes are in 4-byte words. A GEMM's `bucket_count` has no field of its own, as it is written
     * with `buckets`. */
    static const size_t unnamed[MJ_PLAN_KINDS] = {[MJ_PLAN_GEMM] = SIZE + MATRIX + 3,
                                                  [MJ_PLAN_LAYER] =
                                                      SIZE + 2 * MLP + LATENT + 1 + LINEAR + MIXED,
                                                  [MJ_PLAN_QUANTIZE] = SIZE,
                                                  [MJ_PLAN_ROUTE] = SIZE,
                                                  [MJ_PLAN_SORT] = SIZE};
    for (size_t kind = 0; kind < MJ_PLAN_KINDS; kind++) {
        char bytes[sizeof(moejit_layer_desc)] = {0};
        size_t count = 0;
        mark_fields(mj_descs[kind].members, bytes);
        for (size_t i = 0; i < mj_descs[kind].size; i++)
            count += !bytes[i];
        assert_int_equal(count, 4 * unnamed[kind]);
    }
}

static void words_name_the_headers_values(void **state)
{
    (void)state;
    static mj_record r;
    assert_ok(mj_record_parse(
        "v1 layer activation.function=clamped-swiglu router.scoring=sigmoid shared.gating=separate "
        "routed.up.weights.layout=packed-8bit-v1 routed.down.weights.layout=column-major "
        "max_workspace_bytes=5000000000 activation.limit=inf",
        &r));
    assert_int_equal(r.desc.layer.activation.function, MOEJIT_CLAMPED_SWIGLU);
    assert_int_equal(r.desc.layer.router.scoring, MOEJIT_SCORING_SIGMOID);
    assert_int_equal(r.desc.layer.shared.gating, MOEJIT_GATING_SEPARATE);
    assert_int_equal(r.desc.layer.routed.up.weights.layout, MOEJIT_LAYOUT_PACKED_8BIT_V1);
    assert_int_equal(r.desc.layer.routed.down.weights.layout, MOEJIT_LAYOUT_COLUMN_MAJOR);
    assert_int_equal(r.desc.layer.max_workspace_bytes, 5000000000);
    assert_true(isinf(r.desc.layer.activation.limit));
    assert_ok(mj_record_parse("v1 layer activation.function=softcapped-swiglu "
                              "router.scoring=sqrt-softplus",
                              &r));
    assert_int_equal(r.desc.layer.activation.function, MOEJIT_SOFTCAPPED_SWIGLU);
    assert_int_equal(r.desc.layer.router.scoring, MOEJIT_SCORING_SQRT_SOFTPLUS);
    assert_ok(mj_record_parse("v1 gemm input_rows=route output_rows=position", &r));
    assert_int_equal(r.desc.gemm.input_rows, MOEJIT_ROWS_ROUTE);
    assert_int_equal(r.desc.gemm.output_rows, MOEJIT_ROWS_POSITION);
}

static moejit_context *open_context(const char *record_path, const char *disabled)
{
    moejit_context *context;
    assert_ok(moejit_context_create(
        &(moejit_context_options){sizeof(moejit_context_options), MOEJIT_NO_DEVICE, "sm_90",
                                  .cache_dir = "", .disabled_families = disabled,
                                  .record_path = record_path},
        &context));
    return context;
}

/* Destroys the plan. */
static void add_keys(moejit_plan *plan, mj_buffer *keys)
{
    mj_buffer needs = {0};
    assert_ok(mj_add_needs(plan, 0, MJ_TO_TUNE_AFRESH, &needs));
    for (size_t at = 0; at < needs.size; at += sizeof(mj_need))
        mj_buffer_printf(keys, "%s\n", ((const mj_need *)(needs.data + at))->key);
    mj_buffer_free(&needs);
    moejit_plan_destroy(plan);
}

enum { HOST_PLANS = 7 };

static void plan_as_a_host(moejit_context *context, mj_buffer *keys)
{
    const moejit_router router = {MOEJIT_SCORING_SIGMOID, .factor = 1.0f / 3};
    moejit_layer_desc layer = {
        sizeof layer,
        8,
        2,
        20,
        .router = router,
        .routed = {MOEJIT_GATING_INTERLEAVED, .up.weights = matrix_of("q4_k", 512, 256),
                   .down = {matrix_of("nvfp4", 256, 256), .config = "ampere, rows=32"}},
        .activation = {MOEJIT_EXPRESSION, 1e-7f, -0.0f, .expression = "gate * ('a' % 7) /* é */"}};
    const moejit_layer_desc latent = {
        sizeof latent,
        8,
        2,
        4,
        .router = {MOEJIT_SCORING_SQRT_SOFTPLUS, .correction = 1,
                   .flags = MOEJIT_ROUTER_CORRECT_LOGITS},
        .routed = layer.routed,
        .shared = {MOEJIT_GATING_INTERLEAVED, .up.weights = matrix_of("bf16", 128, 512),
                   .down.weights = matrix_of("bf16", 512, 64)},
        .activation = {MOEJIT_SILU_THEN_CLAMP, .limit = 7},
        .shared_limit = INFINITY,
        .latent = {{matrix_of("bf16", 256, 512)}, {matrix_of("q8_0", 512, 256)}, 1e-5f}};
    const moejit_gemm_desc gemm = {sizeof gemm, 4, matrix_of("int4-g64-f16-zp", 64, 128),
                                   .bucket_count = 2, .buckets = (uint32_t[]){3, 900}};
    moejit_plan *plans[HOST_PLANS];
    assert_ok(moejit_layer_plan(context, &layer, &plans[0]));
    assert_ok(moejit_gemm_plan(context, &gemm, &plans[1]));
    assert_ok(moejit_route_plan(
        context, &(moejit_route_desc){sizeof(moejit_route_desc), 9, 3, router}, &plans[2]));
    assert_ok(moejit_quantize_plan(
        context, &(moejit_quantize_desc){sizeof(moejit_quantize_desc), 96, .recipe = 1},
        &plans[3]));
    assert_ok(moejit_sort_plan(context, &(moejit_sort_desc){8, 5, 7}, &plans[4])); /* an old size */
    assert_ok(moejit_swizzle_plan(context, &plans[5]));
    assert_ok(moejit_layer_plan(context, &latent, &plans[6]));
    for (size_t i = 0; i < HOST_PLANS; i++)
        add_keys(plans[i], keys);
}

static void a_replay_needs_the_kernels_that_the_host_did(void **state)
{
    (void)state;
    char folder[PATH_MAX], path[PATH_MAX];
    mj_buffer hosts = {0}, again = {0}, replayed = {0}, text = {0};
    mj_records records = {0};
    make_folder(folder);
    mj_path(path, "%s/plans", folder);
    assert_ok(mj_replace_file(path, "# by hand", 9));
    moejit_context *host = open_context(path, "hopper"), *warmer = open_context("", "");
    plan_as_a_host(host, &hosts);
    plan_as_a_host(host, &again);

    assert_ok(mj_read_file(path, SIZE_MAX, &text));
    assert_ok(mj_records_parse(&records, text.data, text.size));
    assert_int_equal(records.count, HOST_PLANS);
    assert_int_equal(text.size, strlen("# by hand\n") + records.lines.size); /* each once */
    for (const char *line = NULL; (line = mj_records_next(&records, line));) {
        moejit_plan *plan;
        assert_ok(mj_plan_replay(warmer, line, 0, &plan));
        add_keys(plan, &replayed);
    }
    assert_string_equal(replayed.data, hosts.data);

    moejit_plan *plan;
    remove_folder(folder);
    assert_refused(moejit_swizzle_plan(host, &plan), MOEJIT_ERR_IO, "MOEJIT_RECORD");
    assert_null(plan);
    mj_buffer *buffers[] = {&hosts, &again, &replayed, &text, &records.lines};
    for (size_t i = 0; i < MJ_COUNT(buffers); i++)
        mj_buffer_free(buffers[i]);
    moejit_context_destroy(host);
    moejit_context_destroy(warmer);
}

static const struct mistake {
    const char *text, *mention;
} mistakes[] = {
    {"v2 sort experts=1", "version, v1, not \"v2\""},
    {"v1", "gemm|layer|"},
    {"v1 sort\n\nv1 scan", "line 3: the op is \"scan\""},
    {"v1 sort experts", "\"experts\" is not name=value"},
    {"v1 sort n=1", "a sort has no field \"n\""},
    {"v1 layer routed.up=1", "no field \"routed.up\""},
    {"v1 layer experts.n=1", "no field \"experts.n\""},
    {"v1 sort experts=-1", "experts=-1: give a whole number"},
    {"v1 sort experts=4294967296", "up to 4294967295"},
    {"v1 gemm grouping=ids", "sorted|offsets|"},
    {"v1 gemm weights.format=int9", "unknown format"},
    {"v1 gemm buckets=1,x", "token counts"},
    {"v1 route router.factor=2,5", "give a number"},
    {"v1 gemm config=a%0", "%25"},
    {"v1 gemm config=a%00b", "%25"},
};

static void a_mistake_is_named(void **state)
{
    const struct mistake *m = *state;
    mj_records records = {0};
    assert_int_not_equal(mj_records_parse(&records, m->text, strlen(m->text)), MOEJIT_OK);
    assert_mentions(moejit_last_error(), m->mention);
    mj_buffer_free(&records.lines);
}

static void past_a_limit_a_file_is_refused(void **state)
{
    (void)state;
    mj_records records = {0};
    mj_buffer text = {0};
    for (int i = 0; i <= MJ_MAX_RECORDS; i++)
        mj_buffer_printf(&text, "v1 sort experts=%d\n", i);
    assert_refused(mj_records_parse(&records, text.data, text.size), MOEJIT_ERR_UNSUPPORTED,
                   "line 4097: there are over 4096");
    char *spaces = memset(mj_buffer_extend(&text, 5 << 20), ' ', 5 << 20);
    assert_refused(mj_records_parse(&records, spaces, 8192), MOEJIT_ERR_INVALID, "under 8192");
    assert_refused(mj_records_parse(&records, spaces, 5 << 20), MOEJIT_ERR_CORRUPT, "4194304");
    assert_refused(mj_records_parse(&records, "\xff\xfev\0", 4), MOEJIT_ERR_CORRUPT, "UTF-8");
    mj_buffer_free(&text);
    mj_buffer_free(&records.lines);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_but_the_reserved_ones_has_a_name),
        cmocka_unit_test(words_name_the_headers_values),
        cmocka_unit_test(a_replay_needs_the_kernels_that_the_host_did),
        cmocka_unit_test(past_a_limit_a_file_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           run_table(a_mistake_is_named, mistakes, NULL, NULL);
}
