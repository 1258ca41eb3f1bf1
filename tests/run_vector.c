/* Runs one conformance vector through the public importers and ops, and writes `y` as f32.
 *
 *     run_vector IN.safetensors OUT.safetensors cpu|gpu [bf16|f16|f32]
 *
 * On a GPU it packs there, and checks that the CPU packs the same bytes. MOEJIT_TEST_CONFIG sets a
 * config. Exit status: 0 success, 1 failure, 2 usage. */
#include "checkpoint/safetensors.h"
#include "formats/types.h"
#include "util/files.h"
#include "util/numbers.h"

#include <moejit/moejit.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCKS = 256 };

static const struct maker {
    const char *format;
    uint32_t origin;
    const char *codes, *scales, *zeros, *group_index, *global_scale;
} makers[] = {
    {"ct_pack_quantized", MOEJIT_ORIGIN_COMPRESSED_TENSORS, "weight_packed", "weight_scale",
     "weight_zero_point", "weight_g_idx"},
    {"gptq", MOEJIT_ORIGIN_GPTQ_V1, "qweight", "scales", "qzeros", "g_idx"},
    {"awq_gemm", MOEJIT_ORIGIN_AWQ, "qweight", "scales", "qzeros"},
    {"hqq", MOEJIT_ORIGIN_HQQ, "W_q", "scale", "zero"},
    {"onnx_matmulnbits", MOEJIT_ORIGIN_ONNX_MATMUL_NBITS, "B", "scales", "zero_points"},
    {"fp8", MOEJIT_ORIGIN_FP8, "weight", "weight_scale"},
    {"mxfp8", MOEJIT_ORIGIN_FP8, "weight", "weight_scale"},
    {"mxfp4_gptoss", MOEJIT_ORIGIN_MXFP4, "gate_up_proj_blocks", "gate_up_proj_scales"},
    {"nvfp4_ct", MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS, "weight_packed", "weight_scale",
     .global_scale = "weight_global_scale"},
    {"nvfp4_modelopt", MOEJIT_ORIGIN_NVFP4_MODELOPT, "weight", "weight_scale",
     .global_scale = "weight_scale_2"},
    {"gguf", MOEJIT_ORIGIN_GGUF, "weight"},
};

static struct {
    mj_tensors tensors;
    json_t *metadata;
    moejit_context *gpu;
    moejit_plan *sort, *gemm;
    size_t host_count, device_count;
    void *host[MAX_BLOCKS], *device[MAX_BLOCKS];
} state;

static _Noreturn void finish(int code)
{
    for (size_t i = 0; i < state.host_count; i++)
        free(state.host[i]);
    for (size_t i = 0; i < state.device_count; i++)
        moejit_free(state.gpu, state.device[i]);
    moejit_plan_destroy(state.sort);
    moejit_plan_destroy(state.gemm);
    moejit_context_destroy(state.gpu);
    json_decref(state.metadata);
    mj_tensors_free(&state.tensors);
    exit(code);
}

static void check(moejit_status status)
{
    if (status != MOEJIT_OK) {
        fprintf(stderr, "run_vector: %s\n", moejit_last_error());
        finish(1);
    }
}

static void *host_block(size_t bytes)
{
    void *block = state.host_count < MAX_BLOCKS ? calloc(bytes + 1, 1) : NULL;
    check(block ? MOEJIT_OK : mj_no_memory());
    return state.host[state.host_count++] = block;
}

/* On the CPU that is the host's own memory. */
static void *to_device(const void *from, size_t bytes)
{
    void *block = NULL;
    if (!state.gpu || !from)
        return (void *)from;
    check(state.device_count < MAX_BLOCKS ? moejit_malloc(state.gpu, bytes, &block)
                                          : mj_no_memory());
    state.device[state.device_count++] = block;
    check(moejit_copy(state.gpu, block, from, bytes));
    return block;
}

static const char *text(const char *key)
{
    const char *value = json_string_value(json_object_get(state.metadata, key));
    return value ? value : "";
}

static int32_t number(const char *key)
{
    return (int32_t)strtol(text(key), NULL, 10);
}

/* With `experts` above 0, that expert's slice. */
static moejit_tensor tensor(const char *name, uint32_t experts, uint32_t expert)
{
    const mj_stored *stored = name ? mj_tensors_find(&state.tensors, "%s", name) : NULL;
    moejit_tensor found = stored ? stored->tensor : (moejit_tensor){.name = name};
    if (stored && experts) {
        found.data = (const char *)found.data + stored->bytes / experts * expert;
        found.shape[0] /= experts;
    }
    return found;
}

