/* Packing and unpacking undo each other for every element, and the released layouts keep their
 * bytes. */
#include "formats/ggml_types.h"
#include "formats/random.h"
#include "support/testing.h"
#include "util/hash.h"

#define EQUAL(array) assert_memory_equal(back.array, plain.array, sizes.array)

/* Fills an array with arbitrary bits, including NaNs, which mj_random_plain() never makes. */
static void scramble(void *bytes, size_t count, uint32_t bits, uint64_t *seed)
{
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)(mj_random(seed) >> (64 - mj_min(bits, 8)));
}

static void *pack_scrambled(const moejit_matrix *matrix, mj_layout *layout, moejit_plain *plain,
                            uint64_t *seed)
{
    assert_ok(mj_matrix_layout(matrix, layout));
    assert_ok(mj_plain_alloc(layout, plain));
    const mj_plain_sizes sizes = mj_plain_sizes_of(layout);
    const uint32_t scale_bits = moejit_type_bits(matrix->format.scale);
    if (layout->codebook.vector)
        mj_random_vectors(layout, seed, plain->codes);
    else
        scramble(plain->codes, sizes.codes, layout->bits, seed);
    scramble(plain->scales, sizes.scales, scale_bits, seed);
    scramble(plain->zeros, sizes.zeros,
             matrix->format.zero == MOEJIT_ZERO_INT ? layout->bits : scale_bits, seed);
    scramble(plain->super_scales, sizes.super_scales, 8, seed);
    scramble(plain->super_zeros, sizes.super_zeros, 8, seed);
    scramble(plain->factors, sizes.factors, 8, seed);
    const size_t turn = mj_random(seed) % layout->k;
    for (size_t i = 0; i < sizes.group_index / 4; i++)
        plain->group_index[(i + turn) % layout->k] = (int32_t)(i / layout->group);

    void *packed = must_alloc(layout->expert_bytes);
    /* The frozen hashes hold only if packing overwrites every byte, padding included. */
    scramble(packed, layout->expert_bytes, 8, &(uint64_t){(uintptr_t)packed});
    assert_ok(moejit_pack_plain(matrix, plain, packed, layout->expert_bytes));
    return packed;
}

static void unpacking_loses_nothing(void **state)
{
    (void)state;
    uint64_t seed = 1;
    bool drawn[MJ_TYPE_COUNT] = {0};
    for (int round = 0; round < 500;) {
        moejit_matrix matrix = {.layout = MOEJIT_LAYOUT_PACKED_V1, .n = 1 + mj_random(&seed) % 70};
        matrix.k = 1 + mj_random(&seed) % 600;
        uint32_t *fields[] = {&matrix.format.element, &matrix.format.scale, &matrix.format.group,
                              &matrix.format.zero, &matrix.format.flags};
        const uint32_t bounds[] = {MJ_TYPE_COUNT, MJ_TYPE_COUNT, 17, 4, 4};
        for (size_t i = 0; i < MJ_COUNT(fields); i++)
            *fields[i] =
                i && mj_random(&seed) % 3 == 0 ? 0 : (uint32_t)(mj_random(&seed) % bounds[i]);
        matrix.format.group =
            16 * (moejit_type_bits(matrix.format.scale) == 4 ? 1 + matrix.format.group % 2
                                                             : matrix.format.group);
        matrix.layout = round % 4   ? matrix.layout
                        : round % 8 ? MOEJIT_LAYOUT_PACKED_8BIT_V1
                                    : MOEJIT_LAYOUT_PACKED_8BIT_V2;
        if (!moejit_matrix_bytes(&matrix))
            continue;
        round++;
        drawn[matrix.format.element] = true;

        mj_layout layout;
        moejit_plain plain, back;
        void *packed = pack_scrambled(&matrix, &layout, &plain, &seed);
        const mj_plain_sizes sizes = mj_plain_sizes_of(&layout);
        assert_int_equal(layout.expert_bytes % 16, 0);
        assert_ok(mj_plain_alloc(&layout, &back));
        assert_ok(moejit_unpack(&matrix, packed, layout.expert_bytes, &back));
        EQUAL(codes);
        EQUAL(scales);
        EQUAL(zeros);
        EQUAL(super_scales);
        EQUAL(super_zeros);
        EQUAL(factors);
        EQUAL(group_index);
        mj_plain_free(&plain);
        mj_plain_free(&back);
        free(packed);
    }
    for (uint32_t type = 0; type < MJ_TYPE_COUNT; type++)
        assert_int_equal(drawn[type], mj_kind_of(type) != MJ_KIND_OTHER);
}

