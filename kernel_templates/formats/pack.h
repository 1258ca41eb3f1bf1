/* Packs one unit of an expert. The CPU and the GPU both run this code, so they write the same
 * bytes.
 *
 * Packing has three phases, and `threads` threads share each one, with a barrier between phases.
 * Loops are not unrolled on the GPU, where a small expert would spend longer fetching the
 * instructions than running them. */
#pragma once

#include "formats/field.h"
#include "formats/layout.h"

enum {
    MJ_PARTS = 2,
    MJ_CODE_FIELDS = 3,
    MJ_SCRATCH_ROW = MJ_MAX_UNIT_K + 2 /* padded against bank conflicts */
};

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
    uint32_t factor_kind;
    uint32_t scales_divide; /* 1 packs the reciprocals of f32 scales */
    uint32_t rows;
    uint32_t first_row, first_column, first_group; /* where the range that is packed starts */
} mj_part;

typedef struct mj_pack_job {
    mj_layout layout;
    mj_part parts[MJ_PARTS]; /* stacked along N */
    uint8_t *packed;         /* with act-order, the permutation is already written here */
    uint32_t padding_code;   /* fills the padding; without a zero point it means 0 */
    uint32_t interleaved;    /* 1 alternates rows of the first and second half of N */
} mj_pack_job;

typedef struct mj_pack_scratch {
    uint64_t row_bits[MJ_CODE_FIELDS][MJ_STRIP];
    uint64_t column_bits[MJ_PARTS][MJ_CODE_FIELDS][MJ_MAX_UNIT_K];
    uint16_t codes[MJ_STRIP][MJ_SCRATCH_ROW];
} mj_pack_scratch;

typedef struct mj_pack_worker {
    const mj_pack_job *job;
    mj_pack_scratch *scratch;
    uint32_t strip, unit, thread, threads;
} mj_pack_worker;

typedef struct mj_source_row {
    const mj_part *part;
    uint32_t row;
    bool exists;
} mj_source_row;

/* Finds the source of one of the strip's features. A feature that only pads N does not exist. */
MJ_PORTABLE mj_source_row mj_locate_row(const mj_pack_worker *w, uint32_t feature)
{
    const uint32_t packed = w->strip * MJ_STRIP + feature, n = w->job->layout.n,
                   first = w->job->parts[0].rows;
    const uint32_t row = w->job->interleaved ? packed % 2 * (n / 2) + packed / 2 : packed;
    const mj_part *part = &w->job->parts[row >= first];
    const mj_source_row found = {part, part->first_row + (row >= first ? row - first : row),
                                 packed < n};
    return found;
}

/* Phase 1. A code's bit offset is the sum of an offset for its row and one for its column. Those
 * take divisions, so compute each of them once for the unit. */
MJ_PORTABLE void mj_pack_addresses(const mj_pack_worker *w)
{
    const mj_layout *layout = &w->job->layout;
    ROLLED_FOR (uint32_t i = w->thread; i < MJ_CODE_FIELDS * MJ_STRIP; i += w->threads) {
        const mj_source_row from = mj_locate_row(w, i % MJ_STRIP);
        w->scratch->row_bits[i / MJ_STRIP][i % MJ_STRIP] =
            mj_axis_offset(&from.part->codes[i / MJ_STRIP].row, from.row);
    }
    ROLLED_FOR (uint32_t i = w->thread; i < layout->unit_k; i += w->threads) {
        uint32_t column = w->unit * layout->unit_k + i;
        if (layout->columns_at && column < layout->k)
            column = mj_load_bytes(w->job->packed + layout->columns_at + 4ul * column, 4);
        for (uint32_t part = 0; part < MJ_PARTS; part++)
            for (uint32_t plane = 0;
                 plane < MJ_CODE_FIELDS && w->job->parts[part].codes[plane].data; plane++)
                w->scratch->column_bits[part][plane][i] =
                    mj_axis_offset(&w->job->parts[part].codes[plane].column,
                                   w->job->parts[part].first_column + column);
    }
}

/* Reads some of a row's codes. Each field after the first adds higher bits to them. */
MJ_PORTABLE void mj_gather_row(const mj_pack_worker *w, uint32_t feature, uint32_t first,
                               uint32_t end, uint32_t step)
{
    const mj_part *part = mj_locate_row(w, feature).part;
    uint16_t *codes = w->scratch->codes[feature];
    uint32_t shift = 0;
    ROLLED_FOR (uint32_t f = 0; f < MJ_CODE_FIELDS && part->codes[f].data; f++) {
        const mj_field *field = &part->codes[f];
        const uint64_t row = w->scratch->row_bits[f][feature],
                       *columns = w->scratch->column_bits[part != w->job->parts][f];
        for (uint32_t i = first; i < end; i += step) {
            const uint32_t value = mj_field_load(field, row + columns[i]);
            codes[i] = (uint16_t)(f ? codes[i] | value << shift : value);
        }
        shift += field->bits;
    }
}

/* Phase 2. Read the unit's codes into the scratch memory. Each warp reads one row at a time. */
MJ_PORTABLE void mj_pack_gather(const mj_pack_worker *w)
{
    const uint32_t unit_k = w->job->layout.unit_k, left = w->job->layout.k - w->unit * unit_k;
    const uint32_t lanes = w->threads < 32 ? w->threads : 32, lane = w->thread % lanes;
    ROLLED_FOR (uint32_t feature = w->thread / lanes; feature < MJ_STRIP;
                feature += w->threads / lanes) {
        const uint32_t end = !mj_locate_row(w, feature).exists ? 0 : left < unit_k ? left : unit_k;
        mj_gather_row(w, feature, lane, end, lanes);
        ROLLED_FOR (uint32_t i = end + lane; i < unit_k; i += lanes)
            w->scratch->codes[feature][i] = (uint16_t)w->job->padding_code;
    }
}

