/* GGUF: a row is a run of self-contained blocks. */
#include "formats/import.h"

#include "formats/ggml_types.h"

/* A value's place in a block: its first bit, and the digits of its index within the block. */
typedef struct place {
    uint32_t bits, first_bit;
    mj_digit digits[MJ_DIGITS - 1];
    uint32_t flip;
} place;

// clang-format off
#define BYTE(i) (8 * (i))
#define HALF(at) {.bits = 16, .first_bit = BYTE(at)}
#define NIBBLES(at) {.bits = 4, .first_bit = BYTE(at), .digits = {{8, 16}, {4, 2}}}
#define FIFTH_BITS(at) {.bits = 1, .first_bit = BYTE(at), .digits = {{1, 32}}}
#define K_NIBBLES(at) {.bits = 4, .first_bit = BYTE(at), .digits = {{8, 32}, {4, 2}, {256, 4}}}

/* Eight 6-bit scales and mins share 12 bytes. Offsets are added, so dmin's sign is flipped. */
#define K_SCALES \
    .scales = {{4, BYTE(4), {{8, 4}, {64, 2}}, 0}, {2, BYTE(4) + 4, {{8, 4}, {2, 2}}, 0}}, \
    .zeros  = {{4, BYTE(8), {{8, 4}, {36, 2}}, 0}, {2, BYTE(8) + 4, {{8, 4}, {2, 2}}, 0}}, \
    .super_scale = HALF(0), .super_zero = {.bits = 16, .first_bit = BYTE(2), .flip = 0x8000}

static const struct block {
    uint32_t type;
    const char *format;
    place codes[2], scales[2], zeros[2], super_scale, super_zero;
} blocks[] = {
    {1,  "f16",   .codes = {HALF(0)}},
    {30, "bf16",  .codes = {HALF(0)}},
    {2,  "q4_0",  .codes = {NIBBLES(2)}, .scales = {HALF(0)}},
    {3,  "q4_1",  .codes = {NIBBLES(4)}, .scales = {HALF(0)}, .zeros = {HALF(2)}},
    {6,  "q5_0",  .codes = {NIBBLES(6), FIFTH_BITS(2)}, .scales = {HALF(0)}},
    {7,  "q5_1",  .codes = {NIBBLES(8), FIFTH_BITS(4)}, .scales = {HALF(0)}, .zeros = {HALF(2)}},
    {8,  "q8_0",  .codes = {{8, BYTE(2), {{8, 32}}, .flip = 0x80}}, .scales = {HALF(0)}},
    {39, "mxfp4", .codes = {NIBBLES(1)}, .scales = {{.bits = 8}}},
    {12, "q4_k",  .codes = {K_NIBBLES(16)}, K_SCALES},
    {13, "q5_k",  .codes = {K_NIBBLES(48), {1, BYTE(16), {{8, 32}, {1, 8}}, 0}}, K_SCALES},
    {14, "q6_k",  .codes = {{4, BYTE(0),   {{8, 64}, {4, 2}, {512, 2}}, 0},
                            {2, BYTE(128), {{8, 32}, {2, 4}, {256, 2}}, 0}},
                  .scales = {{8, BYTE(192), {{8, 16}}, 0}}, .super_scale = HALF(208)},
};
// clang-format on

static mj_field field_of(const place *p, const void *data, uint64_t block_bits, uint64_t row_bits)
{
    mj_field field = mj_strided_field(p->bits ? data : NULL, p->bits, row_bits, 0);
    field.first_bit = p->first_bit;
    field.flip = p->flip;
    size_t digit = 0;
    for (; digit < MJ_COUNT(p->digits) && p->digits[digit].radix; digit++)
        field.column.digits[digit] = p->digits[digit];
    field.column.digits[digit] = (mj_digit){block_bits, 0};
    return field;
}

moejit_status mj_import_gguf(mj_import *import)
{
    const moejit_source *s = &import->source;
    const mj_ggml_type type = mj_ggml_type_of(s->ggml_type);
    const struct block *b = blocks;
    while (b < blocks + MJ_COUNT(blocks) && b->type != s->ggml_type)
        b++;
    if (b == blocks + MJ_COUNT(blocks) || !type.weights)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s has GGUF type %s (%u), which is not supported",
                       s->codes.name ? s->codes.name : "weight", type.name, s->ggml_type);
    if (s->k % type.weights)
        return mj_fail(MOEJIT_ERR_INVALID, "k is %u, but %s blocks hold %u weights", s->k,
                       type.name, type.weights);

    const uint64_t block_bits = 8ul * type.bytes, row_bits = import->k / type.weights * block_bits;
    MJ_TRY(mj_expect(&s->codes, "weight", MJ_TYPE_SET(U8), import->n, row_bits / 8));
    mj_part *part = &import->part;
    for (int i = 0; i < 2; i++) {
        part->codes[i] = field_of(&b->codes[i], s->codes.data, block_bits, row_bits);
        part->scales[i] = field_of(&b->scales[i], s->codes.data, block_bits, row_bits);
        part->zeros[i] = field_of(&b->zeros[i], s->codes.data, block_bits, row_bits);
    }
    part->super_scale = field_of(&b->super_scale, s->codes.data, block_bits, row_bits);
    part->super_zero = field_of(&b->super_zero, s->codes.data, block_bits, row_bits);
    return moejit_format_parse(b->format, &import->format);
}
