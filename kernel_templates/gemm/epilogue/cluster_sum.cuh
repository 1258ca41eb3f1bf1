// Split-K inside a cluster. Each of PARTS CTAs has accumulated one K part of a strip. One CTA owns
// the strip, and the others send their accumulators to an inbox in its smem with st.async.
#pragma once

#include "gemm/problem.cuh"
#include "ptx/mbarrier.cuh"

template <int PARTS, int ROWS> struct ClusterSum {
    // What the owner of a strip receives from the other CTAs.
    static constexpr int INBOX_BYTES = (PARTS - 1) * 4 * ROWS * STRIP;

    // Sets up the mbarrier of a CTA that owns `strips` strips. One thread calls this, before the
    // cluster's barrier.
    static DEV void expect(Mbarrier &landed, int strips)
    {
        landed.init(1);
        landed.arrive_expect_tx(strips * INBOX_BYTES);
    }

    // The CTA of rank `owner` adds the other parts to its own, always in the same order. Returns
    // whether this CTA is the owner, and so has the total.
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