/* Stored weights must stay readable: a change to these bytes needs a new moejit_layout. */
static void assert_frozen(uint32_t id, const char *formats, const char *expected)
{
    mj_sha256 hash = mj_sha256_start();
    char digest[17], format[MOEJIT_FORMAT_NAME_SIZE];
    for (uint64_t seed = 1; (formats = mj_next_item(formats, " ", format, sizeof format));) {
        moejit_matrix matrix = matrix_of(format, 45, 300);
        mj_layout layout;
        moejit_plain plain;
        matrix.layout = id;
        void *packed = pack_scrambled(&matrix, &layout, &plain, &seed);
        mj_sha256_add(&hash, packed, layout.expert_bytes);
        mj_plain_free(&plain);
        free(packed);
    }
    mj_sha256_finish(&hash, digest, sizeof digest);
    assert_string_equal(digest, expected);
}

static void layouts_are_frozen(void **state)
{
    (void)state;
    assert_frozen(
        MOEJIT_LAYOUT_PACKED_V1,
        "int1-g16-f32-fzp int2-g48-zp-actorder int4-g128 int8-row nvfp4 mxfp8 q5_k q6_k bf16",
        "5398063a6b670ac6");
    assert_frozen(MOEJIT_LAYOUT_PACKED_V1,
                  "int3-g128 int7-g32-zp q2_k q3_k q1_0 tq2_0 iq4_xs iq1_s iq2_xxs iq2_xs iq2_s "
                  "iq3_xxs iq3_s f32",
                  "6eb970bc39fd90a8");
    assert_frozen(MOEJIT_LAYOUT_PACKED_8BIT_V1,
                  "int4-g128 int4-g32-f16-zp int8-row mxfp4 e4m3-g128-f32", "5543f178a3fba351");
    assert_frozen(MOEJIT_LAYOUT_PACKED_8BIT_V2,
                  "int4-g128 int4-g32-f16-zp int8-row mxfp4 e4m3-g128-f32", "843ba7043a19c581");
}

static void bad_plain_arrays_are_refused(void **state)
{
    (void)state;
    const moejit_matrix matrix = matrix_of("int4-g16-actorder", 2, 32);
    uint64_t seed = 1;
    mj_layout layout;
    moejit_plain plain;
    void *packed = pack_scrambled(&matrix, &layout, &plain, &seed);
    const uint64_t bytes = layout.expert_bytes;
    assert_refused(moejit_pack_plain(&matrix, &plain, packed, bytes - 1), MOEJIT_ERR_INVALID,
                   "packed_bytes");
    assert_refused(moejit_unpack(&matrix, packed, bytes - 1, &plain), MOEJIT_ERR_INVALID,
                   "packed_bytes");
    assert_refused(
        moejit_unpack(&matrix, packed, bytes, &(moejit_plain){sizeof plain, .codes = plain.codes}),
        MOEJIT_ERR_INVALID, "`scales`");
    memset((char *)packed + layout.columns_at, 0x7f, 4);
    assert_refused(moejit_unpack(&matrix, packed, bytes, &plain), MOEJIT_ERR_CORRUPT,
                   "names column");
    plain.group_index[3] ^= 1;
    assert_refused(moejit_pack_plain(&matrix, &plain, packed, bytes), MOEJIT_ERR_UNSUPPORTED,
                   "more than its 16 columns");
    plain.group_index[3] = -1;
    assert_refused(moejit_pack_plain(&matrix, &plain, packed, bytes), MOEJIT_ERR_INVALID,
                   "group_index[3] is -1");
    ((uint8_t *)plain.codes)[5] = 16;
    assert_refused(moejit_pack_plain(&matrix, &plain, packed, bytes), MOEJIT_ERR_INVALID,
                   "codes[5] is 16");
    mj_plain_free(&plain);
    free(packed);
}

