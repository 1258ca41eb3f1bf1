/* A source matrix as an importer describes it to the packer, and how its values are read. */
#pragma once

#include "formats/field.h"

enum { MJ_CODE_FIELDS = 3 };

/* What a source's values need beyond being read from their fields. */
typedef enum mj_coding {
    MJ_CODING_PLAIN,
    MJ_CODING_UNSIGNED_E4M3, /* see mj_read_scale() */
    MJ_CODING_PARITY, /* a code's last field has 7 signs; the eighth makes their count even */
    MJ_CODING_TRITS,  /* a code's field finds its block of TQ1_0; see mj_read_trit() */
} mj_coding;

typedef enum mj_factor_kind {
    MJ_FACTOR_F32,
    MJ_FACTOR_F16,
    MJ_FACTOR_BF16,
    MJ_FACTOR_RECIPROCAL, /* of an f32 */
} mj_factor_kind;

/* One source matrix, such as gate or up. A value that is split over several fields has its low
 * bits in the first. */
typedef struct mj_part {
    mj_field codes[MJ_CODE_FIELDS];   /* by row and column */
    mj_field scales[2];               /* by row and group */
    mj_field zeros[MJ_CODE_FIELDS];   /* by row and group */
    mj_field super_scale, super_zero; /* by row and super-group */
    mj_field factor;                  /* by row */
    uint32_t factor_kind, coding;
    uint32_t scales_divide; /* 1 packs the reciprocals of f32 scales */
    uint32_t rows;
    uint32_t first_row, first_column, first_group; /* where the range that is packed starts */
} mj_part;

typedef struct mj_source_row {
    const mj_part *part;
    uint32_t row;
    bool exists;
} mj_source_row;

/* A block of TQ1_0 has three runs of bytes, which hold 5, 5 and 4 base-3 digits each. A run's first
 * weights are its bytes' first digits. A byte is a fraction of 256, so multiplying it by 3 moves
 * the next digit to the front. */
MJ_PORTABLE uint32_t mj_read_trit(const uint8_t *block, uint32_t weight)
{
    const uint32_t first = weight < 160   ? 0
                           : weight < 240 ? 160
                                          : 240,
                   bytes = weight < 160   ? 32
                           : weight < 240 ? 16
                                          : 4;
    uint32_t fraction = block[first / 5 + (weight - first) % bytes];
    ROLLED_FOR (uint32_t digit = (weight - first) / bytes; digit > 0; digit--)
        fraction = fraction * 3 % 256;
    return fraction * 3 / 256;
}

/* Reads field `f` of a code that has a coding. `offset` is as for mj_field_load(). */
MJ_PORTABLE uint32_t mj_read_coded(const mj_part *part, uint32_t f, uint64_t offset,
                                   uint32_t column)
{
    if (part->coding == MJ_CODING_TRITS)
        return mj_read_trit(part->codes[f].data + offset / 8, column % 256);
    const uint32_t signs = mj_field_load(&part->codes[f], offset);
    const uint32_t parity = 0x6996 >> ((signs ^ signs >> 4) & 15) & 1;
    return (signs | parity << 7) >> column % 8 & 1;
}

MJ_PORTABLE bool mj_is_coded(const mj_part *part, uint32_t f)
{
    const bool is_last = f + 1 == MJ_CODE_FIELDS || !part->codes[f + 1].data;
    return is_last && (part->coding == MJ_CODING_TRITS || part->coding == MJ_CODING_PARITY);
}

MJ_PORTABLE uint32_t mj_read_split(const mj_field *fields, uint32_t count, uint32_t row,
                                   uint32_t column)
{
    uint32_t value = 0, shift = 0;
    ROLLED_FOR (uint32_t i = 0; i < count && fields[i].data; shift += fields[i++].bits)
        value |= mj_field_read(&fields[i], row, column) << shift;
    return value;
}

/* The reciprocal of an f32, as bits. A NaN is passed through, since the CPU and the GPU yield
 * different NaNs from a division. */
MJ_PORTABLE uint32_t mj_reciprocal_bits(uint32_t bits)
{
    return (bits & 0x7fffffff) > 0x7f800000 ? bits : mj_float_bits(1 / mj_bits_float(bits));
}

/* GGUF's NVFP4 has unsigned scales, so ggml ignores their top bit. It also reads a NaN as 0. */
MJ_PORTABLE uint32_t mj_read_scale(mj_source_row from, uint32_t group)
{
    const uint32_t bits = mj_read_split(from.part->scales, 2, from.row, group);
    if (from.part->coding == MJ_CODING_UNSIGNED_E4M3)
        return (bits & 0x7f) == 0x7f ? 0 : bits & 0x7f;
    return from.part->scales_divide ? mj_reciprocal_bits(bits) : bits;
}

/* Reads an f16. A field of fewer bits holds its pieces as successive columns, from the lowest. */
MJ_PORTABLE uint32_t mj_read_super(const mj_field *field, uint32_t row, uint32_t super_group)
{
    uint32_t value = 0;
    ROLLED_FOR (uint32_t at = 0; at < 16; at += field->bits)
        value |= mj_field_read(field, row, (16 * super_group + at) / field->bits) << at;
    return value;
}

MJ_PORTABLE uint32_t mj_read_factor(mj_source_row from)
{
    const uint32_t bits = mj_field_read(&from.part->factor, from.row, 0);
    switch (from.part->factor_kind) {
    case MJ_FACTOR_F16: return mj_float_bits(mj_f16_float(bits));
    case MJ_FACTOR_BF16: return bits << 16;
    case MJ_FACTOR_RECIPROCAL: return mj_reciprocal_bits(bits);
    default: return bits;
    }
}