static moejit_source source_of(uint32_t experts, uint32_t expert)
{
    const struct maker *m = makers;
    while (m < makers + MJ_COUNT(makers) && strcmp(m->format, text("format")) != 0)
        m++;
    if (m == makers + MJ_COUNT(makers))
        check(mj_fail(MOEJIT_ERR_UNSUPPORTED, "vectors of format \"%s\" are not supported",
                      text("format")));
    moejit_source s = {.struct_size = sizeof s,
                       .origin = m->origin,
                       .n = (uint32_t)number("n"),
                       .k = (uint32_t)number("k"),
                       .block_rows = (uint32_t)number("block_n"),
                       .swizzled = !strcmp(text("swizzle"), "32_4_4"),
                       .ggml_type = (uint32_t)number("ggml_type_id"),
                       .hqq_axis0 = !strcmp(text("axis"), "0"),
                       .codes = tensor(m->codes, experts, expert),
                       .scales = tensor(m->scales, experts, expert),
                       .zeros = tensor(m->zeros, experts, expert),
                       .group_index = tensor(m->group_index, experts, expert),
                       .global_scale = tensor(m->global_scale, experts, expert)};
    if (m->origin <= MOEJIT_ORIGIN_FP8) {
        s.bits = m->origin == MOEJIT_ORIGIN_FP8 ? 0 : (uint32_t)number("bits");
        s.group = number("group_size") > 0 ? (uint32_t)number("group_size") : 0;
    }
    if (m->origin == MOEJIT_ORIGIN_FP8 && !s.scales.data)
        s.scales = tensor("weight_scale_inv", experts, expert);
    if (!strcmp(text("checkpoint_format"), "gptq_v2"))
        s.origin = MOEJIT_ORIGIN_GPTQ_V2;
    if (!strcmp(text("desc_act"), "0"))
        s.group_index.data = NULL;
    return s;
}

static void *pack_experts(uint32_t stacked, moejit_matrix *matrix)
{
    moejit_source source = source_of(stacked, 0);
    check(moejit_describe(&source, 1, matrix));
    const size_t bytes = moejit_matrix_bytes(matrix), total = mj_or(stacked, 1) * bytes;
    char *on_host = host_block(total), *copied_back = host_block(total),
         *on_device = to_device(copied_back, total);
    for (uint32_t e = 0; e < mj_or(stacked, 1); e++) {
        source = source_of(stacked, e);
        moejit_pack_args args = {.struct_size = sizeof args,
                                 .parts = &source,
                                 .packed = on_host + e * bytes,
                                 .packed_bytes = bytes};
        check(moejit_pack(&args));
        if (!state.gpu)
            continue;
        moejit_tensor *tensors[] = {&source.codes, &source.scales, &source.zeros,
                                    &source.group_index, &source.global_scale};
        for (size_t i = 0; i < MJ_COUNT(tensors); i++)
            tensors[i]->data = to_device(tensors[i]->data, mj_tensor_bytes(tensors[i]));
        args.packed = on_device + e * bytes;
        args.context = state.gpu;
        check(moejit_pack(&args));
    }
    if (!state.gpu)
        return on_host;
    check(moejit_copy(state.gpu, copied_back, on_device, total));
    check(memcmp(copied_back, on_host, total)
              ? mj_fail(MOEJIT_ERR_DRIVER, "the GPU and the CPU pack different bytes")
              : MOEJIT_OK);
    return on_device;
}

/* Every token goes to every expert, so the output by position is [experts, tokens, n]. */
static void *sort_routes(uint32_t experts, uint32_t tokens)
{
    int32_t *ids = host_block(4ul * tokens * experts);
    for (uint32_t route = 0; route < tokens * experts; route++)
        ids[route] = (int32_t)(route % experts);
    const moejit_sort_desc desc = {
        .struct_size = sizeof desc, .experts = experts, .top_k = experts};
    moejit_sort_args args = {.struct_size = sizeof args,
                             .tokens = tokens,
                             .ids = to_device(ids, 4ul * tokens * experts),
                             .sorted_bytes = moejit_sorted_bytes(experts, experts, tokens)};
    args.sorted = to_device(host_block(args.sorted_bytes), args.sorted_bytes);
    if (state.gpu)
        check(moejit_sort_plan(state.gpu, &desc, &state.sort));
    check(state.gpu ? moejit_sort(state.sort, &args) : moejit_reference_sort(&desc, &args));
    return args.sorted;
}