static void bad_vectors_and_scales_are_refused(void **state)
{
    (void)state;
    const moejit_matrix matrix = matrix_of("iq2_xxs", 2, 32);
    uint64_t seed = 1;
    mj_layout layout;
    moejit_plain plain;
    void *packed = pack_scrambled(&matrix, &layout, &plain, &seed);
    const uint64_t bytes = layout.expert_bytes;
    uint16_t *codes = plain.codes;
    ((uint8_t *)plain.scales)[1] = 16;
    assert_refused(moejit_pack_plain(&matrix, &plain, packed, bytes), MOEJIT_ERR_INVALID,
                   "scales[1] is 16");
    codes[10] ^= 1;
    assert_refused(moejit_pack_plain(&matrix, &plain, packed, bytes), MOEJIT_ERR_INVALID,
                   "codes[9] and codes[10] name different vectors");
    codes[10] = 512;
    assert_refused(moejit_pack_plain(&matrix, &plain, packed, bytes), MOEJIT_ERR_INVALID,
                   "codes[10] is 512");
    mj_plain_free(&plain);
    free(packed);
}

static void *pack_gguf(const moejit_source *source, moejit_matrix *matrix)
{
    assert_ok(moejit_describe(source, 1, matrix));
    const uint64_t bytes = moejit_matrix_bytes(matrix);
    void *packed = must_alloc(bytes);
    assert_ok(moejit_pack(&(moejit_pack_args){sizeof(moejit_pack_args), 1, source, packed, bytes}));
    return packed;
}

/* Blocks of arbitrary bytes also show, under AddressSanitizer, that none reads outside a codebook.
 */
static void gguf_types_stay_small_and_can_be_sliced(void **state)
{
    (void)state;
    enum { N = 64, K = 512, FIRST_ROW = 7, ROWS = 35, HALF = K / 2 };
    static uint8_t blocks[N * K * 4];
    static float whole[N][K], slice[ROWS][HALF];
    uint64_t seed = 1;
    int supported = 0;
    for (uint32_t id = 0; id < 64; id++) {
        const mj_ggml_type type = mj_ggml_type_of(id);
        if (!type.format)
            continue;
        supported++;
        const uint64_t row_bytes = (uint64_t)K / type.weights * type.bytes;
        scramble(blocks, N * row_bytes, 8, &seed);
        moejit_source source = {sizeof source,
                                MOEJIT_ORIGIN_GGUF,
                                N,
                                K,
                                .ggml_type = id,
                                .codes = {blocks, "weight", MOEJIT_TYPE_U8, 2, {N, row_bytes}}};
        moejit_matrix matrix;
        void *packed = pack_gguf(&source, &matrix);
        const uint64_t bytes = moejit_matrix_bytes(&matrix);
        /* TQ1_0 is packed as TQ2_0 is, whose blocks take 66 bytes. */
        assert_true(100 * bytes <=
                    115ul * N * (strcmp(type.name, "TQ1_0") ? row_bytes : 66ul * K / 256));
        assert_ok(moejit_dequantize(&matrix, packed, bytes, whole[0]));
        free(packed);

        source.rows = (moejit_range){FIRST_ROW, ROWS};
        assert_ok(moejit_shard(&matrix, 1, 2, &source.columns));
        packed = pack_gguf(&source, &matrix);
        assert_ok(moejit_dequantize(&matrix, packed, moejit_matrix_bytes(&matrix), slice[0]));
        for (size_t row = 0; row < ROWS; row++)
            assert_memory_equal(slice[row], &whole[FIRST_ROW + row][HALF], sizeof slice[row]);
        free(packed);
    }
    assert_int_equal(supported, 29);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(unpacking_loses_nothing),
                                       cmocka_unit_test(layouts_are_frozen),
                                       cmocka_unit_test(bad_plain_arrays_are_refused),
                                       cmocka_unit_test(bad_vectors_and_scales_are_refused),
                                       cmocka_unit_test(gguf_types_stay_small_and_can_be_sliced)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
