// Adding up one strip's sums, where the blocks of a cluster each had a part of K.
#pragma once

#include "gemm/weights.cuh"
#include "ptx/cluster.cuh"

// The parts go to `inbox` in the block `owner`, which adds them to its own in a fixed order. Every
// warp calls it, `with` sums or not. Returns whether this warp has a total.
template <int PARTS, int ROWS>
DEV bool sum_in_cluster(Sums<ROWS> &sums, Words<4> *inbox, u32 owner, bool with = true)
{
    const u32 other = (blockIdx.x + PARTS - owner) % PARTS;
    UNROLLED_FOR (int i = 0; i < ROWS / 4 && other != 0 && with; i++) {
        const float *four = sums.of(i % 2, i / 2);
        store_in(owner, inbox[(other - 1) * 8 * ROWS + 32 * i + lane_id()],
                 narrow<Type::f32>({four[0], four[1], four[2], four[3]}));
    }
    sync_cluster(); // every part has arrived
    if (other != 0 || !with)
        return false;
    ROLLED_FOR (int part = 0; part < PARTS - 1; part++) {
        UNROLLED_FOR (int i = 0; i < ROWS / 4; i++) {
            const Words<4> four = inbox[part * 8 * ROWS + 32 * i + lane_id()];
            UNROLLED_FOR (int j = 0; j < 4; j++)
                sums.of(i % 2, i / 2)[j] += __uint_as_float(four.at[j]);
        }
    }
    return true;
}
