// Both operands' block scales, as the producers of a flipped tile stage them.
#pragma once

#include "gemm/operands/row_scales.cuh"

constexpr int FEATURES = 4 * STRIP; // of a consumer

template <int TILE_ROWS, int THREADS, int CONSUMERS> struct FlippedScales {
    using OfRows = RowScales<TILE_ROWS, THREADS, true>;

    // A group is the weights' rows under one scale: so many, from any multiple of that in either
    // half.
    static constexpr int HALVES = Weights::HALVES;
    static constexpr int CUTS = FEATURES / HALVES | (HALVES > 1 ? Weights::HALF_ROWS : 0) |
                                (WeightScales::HAS_BLOCKS ? WeightScales::BLOCK_ROWS : 0);
    static constexpr int GROUP_ROWS = CUTS & -CUTS, SCALE_GROUPS = FEATURES / GROUP_ROWS;
    static constexpr int MOST_SCALE_GROUPS = 8,
                         COUNT = CONSUMERS * SPANS * SCALE_GROUPS; // a thread has one

    static constexpr bool ANY = true;
    static constexpr int K_BLOCK_BYTES =
        OfRows::K_BLOCK_BYTES + 4 * CONSUMERS * SPANS * MOST_SCALE_GROUPS;

    static_assert(SCALE_GROUPS <= MOST_SCALE_GROUPS && COUNT <= THREADS);

    struct Loaded {
        typename OfRows::Loaded of_rows;
        u32 of_group;
    };

    const OfRows rows;
    const WeightScales scales;
    const int index = int(threadIdx.x % 128 % COUNT), first_row;

    static DEV constexpr int scale_group_of(int octet)
    {
        return octet / HALVES * 8 / GROUP_ROWS * HALVES + octet % HALVES;
    }

    static DEV int first_row_of(int strip, int group)
    {
        const int octet = group / HALVES * GROUP_ROWS / 8 * HALVES + group % HALVES;
        return Weights::row_of(strip + octet / 4, octet % 4 * 8);
    }

    DEV FlippedScales(const Params &p, const Tile &tile)
        : rows(p, tile), scales(scales_of<WeightScales, false>(p, tile.expert)),
          first_row(
              first_row_of(tile.strip + index / (SPANS * SCALE_GROUPS) * 4, index % SCALE_GROUPS))
    {
    }

    DEV Loaded load(const Tile &tile, int k_block) const
    {
        return {rows.load(tile, k_block),
                scales.bits(first_row, tile.column(k_block) +
                                           index / SCALE_GROUPS % SPANS * (K_BLOCK / SPANS))};
    }

    DEV void store(char *staged, const Loaded &loaded) const
    {
        rows.store(staged, loaded.of_rows);
        if (WeightScales::HAS_BLOCKS && threadIdx.x % 128 < COUNT)
            reinterpret_cast<float *>(staged + OfRows::K_BLOCK_BYTES)[index] =
                WeightScales::value(loaded.of_group);
    }

    static DEV void read_scale_groups(float (&to)[SCALE_GROUPS], const char *staged, int consumer,
                                      int span)
    {
        const Words<SCALE_GROUPS> words = reinterpret_cast<const Words<SCALE_GROUPS> *>(
            staged + OfRows::K_BLOCK_BYTES)[consumer * SPANS + span];
        UNROLLED_FOR (int i = 0; i < SCALE_GROUPS; i++)
            to[i] = WeightScales::HAS_BLOCKS ? __uint_as_float(words.at[i]) : 1;
    }
};
