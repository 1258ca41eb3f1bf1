/* Describes where a checkpoint keeps each code, scale or zero point, so that one packer can read
 * the layouts of all quantization tools. They all fit one rule: write the row and the column as
 * mixed-radix numbers, and give each digit a stride in bits.
 *
 * For example, GGUF's Q4_0 keeps weights 0 to 15 of a block in the low nibbles of 16 bytes, and
 * weights 16 to 31 in the high nibbles. Its column digits, as {stride, radix}, are {8, 16}, {4, 2}
 * and {the bits of a block, 0}. */
#pragma once

#include "portable.h"

enum { MJ_DIGITS = 4 };

/* It has no padding, because a job of many fields must fit in a kernel's 4 KiB of arguments. */
typedef struct __attribute__((packed, aligned(4))) mj_digit {
    uint64_t stride;
    uint32_t radix; /* 0 on the last digit, which takes what is left */
} mj_digit;

typedef struct mj_axis {
    mj_digit digits[MJ_DIGITS]; /* the least significant first */
    /* If this is not 0, the digits give a position in a stream of bits, which is cut into 32-bit
     * words that lie this many bits apart. A value may cross from one word into the next. */
    uint64_t word_stride;
} mj_axis;

typedef struct mj_field {
    const uint8_t *data; /* NULL reads as 0 */
    uint64_t first_bit;
    mj_axis row, column;
    /* If this is not 0, the offsets that the axes give are cut into slabs of this many bits. The
     * slabs share their words, and each lies one value lower in them than the slab before. */
    uint64_t slab_bits;
    uint32_t bits; /* of one value: up to 8 at any bit, or else whole bytes */
    uint32_t flip; /* XORed into the value */
    /* Codes ignore these two. One is added to the value, modulo its width. The other is added to
     * the 32-bit word that holds the value, which then must not cross into the next word. */
    uint32_t addend, word_addend;
} mj_field;

MJ_PORTABLE uint64_t mj_axis_offset(const mj_axis *axis, uint32_t index)
{
    uint64_t offset = 0;
    const mj_digit *digit = axis->digits;
    ROLLED_FOR (; digit->radix; digit++) {
        offset += index % digit->radix * digit->stride;
        index /= digit->radix;
    }
    offset += index * digit->stride;
    return axis->word_stride ? offset / 32 * axis->word_stride + offset % 32 : offset;
}

MJ_PORTABLE uint32_t mj_load_bytes(const uint8_t *from, uint32_t count)
{
    uint32_t value = 0;
    ROLLED_FOR (uint32_t i = 0; i < count; i++)
        value |= (uint32_t)from[i] << 8 * i;
    return value;
}

/* Reads the value at `offset`, which is the sum of its row's offset and its column's. */
MJ_PORTABLE uint32_t mj_field_load(const mj_field *field, uint64_t offset)
{
    if (field->slab_bits)
        offset = offset % field->slab_bits - offset / field->slab_bits * field->bits;
    const uint64_t bit = field->first_bit + offset;
    const uint8_t *from = field->data + bit / 8;
    if (field->bits > 8)
        return mj_load_bytes(from, field->bits / 8) ^ field->flip;
    uint32_t bytes = from[0];
    if (bit % 8 + field->bits > 8) {
        const uint64_t word_stride = field->row.word_stride | field->column.word_stride;
        bytes |= (uint32_t)from[word_stride && bit % 32 >= 24 ? word_stride / 8 - 3 : 1] << 8;
    }
    return (bytes >> bit % 8 & ((1u << field->bits) - 1)) ^ field->flip;
}

MJ_PORTABLE uint32_t mj_field_read(const mj_field *field, uint32_t row, uint32_t column)
{
    if (!field->data)
        return 0;
    const uint64_t offset =
        mj_axis_offset(&field->row, row) + mj_axis_offset(&field->column, column);
    if (field->addend)
        return (mj_field_load(field, offset) + field->addend) & ((1u << field->bits) - 1);
    if (!field->word_addend)
        return mj_field_load(field, offset);
    const uint64_t bit = field->first_bit + offset;
    const uint32_t word = mj_load_bytes(field->data + bit / 32 * 4, 4) + field->word_addend;
    return word >> bit % 32 & ((1u << field->bits) - 1);
}
