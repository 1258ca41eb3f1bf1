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
    static constexpr int GROUP_ROWS = CUTS & -CUTS, GROUPS = FEATURES / GROUP_ROWS;
    static constexpr int MOST_GROUPS = 8, COUNT = CONSUMERS * SPANS * GROUPS; // a thread has one

    static constexpr bool ANY = true;
    static constexpr int CHUNK_BYTES = OfRows::CHUNK_BYTES + 4 * CONSUMERS * SPANS * MOST_GROUPS;

    static_assert(GROUPS <= MOST_GROUPS && COUNT <= THREADS);

    struct Loaded {
        typename OfRows::Loaded of_rows;
        u32 of_group;
    };

    const OfRows rows;
    const WeightScales scales;
    const int index = int(threadIdx.x % 128 % COUNT), first_row;

    static DEV constexpr int group_of(int octet)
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
          first_row(first_row_of(tile.strip + index / (SPANS * GROUPS) * 4, index % GROUPS))
    {
    }

    DEV Loaded load(const Tile &tile, int chunk) const
    {
        return {
            rows.load(tile, chunk),
            scales.bits(first_row, tile.column(chunk) + index / GROUPS % SPANS * (CHUNK / SPANS))};
    }

    DEV void store(char *staged, const Loaded &loaded) const
    {
        rows.store(staged, loaded.of_rows);
        if (WeightScales::HAS_BLOCKS && threadIdx.x % 128 < COUNT)
            reinterpret_cast<float *>(staged + OfRows::CHUNK_BYTES)[index] =
                WeightScales::value(loaded.of_group);
    }

    static DEV void read_groups(float (&to)[GROUPS], const char *staged, int consumer, int span)
    {
        const Words<GROUPS> words = reinterpret_cast<const Words<GROUPS> *>(
            staged + OfRows::CHUNK_BYTES)[consumer * SPANS + span];
        UNROLLED_FOR (int i = 0; i < GROUPS; i++)
            to[i] = WeightScales::HAS_BLOCKS ? __uint_as_float(words.at[i]) : 1;
    }
};
