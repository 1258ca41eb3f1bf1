// Adding up a strip's sums, where the PARTS blocks of a cluster each had a part of K.
#pragma once

#include "gemm/operands/weights.cuh"
#include "ptx/mbarrier.cuh"

template <int PARTS, int ROWS> struct ClusterSum {
    // What the block that finishes a strip gets from the others.
    static constexpr int INBOX_BYTES = (PARTS - 1) * 4 * ROWS * STRIP;

    // One thread calls it before the cluster meets, in a block that finishes so many strips.
    static DEV void expect(Mbarrier &landed, int strips)
    {
        landed.init(1);
        landed.arrive_expect_tx(strips * INBOX_BYTES);
    }

    // The block `owner` adds the parts to its own in a fixed order. Returns whether this is it.
    static DEV bool add(Accumulator<ROWS> &accum, char *inbox, Mbarrier &landed, u32 owner)
    {
        Words<4> *own = reinterpret_cast<Words<4> *>(inbox) + lane_id();
        if (const u32 other = (blockIdx.x + PARTS - owner) % PARTS; other != 0) {
            UNROLLED_FOR (int i = 0; i < ROWS / 4; i++) {
                const float *four = accum.of(i % 2, i / 2);
                st_async(owner, own[(other - 1) * 8 * ROWS + 32 * i],
                         narrow<Type::f32>({four[0], four[1], four[2], four[3]}), landed);
            }
            return false;
        }
        landed.wait_acquire_cluster(0);
        ROLLED_FOR (int part = 0; part < PARTS - 1; part++) {
            UNROLLED_FOR (int i = 0; i < ROWS / 4; i++) {
                const Words<4> four = own[part * 8 * ROWS + 32 * i];
                UNROLLED_FOR (int j = 0; j < 4; j++)
                    accum.of(i % 2, i / 2)[j] += __uint_as_float(four.at[j]);
            }
        }
        return true;
    }
};
