/* Vectors of one quantized weight, or of a stack of them. */
#include "runner.h"

#include "util/hash.h"

#include <string.h>

static const struct tool {
    const char *format;
    uint32_t origin;
    const char *codes, *scales, *zeros, *group_index, *global_scale;
} tools[] = {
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

static moejit_source source_of(uint32_t experts, uint32_t expert)
{
    const struct tool *m = tools;
    while (m < tools + MJ_COUNT(tools) && strcmp(m->format, text("format")) != 0)
        m++;
    if (m == tools + MJ_COUNT(tools))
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

/* A vector may give the SHA-256 of all its weights as f32, with every -0 made 0. */
static void check_exact_weights(const moejit_matrix *matrix, const void *packed)
{
    const size_t count = (size_t)matrix->n * matrix->k;
    float *weights = host_block(count * sizeof *weights);
    check(moejit_dequantize(matrix, packed, moejit_matrix_bytes(matrix), weights));
    for (size_t i = 0; i < count; i++)
        weights[i] += 0.0f;
    mj_sha256 hash = mj_sha256_start();
    char digest[65];
    mj_sha256_add(&hash, weights, count * sizeof *weights);
    mj_sha256_finish(&hash, digest, sizeof digest);
    if (strcmp(digest, text("weights_sha256")) != 0)
        check(mj_fail(MOEJIT_ERR_CORRUPT, "the weights are not exactly the vector's"));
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
        if (*text("weights_sha256"))
            check_exact_weights(matrix, args.packed);
        if (!gpu)
            continue;
        moejit_tensor *tensors[] = {&source.codes, &source.scales, &source.zeros,
                                    &source.group_index, &source.global_scale};
        for (size_t i = 0; i < MJ_COUNT(tensors); i++)
            tensors[i]->data = to_device(tensors[i]->data, mj_tensor_bytes(tensors[i]));
        args.packed = on_device + e * bytes;
        args.context = gpu;
        check(moejit_pack(&args));
    }
    if (!gpu)
        return on_host;
    check(moejit_copy(gpu, copied_back, on_device, total));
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
    moejit_plan **plan = plan_slot();
    if (gpu)
        check(moejit_sort_plan(gpu, &desc, plan));
    check(gpu ? moejit_sort(*plan, &args) : moejit_reference_sort(&desc, &args));
    return args.sorted;
}

result run_weights(uint32_t type)
{
    const uint32_t stacked = (uint32_t)number("experts"), experts = (uint32_t)mj_or(stacked, 1);
    moejit_gemm_desc desc = {.struct_size = sizeof desc,
                             .experts = experts,
                             .top_k = experts,
                             .input_type = type,
                             .output_rows = MOEJIT_ROWS_POSITION};
    moejit_gemm_args args = {.struct_size = sizeof args,
                             .weights = pack_experts(stacked, &desc.weights)};
    const moejit_tensor x = tensor("x", 0, 0);
    if (!x.data || x.rank != 2 || x.shape[1] != desc.weights.k)
        check(mj_fail(MOEJIT_ERR_CORRUPT, "the vector has no x of [rows, %u]", desc.weights.k));
    const result y = make_result(type, stacked, x.shape[0], desc.weights.n);
    args.tokens = (uint32_t)x.shape[0];
    args.sorted = sort_routes(experts, args.tokens);
    args.input = device_tensor("x", type);
    args.output = y.data;
    multiply(desc, args);
    return y;
}
