/* Tests of the importers beyond tests/vectors: matrices small enough to work out by hand, and
 * sources that must be refused. */
#include "formats/ggml_types.h"
#include "reference/dequantize.h"
#include "support/testing.h"

#define TENSOR(type, data, ...)                                                                    \
    {                                                                                              \
        data, NULL, MOEJIT_TYPE_##type, MJ_COUNT(((uint64_t[]){__VA_ARGS__})),                     \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define SOURCE(origin_name, ...) {sizeof(moejit_source), MOEJIT_ORIGIN_##origin_name, __VA_ARGS__}

static const float twos[] = {2, 2, 2, 2}, scales[] = {1, 10, 100, 1000},
                   fractions[] = {0.5f, 1.25f};
static const uint16_t halves[] = {0x3c00, 0x4000, 0x4200, 0x4400}; /* 1, 2, 3, 4 */
static const char zeros[4096];

// clang-format off
static const struct by_hand {
    const char *name;
    moejit_source parts[2];
    const char *format;
    double weights[8]; /* row-major */
} by_hand[] = {
    {"1 bit, symmetric", {SOURCE(ONNX_QMOE, 1, 8, 1, .codes = TENSOR(U8, "\x0d", 1, 1), .scales = TENSOR(F32, twos, 1))},
     "int1-row", {0, -2, 0, 0, -2, -2, -2, -2}},
    {"1 bit, MatMulNBits", {SOURCE(ONNX_MATMUL_NBITS, 2, 4, 1, 16, .codes = TENSOR(U8, "\x01\x00\x06\x00", 2, 1, 2),
                                   .scales = TENSOR(F32, scales, 2), .zeros = TENSOR(U8, "\x00\x01", 2))},
     "int1-zp-row", {1, 0, 0, 0, -10, 0, 0, -10}},
    {"QMoE's zero points by row", {SOURCE(ONNX_QMOE, 4, 2, 4, .codes = TENSOR(U8, "\x21\x43\x65\x87", 4, 1),
                                          .scales = TENSOR(F32, scales, 4), .zeros = TENSOR(U8, "\x10\x32", 2))},
     "int4-zp-row", {1, 2, 20, 30, 300, 400, 4000, 5000}},
    {"QMoE's old shape label", {SOURCE(ONNX_QMOE, 4, 2, 4, .codes = TENSOR(U8, "\x98\xba\xdc\xfe", 2, 2), .scales = TENSOR(F32, twos, 4))},
     "int4-row", {0, 2, 4, 6, 8, 10, 12, 14}},
    {"ONNX float zero points", {SOURCE(ONNX_MATMUL_NBITS, 2, 4, 2, .codes = TENSOR(U8, "\xe4\x1b", 2, 1),
                                       .scales = TENSOR(F32, twos, 2), .zeros = TENSOR(F32, fractions, 2))},
     "int2-f32-fzp", {-1, 1, 3, 5, 3.5, 1.5, -0.5, -2.5}},
    {"signed bytes", {SOURCE(COMPRESSED_TENSORS, 1, 4, 8, .codes = TENSOR(I8, "\x80\xff\x00\x7f", 1, 4), .scales = TENSOR(F16, halves + 1, 1, 1))},
     "int8-row", {-256, -2, 0, 254}},
    {"4 bits in signed bytes", {SOURCE(COMPRESSED_TENSORS, 1, 4, 4, .codes = TENSOR(I8, "\xf8\xff\x00\x07", 1, 4), .scales = TENSOR(F32, twos, 1, 1),
                                       .zeros = TENSOR(I8, "\xfe", 1, 1))},
     "int4-zp-row", {-12, 2, 4, 18}},
    {"inputs first", {SOURCE(UNQUANTIZED_KN, 2, 2, .codes = TENSOR(F16, halves, 2, 2))}, "f16", {1, 3, 2, 4}},
    {"f32", {SOURCE(UNQUANTIZED, 1, 2, .codes = TENSOR(F32, ((const float[]){1 + 0x1p-23f, 0x1p100f}), 1, 2))}, "f32", {1 + 0x1p-23, 0x1p100}},
    {"FP4 with the inputs first", {SOURCE(MXFP4, 2, 4, .codes = TENSOR(U8, "\x21\x43\x65\xa7", 2, 2), .scales = TENSOR(U8, "\x7f\x80", 1, 2), .transposed = 1)},
     "mxfp4", {0.5, 1, 3, 4, 3, 4, 12, -2}},
    {"gate and up keep their own global scales",
     {SOURCE(NVFP4_MODELOPT, 1, 2, .codes = TENSOR(U8, "\xa2", 1, 1), .scales = TENSOR(E4M3, "\x40", 1, 1), .global_scale = TENSOR(F32, scales + 1, 1)),
      SOURCE(NVFP4_COMPRESSED_TENSORS, 1, 2, .codes = TENSOR(U8, "\x71", 1, 1), .scales = TENSOR(E4M3, "\x38", 1, 1), .global_scale = TENSOR(F32, twos, 1))},
     "nvfp4", {20, -20, 0.25, 3}},
    {"a GGUF scale on gate alone",
     {SOURCE(GGUF, 1, 2, .ggml_type = 1, .codes = TENSOR(U8, halves, 1, 4), .global_scale = TENSOR(F32, scales + 1, 1)),
      SOURCE(GGUF, 1, 2, .ggml_type = 1, .codes = TENSOR(U8, halves + 2, 1, 4))},
     "f16-row", {10, 20, 3, 4}},
    {"a GGUF scale on up alone",
     {SOURCE(GGUF, 1, 2, .ggml_type = 1, .codes = TENSOR(U8, halves, 1, 4)),
      SOURCE(GGUF, 1, 2, .ggml_type = 1, .codes = TENSOR(U8, halves + 2, 1, 4), .global_scale = TENSOR(F32, scales + 1, 1))},
     "f16-row", {1, 2, 30, 40}},
};

#define CODES .codes = TENSOR(I32, zeros, 8, 8)
#define SCALES .scales = TENSOR(BF16, zeros, 8, 2)
static const struct refusal {
    const char *name;
    moejit_source parts[2];
    moejit_status status;
    const char *mentions;
} refusals[] = {
    {"no origin", {{sizeof(moejit_source)}}, MOEJIT_ERR_UNSUPPORTED, "origin 0"},
    {"9 bits", {SOURCE(GPTQ_V1, 8, 64, 9, 32)}, MOEJIT_ERR_UNSUPPORTED, "9-bit GPTQ"},
    {"a width that the tool lacks", {SOURCE(ONNX_QMOE, 8, 64, 3, 32)}, MOEJIT_ERR_UNSUPPORTED, "known widths: 1 2 4 8"},
    {"part of a block of planes", {SOURCE(GPTQ_PLANES, 8, 64, 5, 32)}, MOEJIT_ERR_UNSUPPORTED, "multiples of 32"},
    {"no rows", {SOURCE(GPTQ_V1, 0, 64, 4, 32)}, MOEJIT_ERR_INVALID, "n is 0"},
    {"an odd group", {SOURCE(COMPRESSED_TENSORS, 8, 64, 4, 40, CODES, SCALES)}, MOEJIT_ERR_UNSUPPORTED, "groups of 40"},
    {"no scales", {SOURCE(COMPRESSED_TENSORS, 8, 64, 4, 32, CODES)}, MOEJIT_ERR_INVALID, "scales is missing; expected bf16 or f16 or f32 [8, 2]"},
    {"transposed scales", {SOURCE(COMPRESSED_TENSORS, 8, 64, 4, 32, CODES, .scales = TENSOR(BF16, zeros, 2, 8))}, MOEJIT_ERR_INVALID, "is bf16 [2, 8]"},
    {"codes of another type", {SOURCE(COMPRESSED_TENSORS, 8, 64, 4, 32, .codes = TENSOR(F32, zeros, 8, 8), SCALES)},
     MOEJIT_ERR_INVALID, "weight_packed is f32 [8, 8]; expected i32 or u32 [8, 8]"},
    {"an option of another origin", {SOURCE(COMPRESSED_TENSORS, 8, 64, 4, 32, .swizzled = 1, CODES, SCALES)}, MOEJIT_ERR_UNSUPPORTED, "no `swizzled`"},
    {"a tensor of another origin", {SOURCE(MXFP4, 8, 64, .zeros = TENSOR(U8, zeros, 8))}, MOEJIT_ERR_UNSUPPORTED, "no `zeros`"},
    {"a GGUF type that is known", {SOURCE(GGUF, 8, 256, .ggml_type = 15)}, MOEJIT_ERR_UNSUPPORTED, "Q8_K"},
    {"a GGUF type comes before other faults", {SOURCE(GGUF, 0, 0, .ggml_type = 28, SCALES)}, MOEJIT_ERR_UNSUPPORTED, "F64 (28)"},
    {"a GGUF scale for each row", {SOURCE(GGUF, 2, 1, .ggml_type = 1, .codes = TENSOR(U8, zeros, 2, 2), .global_scale = TENSOR(F32, twos, 2))},
     MOEJIT_ERR_INVALID, "global_scale is f32 [2]"},
    {"half a GGUF block", {SOURCE(GGUF, 8, 128, .ggml_type = 12)}, MOEJIT_ERR_INVALID, "Q4_K blocks hold 256"},
    {"parts that differ", {SOURCE(COMPRESSED_TENSORS, 8, 64, 4, 32, CODES, SCALES), SOURCE(UNQUANTIZED, 8, 64, .codes = TENSOR(F16, zeros, 8, 64))},
     MOEJIT_ERR_UNSUPPORTED, "one is int4-g32 with k = 64 and one f16"},
};
// clang-format on

static void dequantizes_as_worked_out(void **state)
{
    const struct by_hand *c = *state;
    const uint32_t count = c->parts[1].origin ? 2 : 1;
    moejit_matrix matrix;
    mj_layout layout;
    moejit_plain plain;
    assert_ok(moejit_describe(c->parts, count, &matrix));
    assert_string_equal(mj_format_name(&matrix.format).text, c->format);
    assert_ok(mj_matrix_layout(&matrix, &layout));
    assert_ok(mj_plain_alloc(&layout, &plain));
    void *packed = must_alloc(layout.expert_bytes);
    assert_ok(moejit_pack(&(moejit_pack_args){sizeof(moejit_pack_args), count, c->parts, packed,
                                              layout.expert_bytes}));
    assert_ok(moejit_unpack(&matrix, packed, layout.expert_bytes, &plain));
    for (size_t row = 0; row < matrix.n; row++) {
        double weights[8];
        mj_dequantize_row(&matrix.format, &layout, &plain, row, weights);
        for (size_t k = 0; k < matrix.k; k++)
            assert_float_equal(weights[k], c->weights[row * matrix.k + k], 0);
    }
    mj_plain_free(&plain);
    free(packed);
}

static void is_refused_by_name(void **state)
{
    const struct refusal *c = *state;
    moejit_matrix matrix;
    assert_refused(moejit_describe(c->parts, c->parts[1].origin ? 2 : 1, &matrix), c->status,
                   c->mentions);
}

static void dequantize_source(const moejit_source *source, float *weights)
{
    moejit_matrix matrix;
    assert_ok(moejit_describe(source, 1, &matrix));
    const uint64_t bytes = moejit_matrix_bytes(&matrix);
    void *packed = must_alloc(bytes);
    assert_ok(moejit_pack(&(moejit_pack_args){sizeof(moejit_pack_args), 1, source, packed, bytes}));
    assert_ok(moejit_dequantize(&matrix, packed, bytes, weights));
    free(packed);
}

static void a_gguf_scale_multiplies_every_type(void **state)
{
    (void)state;
    enum { N = 2, K = 256 };
    uint8_t blocks[N * K * 4];
    for (size_t i = 0; i < sizeof blocks; i++)
        blocks[i] = (uint8_t)(0x30 + i * 7 % 23); /* finite and normal as any kind of scale */
    int supported = 0;
    for (uint32_t id = 0; id < 64; id++) {
        const mj_ggml_type type = mj_ggml_type_of(id);
        if (!type.format)
            continue;
        supported++;
        moejit_source source =
            SOURCE(GGUF, N, K, .ggml_type = id,
                   .codes = TENSOR(U8, blocks, N, (uint64_t)K / type.weights * type.bytes));
        float plain[N * K], scaled[N * K];
        dequantize_source(&source, plain);
        source.global_scale = (moejit_tensor)TENSOR(F32, twos, 1);
        dequantize_source(&source, scaled);
        assert_true(plain[0] != 0 || plain[1] != 0);
        for (size_t i = 0; i < MJ_COUNT(plain); i++)
            assert_true(scaled[i] == 2 * plain[i]);
    }
    assert_true(supported >= 11);
}

enum { SHARD_N = 32, SHARD_K = 96, SHARD_GROUPS = 3 };

static moejit_tensor tensor_of(uint32_t type, const void *data, uint64_t rows, uint64_t columns)
{
    return (moejit_tensor){data, NULL, type, 2, {rows, columns}};
}

/* `bytes` serve as every tensor. */
static moejit_source integers(uint32_t origin, uint32_t bits, const void *bytes)
{
    const uint64_t n = SHARD_N, k = SHARD_K, groups = SHARD_GROUPS, n_words = n * bits / 32,
                   k_words = k * bits / 32;
    moejit_source s = {sizeof s, origin, SHARD_N, SHARD_K, bits, 32};
    if (origin == MOEJIT_ORIGIN_HQQ) {
        s.codes = bits == 3 ? tensor_of(MOEJIT_TYPE_I32, bytes, 10, 32)
                            : tensor_of(MOEJIT_TYPE_U8, bytes, n * groups, 32);
        s.scales = s.zeros = tensor_of(MOEJIT_TYPE_F16, bytes, n * groups, 1);
    } else if (origin == MOEJIT_ORIGIN_COMPRESSED_TENSORS) {
        s.codes = tensor_of(MOEJIT_TYPE_I32, bytes, n, k_words);
        s.scales = tensor_of(MOEJIT_TYPE_F16, bytes, n, groups);
        s.zeros = tensor_of(MOEJIT_TYPE_I32, bytes, n_words, groups);
    } else {
        s.codes = origin == MOEJIT_ORIGIN_AWQ ? tensor_of(MOEJIT_TYPE_I32, bytes, k, n_words)
                                              : tensor_of(MOEJIT_TYPE_I32, bytes, k_words, n);
        s.scales = tensor_of(MOEJIT_TYPE_F16, bytes, groups, n);
        s.zeros = tensor_of(MOEJIT_TYPE_I32, bytes, groups, n_words);
    }
    return s;
}

static void assert_shard_is_a_slice(moejit_source source)
{
    float whole[SHARD_N][SHARD_K], shard[19][64];
    dequantize_source(&source, whole[0]);
    source.rows = (moejit_range){11, 19};
    source.columns = (moejit_range){32, 64};
    dequantize_source(&source, shard[0]);
    for (size_t row = 0; row < MJ_COUNT(shard); row++)
        assert_memory_equal(shard[row], &whole[11 + row][32], sizeof *shard);
}

static void a_shard_is_a_slice_of_the_whole(void **state)
{
    (void)state;
    static const uint32_t origins[] = {MOEJIT_ORIGIN_COMPRESSED_TENSORS, MOEJIT_ORIGIN_GPTQ_V1,
                                       MOEJIT_ORIGIN_GPTQ_PLANES, MOEJIT_ORIGIN_AWQ,
                                       MOEJIT_ORIGIN_HQQ};
    uint8_t bytes[SHARD_N * SHARD_K];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i * i % 251 & 0xbf); /* The cleared bit keeps every float finite. */
    for (size_t i = 0; i < MJ_COUNT(origins); i++)
        for (uint32_t bits = origins[i] == MOEJIT_ORIGIN_AWQ ? 5 : 3; bits <= 7;
             bits += bits == 3 ? 2 : 1)
            assert_shard_is_a_slice(integers(origins[i], bits, bytes));
    assert_shard_is_a_slice((moejit_source)SOURCE(FP8, SHARD_N, SHARD_K, 0, 32, 16, .transposed = 1,
                                                  .codes = TENSOR(E4M3, bytes, SHARD_K, SHARD_N),
                                                  .scales = TENSOR(F32, bytes, SHARD_GROUPS, 2)));
    assert_shard_is_a_slice((moejit_source)SOURCE(
        MXFP4, SHARD_N, SHARD_K, .transposed = 1, .codes = TENSOR(U8, bytes, SHARD_K / 2, SHARD_N),
        .scales = TENSOR(U8, bytes, SHARD_GROUPS, SHARD_N)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_shard_is_a_slice_of_the_whole),
                                       cmocka_unit_test(a_gguf_scale_multiplies_every_type)};
    return cmocka_run_group_tests(tests, NULL, NULL) +
           run_table(dequantizes_as_worked_out, by_hand, NULL, NULL) +
           run_table(is_refused_by_name, refusals, NULL, NULL);
}
