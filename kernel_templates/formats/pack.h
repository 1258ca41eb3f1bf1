/* Packs one unit of an expert. The CPU and the GPU both run this code, so they write the same
 * bytes.
 *
 * Packing has three phases, and `threads` threads share each one, with a barrier between phases.
 * Loops are not unrolled on the GPU, where a small expert would spend longer fetching the
 * instructions than running them. */
#pragma once

#include "formats/codebook.h"
#include "formats/part.h"

enum {
    MJ_PARTS = 2,
    MJ_SCRATCH_ROW = MJ_MAX_UNIT_K + 2 /* padded against bank conflicts */
};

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
    uint32_t codes[MJ_STRIP][MJ_SCRATCH_ROW];
} mj_pack_scratch;

typedef struct mj_pack_worker {
    const mj_pack_job *job;
    mj_pack_scratch *scratch;
    uint32_t strip, unit, thread, threads;
} mj_pack_worker;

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
    uint32_t *codes = w->scratch->codes[feature];
    const uint32_t column = part->first_column + w->unit * w->job->layout.unit_k;
    uint32_t shift = 0;
    ROLLED_FOR (uint32_t f = 0; f < MJ_CODE_FIELDS && part->codes[f].data; f++) {
        const mj_field *field = &part->codes[f];
        const bool is_coded = mj_is_coded(part, f);
        const uint64_t row = w->scratch->row_bits[f][feature],
                       *columns = w->scratch->column_bits[part != w->job->parts][f];
        for (uint32_t i = first; i < end; i += step) {
            const uint32_t value = is_coded ? mj_read_coded(part, f, row + columns[i], column + i)
                                            : mj_field_load(field, row + columns[i]);
            codes[i] = f ? codes[i] | value << shift : value;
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
            w->scratch->codes[feature][i] = w->job->padding_code;
    }
}

MJ_PORTABLE void mj_store_bytes(uint8_t *to, uint32_t value, uint32_t count)
{
    ROLLED_FOR (uint32_t i = 0; i < count; i++)
        to[i] = (uint8_t)(value >> 8 * i);
}

/* Finds a lane's first code of a half-strip. `half_strip` counts through the unit, two to each K
 * block. */
MJ_PORTABLE const uint32_t *mj_own_codes(const mj_pack_worker *w, uint32_t half_strip,
                                         uint32_t lane)
{
    return &w->scratch->codes[mj_pair_feature(half_strip % 2, lane, 0)]
                             [half_strip / 2 * MJ_LAYOUT_K_BLOCK +
                              mj_pair_column(w->job->layout.is_8bit, lane, 0, 0)];
}

MJ_PORTABLE uint32_t mj_own_code(const uint32_t *own, bool is_8bit, uint32_t pair, uint32_t half)
{
    return own[mj_pair_feature(0, 0, pair) * MJ_SCRATCH_ROW +
               mj_pair_column(is_8bit, 0, pair, half)];
}

/* Writes one lane's share of a plane: bits [shift, shift + bits) of its codes. */
MJ_PORTABLE void mj_pack_plane(const mj_pack_worker *w, uint8_t *plane, uint32_t half_strip,
                               uint32_t lane, uint32_t shift, uint32_t bits)
{
    const bool is_8bit = w->job->layout.is_8bit,
               is_spread = w->job->layout.code_bits == MJ_BITS_SPREAD;
    const uint32_t mask = (1u << bits) - 1;
    const uint32_t *own = mj_own_codes(w, half_strip, lane);
    uint32_t word = 0, field = 0, value = 0;
    HOST_UNROLLED_FOR (uint32_t pair = 0; pair < MJ_LANE_PAIRS; pair++) {
        const uint32_t first = mj_own_code(own, is_8bit, pair, 0),
                       second = mj_own_code(own, is_8bit, pair, 1);
        value |= mj_place_code(is_spread, bits, first >> shift & mask, field) |
                 mj_place_code(is_spread, bits, second >> shift & mask, field) << 16;
        if (++field * bits == 16) {
            value = w->job->layout.code_bits == MJ_BITS_PARTED ? mj_part_features(value) : value;
            memcpy(plane + mj_word_at(bits, lane, word++), &value, 4);
            field = value = 0;
        }
    }
}

/* One of a lane's words, in the adjacent order or in that of nibbles. */
MJ_PORTABLE uint32_t mj_lane_word(const mj_layout *layout, const uint32_t *own, uint32_t word)
{
    uint32_t value = 0;
    if (layout->order == MJ_ORDER_ADJACENT) {
        const uint32_t count = 32 / layout->bits;
        ROLLED_FOR (uint32_t i = word * count; i < (word + 1) * count; i++)
            value |= mj_own_code(own, false, i / 2, i % 2) << i * layout->bits % 32;
        return value;
    }
    ROLLED_FOR (uint32_t i = 0; i < 8; i++) {
        const uint32_t spare = mj_own_code(own, false, 12 + i % 4, i / 4) >> word & 1;
        value |= (mj_own_code(own, false, 4 * word + i % 4, i / 4) | spare << 3) << 4 * i;
    }
    return value;
}

