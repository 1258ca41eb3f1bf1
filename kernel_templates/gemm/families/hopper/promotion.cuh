// Overlaps a K block's wgmmas with their promotion, for either policy.
//
// The K block is cut into wgmma groups. Each goes to a partial accumulator, which is scaled and
// added to the total while the next groups run. A policy describes its groups with a type that has:
//
//     COUNT, IN_FLIGHT       how many groups there are, and how many partial accumulators
//     partial_accum[]        group g uses number g % IN_FLIGHT
//     DEQUANTIZES            whether a group must be prepared before it starts, with:
//     dequantize(g)          prepares the group's A operand, or does nothing if g >= COUNT
//     start(g)               issues and commits the group, or does nothing if g >= COUNT
//     load_scales(g)         loads scales from smem while the group runs
//     promote(accum, g)      scales the finished group, and adds it to the total
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "ptx/wgmma.cuh"

// Waits for a group, but not for the PENDING ones after it. The last groups have fewer after them.
template <int PENDING, class Groups> DEV void wait_for_group(Groups &groups, int group)
{
    if constexpr (PENDING > 0) {
        if (group + PENDING >= Groups::COUNT)
            return wait_for_group<PENDING - 1>(groups, group);
    }
    wgmma_wait_group<PENDING>();
    UNROLLED_FOR (auto &value : groups.partial_accum[group % Groups::IN_FLIGHT])
        fence_operand(value);
}

// Calls during(group, is_last) while each group's wgmmas run.
template <class P, class Groups, int ROWS, class Operands, class Work>
DEV void multiply_and_promote(Accumulator<ROWS> &accum, const Operands &of, const char *scales,
                              Work during)
{
    Groups groups(of, scales);
    UNROLLED_FOR (int group = 0; group < Groups::IN_FLIGHT; group++) {
        if constexpr (Groups::DEQUANTIZES)
            groups.dequantize(group);
        groups.start(group);
    }
    UNROLLED_FOR (int group = 0; group < Groups::COUNT; group++) {
        // Without this, ptxas would move the code below in between the wgmmas of one group.
        if constexpr (P::SPAN_STEPS > 1)
            __syncwarp();
        if constexpr (Groups::DEQUANTIZES)
            groups.dequantize(group + Groups::IN_FLIGHT);
        groups.load_scales(group);
        during(group, group == Groups::COUNT - 1);
        wait_for_group<Groups::IN_FLIGHT - 1>(groups, group);
        groups.promote(accum, group);
        groups.start(group + Groups::IN_FLIGHT);
    }
}

// Keeps the compiler from moving accesses to the first WIDTH rows' accumulators past this point.
template <int WIDTH, int ROWS> DEV void fence_accum(Accumulator<ROWS> &accum)
{
    UNROLLED_FOR (int i = 0; i < WIDTH; i++)
        fence_operand(accum.half_strips[i % 2][i / 2]);
}
