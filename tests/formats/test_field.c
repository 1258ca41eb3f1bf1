/* A field finds each value in the layouts that are more than strides: streams of bits that cross
 * words, slabs that share words, and codes that are split over three planes. */
#include "formats/job.h"
#include "formats/plain.h"
#include "support/testing.h"

enum { N = 37, K = 96 };

static void put_bits(uint32_t *words, size_t word_stride, size_t position, uint32_t value)
{
    for (; value; value >>= 1, position++)
        words[position / 32 * word_stride] |= (value & 1) << position % 32;
}

static void draw(uint8_t *codes, uint32_t bits)
{
    uint64_t seed = bits;
    for (size_t i = 0; i < (size_t)N * K; i++)
        codes[i] = (uint8_t)(mj_random(&seed) >> (64 - bits));
}

static void assert_packs_to(const mj_part *part, uint32_t bits, const uint8_t *codes)
{
    mj_packing packing = {.matrix = {.format.element = mj_integer_code_type(bits),
                                     .layout = MOEJIT_LAYOUT_PACKED_V1,
                                     .n = N,
                                     .k = K},
                          .job.parts = {*part}};
    assert_ok(mj_packing_finish(&packing));
    const uint64_t bytes = packing.job.layout.expert_bytes;
    packing.job.packed = must_alloc(bytes);
    assert_ok(mj_pack_on_host(&packing));
    uint8_t back[N * K];
    assert_ok(moejit_unpack(&packing.matrix, packing.job.packed, bytes,
                            &(moejit_plain){sizeof(moejit_plain), .codes = back}));
    assert_memory_equal(back, codes, sizeof back);
    free(packing.job.packed);
}

static void streams_cross_words(void **state)
{
    (void)state;
    for (uint32_t bits = 1; bits <= 8; bits++) {
        uint8_t codes[N * K];
        uint32_t along_k[N * K] = {0}, along_n[N * K] = {0};
        draw(codes, bits);
        for (size_t i = 0; i < sizeof codes; i++) {
            put_bits(along_k + i / K, N, i % K * bits, codes[i]);
            put_bits(along_n + i % K, K, i / K * bits, codes[i]);
        }
        mj_part part = {.codes = {mj_strided_field(along_k, bits, 32, bits)}, .rows = N};
        part.codes[0].column.word_stride = 32ul * N;
        assert_packs_to(&part, bits, codes);
        part.codes[0] = mj_strided_field(along_n, bits, bits, 32);
        part.codes[0].row.word_stride = 32ul * K;
        assert_packs_to(&part, bits, codes);
    }
}

static void slabs_share_words(void **state)
{
    (void)state;
    enum { WORDS = (N * K + 9) / 10 };
    uint8_t codes[N * K];
    uint32_t words[WORDS] = {0};
    draw(codes, 3);
    for (size_t i = 0; i < sizeof codes; i++)
        words[i % WORDS] |= (uint32_t)codes[i] << (27 - i / WORDS * 3);
    mj_part part = {.codes = {mj_strided_field(words, 3, 32ul * K, 32)}, .rows = N};
    part.codes[0].first_bit = 27;
    part.codes[0].slab_bits = 32ul * WORDS;
    assert_packs_to(&part, 3, codes);
}

static void three_fields_make_a_code(void **state)
{
    (void)state;
    uint8_t codes[N * K];
    draw(codes, 7);
    mj_part part = {.rows = N};
    for (uint32_t i = 0, first = 0; i < 3; first += 4 >> i++) {
        part.codes[i] = mj_strided_field(codes, 4 >> i, 8ul * K, 8);
        part.codes[i].first_bit = first;
    }
    assert_packs_to(&part, 7, codes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(streams_cross_words),
                                       cmocka_unit_test(slabs_share_words),
                                       cmocka_unit_test(three_fields_make_a_code)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
