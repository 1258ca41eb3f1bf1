// Stages both operands' block scales for the Flipped policy. Its consumers are limited by their
// issue slots, so the producers load the weights' scales too. One K block's scales are laid out as:
//
//     the rows' scales, as RowScales stages them
//     the weights' scales, as f32 [consumer][span][scale group]
#pragma once

#include "gemm/families/hopper/config.cuh"

template <class P, class C> struct FlippedScales {
    using WeightScales = typename P::WeightScales;
    using OfRows = RowScales<P, C::ROWS, C::PRODUCERS, true>;

    // A scale group is GROUP_ROWS rows of the weights that are sure to have one scale. That is the
    // largest power of two which divides the scale block's rows, a consumer's rows and, with gate
    // and up in halves, the start of the second half.
    static constexpr int HALVES = Weights<P>::HALVES;
    static constexpr int CUTS = CONSUMER_FEATURES / HALVES |
                                (HALVES > 1 ? Weights<P>::HALF_ROWS : 0) |
                                (WeightScales::HAS_BLOCKS ? WeightScales::BLOCK_ROWS : 0);
    static constexpr int GROUP_ROWS = CUTS & -CUTS, SCALE_GROUPS = CONSUMER_FEATURES / GROUP_ROWS;
    static constexpr int COUNT = C::CONSUMERS * P::SPANS * SCALE_GROUPS; // A thread loads one.

    static_assert(SCALE_GROUPS <= MJ_FLIPPED_MOST_SCALE_GROUPS && COUNT <= C::PRODUCERS);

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
        return Weights<P>::row_of(strip + octet / 4, octet % 4 * 8);
    }

    DEV FlippedScales(const Params<P> &p, const Tile<P> &tile)
        : rows(p, tile), scales(scales_of<WeightScales, false>(p, tile.expert)),
          first_row(first_row_of(tile.strip + index / (P::SPANS * SCALE_GROUPS) * 4,
                                 index % SCALE_GROUPS))
    {
    }

    DEV Loaded load(const Tile<P> &tile, int k_block) const
    {
        return {rows.load(tile, k_block),
                scales.bits(first_row, tile.column(k_block) + index / SCALE_GROUPS % P::SPANS *
                                                                  (P::K_BLOCK / P::SPANS))};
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
            staged + OfRows::K_BLOCK_BYTES)[consumer * P::SPANS + span];
        UNROLLED_FOR (int i = 0; i < SCALE_GROUPS; i++)
            to[i] = WeightScales::HAS_BLOCKS ? __uint_as_float(words.at[i]) : 1;
    }
};