MJ_PORTABLE void mj_store_bytes(uint8_t *to, uint32_t value, uint32_t count)
{
    ROLLED_FOR (uint32_t i = 0; i < count; i++)
        to[i] = (uint8_t)(value >> 8 * i);
}

/* Writes one lane's share of a plane: bits [shift, shift + bits) of its codes. `half_strip` counts
 * through the unit, two to each K block. */
MJ_PORTABLE void mj_pack_plane(const mj_pack_worker *w, uint8_t *plane, uint32_t half_strip,
                               uint32_t lane, uint32_t shift, uint32_t bits)
{
    const bool is_8bit = w->job->layout.is_8bit, is_spread = w->job->layout.is_spread;
    const uint32_t mask = (1u << bits) - 1;
    const uint16_t *own =
        &w->scratch
             ->codes[mj_pair_feature(half_strip % 2, lane, 0)]
                    [half_strip / 2 * MJ_LAYOUT_K_BLOCK + mj_pair_column(is_8bit, lane, 0, 0)];
    uint32_t word = 0, field = 0, value = 0;
    HOST_UNROLLED_FOR (uint32_t pair = 0; pair < MJ_LANE_PAIRS; pair++) {
        const uint16_t *two = &own[mj_pair_feature(0, 0, pair) * MJ_SCRATCH_ROW +
                                   mj_pair_column(is_8bit, 0, pair, 0)];
        const uint32_t second = two[mj_pair_column(is_8bit, 0, 0, 1)];
        value |= mj_place_code(is_spread, bits, two[0] >> shift & mask, field) |
                 mj_place_code(is_spread, bits, second >> shift & mask, field) << 16;
        if (++field * bits == 16) {
            memcpy(plane + mj_word_at(bits, lane, word++), &value, 4);
            field = value = 0;
        }
    }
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

MJ_PORTABLE uint32_t mj_read_scale(mj_source_row from, uint32_t group)
{
    const uint32_t bits = mj_read_split(from.part->scales, 2, from.row, group);
    return from.part->scales_divide ? mj_reciprocal_bits(bits) : bits;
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

MJ_PORTABLE void mj_pack_span(const mj_pack_worker *w, uint8_t *unit, uint32_t feature,
                              uint32_t column)
{
    const mj_layout *layout = &w->job->layout;
    const mj_source_row from = mj_locate_row(w, feature);
    const uint32_t k = w->unit * layout->unit_k + column,
                   group = from.part->first_group + k / layout->group;
    const uint64_t index = mj_scale_index(layout, feature, column);
    const bool real = from.exists && k < layout->k;
    mj_store_bytes(unit + layout->scales_at + index * layout->scale_bytes,
                   real ? mj_read_scale(from, group) : 0, layout->scale_bytes);
    mj_store_bytes(unit + layout->zeros_at + index * layout->zero_bytes,
                   real ? mj_read_split(from.part->zeros, MJ_CODE_FIELDS, from.row, group) : 0,
                   layout->zero_bytes);
}

/* Writes a feature's super-scale and super-zero, and in the strip's first unit also its factor. */
MJ_PORTABLE void mj_pack_feature(const mj_pack_worker *w, uint8_t *unit, uint32_t feature)
{
    const mj_layout *layout = &w->job->layout;
    const mj_source_row from = mj_locate_row(w, feature);
    const uint32_t super_group = (from.part->first_column + w->unit * layout->unit_k) / 256;
    if (layout->super_scales_at)
        mj_store_bytes(
            unit + layout->super_scales_at + 2ul * feature,
            from.exists ? mj_field_read(&from.part->super_scale, from.row, super_group) : 0, 2);
    if (layout->super_zeros_at)
        mj_store_bytes(
            unit + layout->super_zeros_at + 2ul * feature,
            from.exists ? mj_field_read(&from.part->super_zero, from.row, super_group) : 0, 2);
    if (layout->factors_at && w->unit == 0)
        mj_store_bytes(w->job->packed + layout->factors_at + 4ul * (w->strip * MJ_STRIP + feature),
                       from.exists ? mj_read_factor(from) : 0, 4);
}

/* Phase 3. Write the unit's codes, and then its scales and zero points. */
MJ_PORTABLE void mj_pack_write(const mj_pack_worker *w)
{
    const mj_layout *layout = &w->job->layout;
    uint8_t *unit =
        w->job->packed + ((uint64_t)w->strip * layout->units + w->unit) * layout->unit_bytes;
    ROLLED_FOR (uint32_t i = w->thread; i < layout->unit_k / MJ_LAYOUT_K_BLOCK * 2 * 32;
                i += w->threads) {
        const uint32_t half_strip = i / 32, lane = i % 32;
        uint8_t *planes = unit + 128ul * half_strip * layout->bits;
        ROLLED_FOR (uint32_t first = 0, bits; first < layout->bits; first += bits) {
            bits = mj_plane_bits(layout->bits - first);
            mj_pack_plane(w, planes + 128ul * first, half_strip, lane, first, bits);
        }
    }
    /* Threads count from the last one here, so that those that had no codes to write go first. */
    const uint32_t other = w->threads - 1 - w->thread;
    ROLLED_FOR (uint32_t i = other; i < layout->unit_k / layout->span * MJ_STRIP; i += w->threads)
        mj_pack_span(w, unit, i % MJ_STRIP, i / MJ_STRIP * layout->span);
    ROLLED_FOR (uint32_t feature = other; feature < MJ_STRIP; feature += w->threads)
        mj_pack_feature(w, unit, feature);
}