MJ_PORTABLE void mj_pack_half_strip(const mj_pack_worker *w, uint8_t *to, uint32_t half_strip,
                                    uint32_t lane)
{
    const mj_layout *layout = &w->job->layout;
    if (layout->order == MJ_ORDER_PLANES) {
        ROLLED_FOR (uint32_t first = 0, bits; first < layout->bits; first += bits) {
            bits = mj_plane_bits(layout->bits - first);
            mj_pack_plane(w, to + 128ul * first, half_strip, lane, first, bits);
        }
        return;
    }
    ROLLED_FOR (uint32_t word = 0; word < layout->bits; word++) {
        const uint32_t value = mj_lane_word(layout, mj_own_codes(w, half_strip, lane), word);
        memcpy(to + mj_lane_word_at(layout->bits, lane, word), &value, 4);
    }
}

/* Writes a lane's record of one of the unit's K blocks (see codebook.h). */
MJ_PORTABLE void mj_pack_record(const mj_pack_worker *w, uint8_t *to, uint32_t k_block,
                                uint32_t lane)
{
    const mj_codebook book = w->job->layout.codebook;
    ROLLED_FOR (uint32_t half_strip = 0; book.is_signed && half_strip < 2; half_strip++) {
        const uint32_t *own = mj_own_codes(w, 2 * k_block + half_strip, lane);
        uint32_t signs = 0;
        ROLLED_FOR (uint32_t i = 0; i < 2 * MJ_LANE_PAIRS; i++)
            signs |= mj_own_code(own, false, i / 2, i % 2) >>
                     book.index_bits << mj_sign_bit(book, i / 2, i % 2);
        memcpy(to + mj_record_half_at(book, lane, 2 * half_strip), &signs, 4);
    }
    const uint32_t mask = (1u << (book.index_bits + !book.is_signed)) - 1;
    uint32_t pending = 0;
    ROLLED_FOR (uint32_t lookup = 0; lookup < mj_lookups(book); lookup++) {
        const mj_weight_place from = mj_lookup_position(book, lane, lookup);
        const uint32_t at = mj_lookup_at(book, lookup);
        pending |=
            (w->scratch->codes[from.feature][k_block * MJ_LAYOUT_K_BLOCK + from.column] & mask)
            << at % 16;
        if (mj_lookup_at(book, lookup + 1) / 16 > at / 16) {
            mj_store_bytes(to + mj_record_half_at(book, lane, at / 16), pending, 2);
            pending >>= 16;
        }
    }
    if (mj_lookup_at(book, mj_lookups(book)) % 16)
        mj_store_bytes(to + mj_record_half_at(book, lane, mj_record_halves(book) - 1), pending, 2);
}

/* Writes a span's scale or zero point for a feature. Values of 4 bits are written two at a time,
 * for an even feature and the next. */
MJ_PORTABLE void mj_pack_span(const mj_pack_worker *w, uint8_t *unit, uint32_t feature,
                              uint32_t column, bool is_zero)
{
    const mj_layout *layout = &w->job->layout;
    const uint32_t bits = is_zero ? layout->zero_bits : layout->scale_bits,
                   count = bits == 4 ? 2 : 1, k = w->unit * layout->unit_k + column;
    if (!bits || feature % count)
        return;
    uint32_t value = 0;
    ROLLED_FOR (uint32_t i = 0; i < count; i++) {
        const mj_source_row from = mj_locate_row(w, feature + i);
        const uint32_t group = from.part->first_group + k / layout->group;
        if (from.exists && k < layout->k)
            value |= (is_zero ? mj_read_split(from.part->zeros, MJ_CODE_FIELDS, from.row, group)
                              : mj_read_scale(from, group))
                     << 4 * i;
    }
    mj_store_bytes(unit + (is_zero ? layout->zeros_at : layout->scales_at) +
                       mj_scale_index(layout, feature, column) * bits / 8,
                   value, count * bits / 8);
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
            from.exists ? mj_read_super(&from.part->super_scale, from.row, super_group) : 0, 2);
    if (layout->super_zeros_at)
        mj_store_bytes(
            unit + layout->super_zeros_at + 2ul * feature,
            from.exists ? mj_read_super(&from.part->super_zero, from.row, super_group) : 0, 2);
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
        if (layout->order != MJ_ORDER_RECORDS)
            mj_pack_half_strip(w, unit + 128ul * half_strip * layout->bits, half_strip, lane);
        else if (half_strip % 2 == 0)
            mj_pack_record(w, unit + (uint64_t)half_strip / 2 * layout->code_bytes, half_strip / 2,
                           lane);
    }
    /* Threads count from the last one here, so that those that had no codes to write go first. */
    const uint32_t other = w->threads - 1 - w->thread;
    ROLLED_FOR (uint32_t i = other; i < layout->unit_k / layout->span * MJ_STRIP; i += w->threads)
        ROLLED_FOR (uint32_t is_zero = 0; is_zero < 2; is_zero++)
            mj_pack_span(w, unit, i % MJ_STRIP, i / MJ_STRIP * layout->span, is_zero);
    ROLLED_FOR (uint32_t feature = other; feature < MJ_STRIP; feature += w->threads)
        mj_pack_feature(w, unit, feature);
}
