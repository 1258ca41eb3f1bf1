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

typedef struct mj_digit {
    uint64_t stride;
    uint32_t radix; /* 0 on the last digit, which takes what is left */
} mj_digit;

typedef struct mj_axis {
    mj_digit digits[MJ_DIGITS]; /* the least significant first */
} mj_axis;

typedef struct mj_field {
    const uint8_t *data; /* NULL reads as 0 */
    uint64_t first_bit;
    mj_axis row, column;
    uint32_t bits;        /* of one value; mj_load_bits() states the limits */
    uint32_t word_addend; /* added first to the value's 32-bit word; codes ignore it */
    uint32_t flip;        /* XORed into the value */
} mj_field;

MJ_PORTABLE uint64_t mj_axis_offset(const mj_axis *axis, uint32_t index)
{
    uint64_t offset = 0;
    const mj_digit *digit = axis->digits;
    ROLLED_FOR (; digit->radix; digit++) {
        offset += index % digit->radix * digit->stride;
        index /= digit->radix;
    }
    return offset + index * digit->stride;
}

MJ_PORTABLE uint32_t mj_load_bytes(const uint8_t *from, uint32_t count)
{
    uint32_t value = 0;
    ROLLED_FOR (uint32_t i = 0; i < count; i++)
        value |= (uint32_t)from[i] << 8 * i;
    return value;
}

/* A value of up to 8 bits must not cross a byte boundary. A wider one is whole bytes, at any
 * alignment. Every read of a source's codes comes through here. */
MJ_PORTABLE uint32_t mj_load_bits(const uint8_t *data, uint64_t bit, uint32_t bits)
{
    if (bits > 8)
        return mj_load_bytes(data + bit / 8, bits / 8);
    return data[bit / 8] >> bit % 8 & ((1u << bits) - 1);
}

MJ_PORTABLE uint32_t mj_field_read(const mj_field *field, uint32_t row, uint32_t column)
{
    if (!field->data)
        return 0;
    const uint64_t bit = field->first_bit + mj_axis_offset(&field->row, row) +
                         mj_axis_offset(&field->column, column);
    if (!field->word_addend)
        return mj_load_bits(field->data, bit, field->bits) ^ field->flip;
    const uint32_t word = mj_load_bytes(field->data + bit / 32 * 4, 4) + field->word_addend;
    return word >> bit % 32 & ((1u << field->bits) - 1);
}