static void write_y(const char *path, const float *y, uint32_t stacked, size_t tokens, size_t n)
{
    const size_t bytes = 4 * mj_or(stacked, 1) * tokens * n;
    char header[256] = "{\"y\":{\"dtype\":\"F32\",\"shape\":[";
    if (stacked)
        mj_append(header, sizeof header, "%u,", stacked);
    mj_append(header, sizeof header, "%zu,%zu],\"data_offsets\":[0,%zu]}}       ", tokens, n,
              bytes);
    const uint64_t length = strlen(header) / 8 * 8;
    FILE *file = fopen(path, "we");
    bool written = file && fwrite(&length, 8, 1, file) && fwrite(header, length, 1, file) &&
                   fwrite(y, bytes, 1, file);
    written = file && !fclose(file) && written;
    check(written ? MOEJIT_OK : mj_fail(MOEJIT_ERR_IO, "cannot write %s", path));
}

static void run(const char *out, uint32_t type)
{
    const uint32_t stacked = (uint32_t)number("experts"), experts = (uint32_t)mj_or(stacked, 1);
    moejit_gemm_desc desc = {.struct_size = sizeof desc,
                             .experts = experts,
                             .top_k = experts,
                             .input_type = type,
                             .output_rows = MOEJIT_ROWS_POSITION,
                             .config = mj_getenv("MOEJIT_TEST_CONFIG")};
    moejit_gemm_args args = {.struct_size = sizeof args,
                             .weights = pack_experts(stacked, &desc.weights)};
    const moejit_tensor x = tensor("x", 0, 0);
    if (!x.data || x.rank != 2 || x.shape[1] != desc.weights.k)
        check(mj_fail(MOEJIT_ERR_CORRUPT, "the vector has no x of [rows, %u]", desc.weights.k));
    const size_t tokens = x.shape[0], size = mj_type_bytes(type),
                 count = experts * tokens * desc.weights.n;
    void *input = host_block(tokens * desc.weights.k * size), *output = host_block(count * size);
    check(moejit_convert(input, type, x.data, x.type, tokens * desc.weights.k));
    args.tokens = (uint32_t)tokens;
    args.sorted = sort_routes(experts, args.tokens);
    args.input = to_device(input, tokens * desc.weights.k * size);
    args.output = to_device(memset(output, 0xff, count * size), count * size);

    if (state.gpu) {
        check(moejit_gemm_plan(state.gpu, &desc, &state.gemm));
        args.workspace_bytes = moejit_plan_workspace_bytes(state.gemm, args.tokens);
        args.workspace = to_device(host_block(args.workspace_bytes), args.workspace_bytes);
        check(moejit_gemm(state.gemm, &args));
        check(moejit_copy(state.gpu, output, args.output, count * size));
    } else {
        check(moejit_reference_gemm(&desc, &args));
    }
    float *y = host_block(4 * count);
    check(moejit_convert(y, MOEJIT_TYPE_F32, output, type, count));
    write_y(out, y, stacked, tokens, desc.weights.n);
}

int main(int argc, char **argv)
{
    const uint32_t type = argc == 5 ? mj_type_named(argv[4]) : MOEJIT_TYPE_BF16;
    if (argc < 4 || argc > 5 || (strcmp(argv[3], "cpu") != 0 && strcmp(argv[3], "gpu") != 0) ||
        !mj_is_wide_float(type)) {
        fprintf(stderr,
                "Usage: run_vector IN.safetensors OUT.safetensors cpu|gpu [bf16|f16|f32]\n");
        return 2;
    }
    check(mj_safetensors_read(&state.tensors, argv[1], &state.metadata));
    check(mj_tensors_sort(&state.tensors));
    /* Untuned, unless the environment asks otherwise. */
    const moejit_context_options options = {.struct_size = sizeof options,
                                            .arch = mj_getenv("MOEJIT_TEST_ARCH"),
                                            .mode = mj_getenv("MOEJIT_MODE") ? MOEJIT_MODE_AUTO
                                                                             : MOEJIT_MODE_DEFAULT};
    if (!strcmp(argv[3], "gpu"))
        check(moejit_context_create(&options, &state.gpu));
    run(argv[2], state.gpu ? type : MOEJIT_TYPE_F32);
    finish(0);
}
