/* Every family and dequantizer compiles with the real NVRTC, for every generation. */
#include "plan/context.h"
#include "support/testing.h"
#include "util/numbers.h"

#include "support/shorthand.h"

static const struct kernel_case {
    const char *name, *arch, *format;
    uint32_t tokens, input_type;
    const char *family, *instruction;
    bool row_major, may_spill;
    uint32_t recipe;        /* of both operands, or of the input beside packed weights */
    uint32_t weight_recipe; /* where it differs */
    const char *config;
} cases[] = {
    {"hopper, decode", "sm_90", "int4-g128", 1, 0, "skinny", "mma.sync.aligned.m16n8k16"},
    {"hopper, clusters", "sm_90", "int4-g128", 1, 0, "skinny", "try_wait.parity.acquire.cluster",
     .config = "skinny,cluster=2"},
    {"hopper, 16 rows", "sm_90", "int4-g128", 128, 0, "hopper", "m64n32k16.f32.bf16"},
    {"hopper, prefill", "sm_90a", "int4-g128", 4096, 0, "hopper", "m64n144k16.f32.bf16"},
    {"hopper, promotion", "sm_90", "mxfp4", 256, F16, "hopper", "k16.f32.f16", .may_spill = true},
    {"hopper, in place", "sm_90", "bf16", 256, 0, "hopper", "wgmma", .row_major = true},
    {"hopper, offsets", "sm_90", "q4_k", 256, 0, "hopper", "wgmma"},
    {"hopper, f32", "sm_90", "nvfp4", 256, F32, "ampere", "cvt.rn.f16x2.e4m3x2", .may_spill = true},
    {"hopper, FP8", "sm_90", "e4m3", 4096, E4M3, "hopper", "k32.f32.e4m3.e4m3", true,
     .recipe = MOEJIT_RECIPE_1X128},
    {"hopper, FP8 by blocks", "sm_90", "e4m3", 4096, E4M3, "flipped", "m64n128k32", true, true,
     .recipe = MOEJIT_RECIPE_1X128, .weight_recipe = MOEJIT_RECIPE_128X128, .config = "flipped"},
    {"hopper, FP4", "sm_90", "e2m1", 64, E2M1, "hopper", "cp.async.bulk.tensor", true,
     .recipe = MOEJIT_RECIPE_1X16},
    {"hopper, int8", "sm_90", "int4-g128", 256, I8, "hopper", "k32.s32.s8.s8",
     .recipe = MOEJIT_RECIPE_ROW},
    {"RTX 40, FP8", "sm_89", "e4m3", 256, E4M3, "ampere", "k32.row.col.f32.e4m3", true, true,
     MOEJIT_RECIPE_ROW},
    {"A100, FP8", "sm_80", "int4-g128", 1, E4M3, "skinny", "k16.row.col.f32.f16",
     .may_spill = true},
    {"volta, FP8", "sm_70", "e4m3", 1, E4M3, "generic", "fma.rn.f32", true,
     .recipe = MOEJIT_RECIPE_1X32},
    {"volta", "sm_70", "nvfp4", 4096, 0, "generic", "fma.rn.f32"},
    {"turing, bf16", "sm_75", "bf16", 1, 0, "generic", "fma.rn.f32"},
    {"turing, decode", "sm_75", "e4m3-row", 1, F16, "skinny", "m16n8k8"},
    {"turing, prefill", "sm_75", "int4-g128-f16-zp", 4096, F16, "ampere", "m16n8k8"},
    {"A100, decode", "sm_80", "q6_k", 1, 0, "skinny", "cp.async"},
    {"A100, prefill", "sm_80", "int8-g128-zp-actorder", 4096, 0, "ampere", "ldmatrix"},
    {"RTX 30", "sm_86", "mxfp8", 4096, 0, "ampere", "cp.async"},
    {"RTX 40", "sm_89", "int2-g64-f16-fzp", 4096, 0, "ampere", "cp.async"},
    {"B200", "sm_100", "mxfp4", 4096, 0, "ampere", "mma.sync"},
    {"B200, FP8", "sm_100", "e4m3", 4096, E4M3, "ampere", "k16.row.col.f32.f16", true,
     .recipe = MOEJIT_RECIPE_1X128, .weight_recipe = MOEJIT_RECIPE_128X128},
    {"RTX 50", "sm_120", "int1-g32-f32", 4096, 0, "ampere", "mma.sync"},
};

