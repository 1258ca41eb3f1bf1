// The source of weights that are packed in a layout of formats/layout.h. weights.cuh describes the
// interface.
#pragma once

#include "gemm/groups.cuh"
#include "gemm/operands/packed_k_block.cuh"
#include "ptx/memory.cuh"

template <class T> DEV T read_as(const char *from)
{
    if constexpr (alignof(T) < 4) // T is Words<0>.
        return {};
    else
        return *reinterpret_cast<const T *>(from);
}

template <class P> struct PackedWeights {
    using KBlock = PackedKBlock<P>;
    static constexpr int BITS = KBlock::BITS, HALVES = KBlock::HALVES;
    static constexpr int SCALE_WORDS = 0; // A unit holds its own scales.

    static constexpr int UNIT_K_BLOCKS = P::UNIT_K / P::K_BLOCK, UNIT_BYTES = P::UNIT_BYTES;
    static constexpr int UNITS = ceil_div(P::K_BLOCKS, UNIT_K_BLOCKS),
                         HALF_STRIP_BYTES = 128 * BITS;

    static constexpr u64 STRIP_BYTES = u64(UNITS) * UNIT_BYTES;

    const char *units;

    DEV PackedWeights(const Params<P> &p, const Tile<P> &tile, int strip)
        : units(opaque_global(p.weights.data + u32(tile.stored()) * p.weights.expert_stride +
                              u32(strip) * STRIP_BYTES))
    {
    }

    static DEV int row(int strip, int i) { return strip * STRIP + lane_id() / 4 * 4 + i; }

    static DEV float factor(const Params<P> &p, int expert, int feature)
    {
        float value = 1;
        if constexpr (P::FACTORS_AT != 0)
            value = load_number<Type::f32>(p.weights.data + expert * p.weights.expert_stride +
                                           P::FACTORS_AT + 4 * feature);
        if constexpr (P::IS_8BIT_MMA)
            value *= Element<P>::template QUAD_FACTOR<P::MMA_TYPE>;
        else
            value *= PAIR_FACTOR_OF<Element<P>, typename P::Pair>;
        return value * KBlock::shortfall(feature);
    }

    static DEV constexpr int stage_bytes(int k_blocks)
    {
        return k_blocks / UNIT_K_BLOCKS * UNIT_BYTES;
    }

    template <int SLOTS, int COUNT> static DEV int staged_at(int slot, int index)
    {
        return slot * stage_bytes(COUNT) + index / UNIT_K_BLOCKS * UNIT_BYTES;
    }

    // Successive K blocks of a strip are one range of bytes, which starts here.
    DEV const char *address(int first) const
    {
        return units + u64(u32(first) / UNIT_K_BLOCKS) * UNIT_BYTES;
    }

    template <int COUNT> static DEV int bytes(const Tile<P> &tile, int first)
    {
        return has_k_block<COUNT>(tile, first, COUNT - UNIT_K_BLOCKS)
                   ? stage_bytes(COUNT)
                   : ceil_div(tile.end() - first, UNIT_K_BLOCKS) * UNIT_BYTES;
    }

    DEV void prefetch(int k_blocks) const
    {
        if (lane_id() == 0)
            cp_async_bulk_prefetch(units, ceil_div(k_blocks, UNIT_K_BLOCKS) * UNIT_BYTES);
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

    // Reads a lane's COUNT words, from as many planes as they take.
    template <bool GLOBAL, int COUNT> static DEV void read_planes(u32 *to, const char *planes)
    {
        if constexpr (COUNT > 0) {
            constexpr int FIRST = mj_plane_bits(COUNT);
            read_plane<GLOBAL, FIRST>(to, planes);
            read_planes<GLOBAL, COUNT - FIRST>(to + FIRST, planes + 128 * FIRST);
        }
    }

    // The four lanes of a quad have the same features, and so read the same record of scales or
    // zero points. There is a record for every 64 columns, or just one if a span fills the unit.
    template <int WORDS> static DEV void read_records(Words<WORDS> &to, const char *from, u32 half)
    {
        constexpr int RECORDS = P::STORED_SPAN > MJ_LAYOUT_K_BLOCK ? 1 : HALVES,
                      EACH = WORDS / RECORDS;
        const u32 first = lane_id() / 4 + (P::STORED_SPAN > MJ_LAYOUT_K_BLOCK ? 0 : 8 * half);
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
        KBlock k_block;
        if constexpr (HAS_CODEBOOK<P>) {
            constexpr int WORDS = KBlock::record_halves() / 2;
            const char *records = unit + half * (64 * KBlock::record_halves());
            read_planes<GLOBAL, WORDS>(k_block.codes, records);
            if constexpr (KBlock::record_halves() % 2)
                k_block.codes[WORDS] =
                    whole_word(reinterpret_cast<const u16 *>(records + 128 * WORDS)[lane_id()]);
        } else {
            UNROLLED_FOR (int i = 0; i < 2 * HALVES; i++) {
                const char *planes = unit + (2 * half + i) * HALF_STRIP_BYTES;
                constexpr int LOW = mj_plane_bits(BITS);
                u32 *codes = k_block.codes[i % 2] + i / 2 * BITS;
                read_plane<GLOBAL, LOW>(codes, planes);
                read_planes<GLOBAL, BITS - LOW>(codes + LOW, planes + 128 * LOW);
            }
        }
        const u32 quad = lane_id() / 4;
        read_records(k_block.scales, unit + P::SCALES_AT, half);
        read_records(k_block.zeros, unit + P::ZEROS_AT, half);
        k_block.super_scales =
            read_as<decltype(k_block.super_scales)>(unit + P::SUPER_SCALES_AT + 8 * quad);
        k_block.super_zeros =
            read_as<decltype(k_block.super_zeros)>(unit + P::SUPER_ZEROS_AT + 8 * quad);
        return k_block;
    }

    // Loads K block `first + index` from global memory straight into registers. `first` is a
    // multiple of COUNT.
    template <int COUNT> DEV KBlock load(int first, int index) const
    {
        if constexpr (COUNT % UNIT_K_BLOCKS == 0)
            return read_unit<true>(address(first) + index / UNIT_K_BLOCKS * UNIT_BYTES,
                                   index % UNIT_K_BLOCKS);
        else
            return read_unit<true>(address(first + index), u32(first + index) % UNIT_K_BLOCKS);
    }

    template <int SLOTS, int COUNT>
    DEV void copy(char *stage, int slot, const Tile<P> &tile, int first) const
    {
        UNROLLED_FOR (int base = 0; base < stage_bytes(COUNT); base += 512) {
            const int at = base + 16 * lane_id();
            if (at < bytes<COUNT>(tile, first))
                cp_async(stage + staged_at<SLOTS, COUNT>(slot, 0) + at, address(first) + at);
        }
    }

    static DEV KBlock read(const char *staged, int index)
    {
        return read_unit<false>(staged, index % UNIT_K_BLOCKS);
    }
};
