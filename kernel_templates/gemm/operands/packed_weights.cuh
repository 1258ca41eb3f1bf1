// Weights in a layout of formats/layout.h. See weights.cuh.
#pragma once

#include "gemm/operands/packed_k_block.cuh"

template <class T> DEV T read_as(const char *from)
{
    if constexpr (alignof(T) < 4) // no words at all
        return {};
    else
        return *reinterpret_cast<const T *>(from);
}

struct Weights {
    static constexpr int UNIT_K_BLOCKS = MJ_UNIT_K / K_BLOCK, UNIT_BYTES = MJ_UNIT_BYTES;
    static constexpr int UNITS = ceil_div(K_BLOCKS, UNIT_K_BLOCKS), SLICE_BYTES = 128 * BITS;

    struct Beside { // nothing: a unit holds its own scales
    };

    const char *units;

    DEV Weights(const Params &p, const Tile &tile, int strip)
        : units(opaque_global(p.weights.data + u32(tile.expert) * p.weights.expert_stride +
                              u32(strip) * (u64(UNITS) * UNIT_BYTES)))
    {
    }

    static DEV int row(int strip, int i) { return strip * STRIP + lane_id() / 4 * 4 + i; }

    template <class Codes = Element>
    static DEV float factor(const Params &p, int expert, int feature)
    {
        float value = 1;
        if constexpr (MJ_FACTORS_AT != 0)
            value = load_number<Type::f32>(p.weights.data + expert * p.weights.expert_stride +
                                           MJ_FACTORS_AT + 4 * feature);
        if constexpr (IS_8BIT_MMA)
            value *= Codes::template QUAD_FACTOR<MMA_TYPE>;
        return QUARTERS && feature % 2 ? 4 * value : value;
    }

    static DEV constexpr int stage_bytes(int k_blocks)
    {
        return k_blocks / UNIT_K_BLOCKS * UNIT_BYTES;
    }

    template <int SLOTS, int COUNT> static DEV int staged_at(int slot, int index)
    {
        return slot * stage_bytes(COUNT) + index / UNIT_K_BLOCKS * UNIT_BYTES;
    }

    // A strip's run of chunks is one range of bytes.
    DEV const char *address(int first) const
    {
        return units + u64(u32(first) / UNIT_K_BLOCKS) * UNIT_BYTES;
    }

    template <int COUNT> static DEV int bytes(const Tile &tile, int first)
    {
        return tile.has_k_block<COUNT>(first, COUNT - UNIT_K_BLOCKS)
                   ? stage_bytes(COUNT)
                   : ceil_div(tile.end() - first, UNIT_K_BLOCKS) * UNIT_BYTES;
    }

    template <bool GLOBAL, int WORDS> static DEV void read_plane(u32 *to, const char *plane)
    {
        constexpr int VECTOR = smaller(WORDS, 4);
        UNROLLED_FOR (int word = 0; word < WORDS; word += VECTOR) {
            const char *from = plane + mj_word_at(WORDS, lane_id(), word);
            const auto vector =
                GLOBAL ? ld_global_no_allocate<VECTOR>(from) : read_as<Words<VECTOR>>(from);
            UNROLLED_FOR (int i = 0; i < VECTOR; i++)
                to[word + i] = vector.at[i];
        }
    }

    // A quad of lanes has a record for each 64 of K, or one if a span fills the unit.
    template <int WORDS> static DEV void read_records(Words<WORDS> &to, const char *from, u32 half)
    {
        constexpr int RECORDS = MJ_STORED_SPAN > MJ_CHUNK ? 1 : HALVES, EACH = WORDS / RECORDS;
        const u32 first = lane_id() / 4 + (MJ_STORED_SPAN > MJ_CHUNK ? 0 : 8 * half);
        if constexpr (WORDS > 0) {
            UNROLLED_FOR (int record = 0; record < RECORDS; record++) {
                const auto words = read_as<Words<EACH>>(from + (first + 8 * record) * 4 * EACH);
                UNROLLED_FOR (int i = 0; i < EACH; i++)
                    to.at[record * EACH + i] = words.at[i];
            }
        }
    }

    template <bool GLOBAL> static DEV KBlock read_unit(const char *unit, u32 half)
    {
        constexpr int LOW = mj_low_plane_bits(BITS);
        KBlock k_block;
        UNROLLED_FOR (int i = 0; i < 2 * HALVES; i++) {
            const char *planes = unit + (2 * half + i) * SLICE_BYTES;
            u32 *codes = k_block.codes[i % 2] + i / 2 * BITS;
            read_plane<GLOBAL, LOW>(codes, planes);
            if constexpr (BITS > LOW)
                read_plane<GLOBAL, larger(BITS - LOW, 1)>(codes + LOW, planes + 128 * LOW);
        }
        const u32 quad = lane_id() / 4;
        read_records(k_block.scales, unit + MJ_SCALES_AT, half);
        read_records(k_block.zeros, unit + MJ_ZEROS_AT, half);
        k_block.super_scales =
            read_as<decltype(k_block.super_scales)>(unit + MJ_SUPER_SCALES_AT + 8 * quad);
        k_block.super_zeros =
            read_as<decltype(k_block.super_zeros)>(unit + MJ_SUPER_ZEROS_AT + 8 * quad);
        return k_block;
    }

    // Straight to registers: chunk `index` of a run of COUNT.
    template <int COUNT> DEV KBlock load(int first, int index) const
    {
        if constexpr (COUNT % UNIT_K_BLOCKS == 0)
            return read_unit<true>(address(first) + index / UNIT_K_BLOCKS * UNIT_BYTES,
                                   index % UNIT_K_BLOCKS);
        else
            return read_unit<true>(address(first + index), u32(first + index) % UNIT_K_BLOCKS);
    }

    template <int SLOTS, int COUNT>
    DEV void copy(char *stage, int slot, const Tile &tile, int first) const
    {
        UNROLLED_FOR (int base = 0; base < stage_bytes(COUNT); base += 512) {
            const int at = base + 16 * lane_id();
            if (at < bytes<COUNT>(tile, first))
                cp_async(stage + staged_at<SLOTS, COUNT>(slot, 0) + at, address(first) + at);
        }
    }

    DEV Beside load_beside(const Tile &, int) const { return {}; }

    static DEV void attach(KBlock &, Beside) {}

    static DEV KBlock read(const char *staged, int index)
    {
        return read_unit<false>(staged, index % UNIT_K_BLOCKS);
    }
};