static char *dump(moejit_context *context, moejit_plan *plan, uint32_t tokens, uint32_t emit)
{
    const moejit_dump_args args = {sizeof args, emit, plan, tokens,
                                   bucket_of(plan, tokens).main_kernel};
    void *text;
    uint64_t bytes;
    assert_ok(moejit_dump(context, &args, &text, &bytes));
    return text;
}

static void compiles(void **state)
{
    const struct kernel_case *c = *state;
    moejit_context *context;
    moejit_plan *plans[2];
    moejit_gemm_desc desc = {sizeof desc, 8, matrix_of(c->format, 1024, 1024),
                             .input_type = c->input_type, .config = c->config};
    desc.weights.layout = c->row_major                           ? MOEJIT_LAYOUT_ROW_MAJOR
                          : moejit_type_bits(c->input_type) == 8 ? MOEJIT_LAYOUT_PACKED_8BIT_V1
                                                                 : desc.weights.layout;
    desc.input_scaling.recipe = c->recipe;
    desc.weight_scaling.recipe = c->row_major ? (uint32_t)mj_or(c->weight_recipe, c->recipe) : 0;
    assert_ok(
        moejit_context_create(&(moejit_context_options){sizeof(moejit_context_options),
                                                        MOEJIT_NO_DEVICE, c->arch, .cache_dir = ""},
                              &context));
    assert_ok(moejit_gemm_plan(context, &desc, &plans[0]));
    assert_ok(
        moejit_sort_plan(context, &(moejit_sort_desc){sizeof(moejit_sort_desc), 8}, &plans[1]));
    /* The sort and the packer are the same for all of a target's cases. */
    const bool is_first = c == cases || strcmp(c->arch, c[-1].arch) != 0;
    const moejit_status status = moejit_compile(&(moejit_compile_args){
        sizeof(moejit_compile_args), 1 + is_first, plans, &c->tokens, 1, .packer = is_first});
    if (status == MOEJIT_OK) {
        char *ptx = dump(context, plans[0], c->tokens, MOEJIT_EMIT_PTX),
             *stats = dump(context, plans[0], c->tokens, MOEJIT_EMIT_STATS);
        assert_mentions(bucket_of(plans[0], c->tokens).config, c->family);
        assert_mentions(ptx, c->instruction);
        assert_null(strstr(stats, "serialized"));
        /* Other compiler versions allocate registers differently. */
        if (!c->may_spill && context->jit.nvrtc.version == 13000)
            assert_mentions(stats, "spill store bytes: 0\n");
        free(ptx);
        free(stats);
    }
    moejit_plan_destroy(plans[0]);
    moejit_plan_destroy(plans[1]);
    moejit_context_destroy(context);
    if (status == MOEJIT_ERR_NO_COMPILER) { /* NVRTC 13 lacks sm_70; early 12s lack Blackwell */
        print_message("SKIPPED: %s\n", moejit_last_error());
        skip();
    }
    assert_ok(status);
}

int main(void)
{
    mj_nvrtc nvrtc;
    if (mj_nvrtc_open(&(mj_nvrtc_needs){mj_getenv("MOEJIT_NVRTC")}, &nvrtc) != MOEJIT_OK) {
        printf("SKIPPED: %s\n", moejit_last_error());
        return EXIT_SKIPPED;
    }
    return run_table(compiles, cases, NULL, NULL);
}
