// Hopper's TMA, which copies a box of a tensor between global memory and smem. A tensor map, made
// by the host, gives the box's shape and swizzle. Elements outside the tensor load as zeros, and
// are not stored.
#pragma once

#include "formats/views.h"
#include "ptx/mbarrier.cuh"

// The coordinates of a box's first element, with the innermost dimension first.
template <int RANK> struct TmaCoord {
    int at[RANK];
};

// True in one lane of the warp, all of which must call this. TMA takes its operands from uniform
// registers, so under any other condition ptxas wraps each copy in a slow loop over the lanes.
DEV bool elect_one()
{
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

DEV void prefetch_tensormap(const mj_tensor_map &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define MJ_TMA_LOAD(rank, options, corner, operands)                                               \
    asm volatile("cp.async.bulk.tensor." rank                                                      \
                 ".shared::cluster.global.mbarrier::complete_tx::bytes" options                    \
                 " [%0], [%1, {" corner "}], [%2]" operands ";" ::"r"(cvta_to_shared(to)),         \
                 "l"(&map), "r"(cvta_to_shared(&landed)), "h"(u16((1 << CTAS) - 1)), "r"(c.at[0]), \
                 "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3 % RANK]), "r"(c.at[4 % RANK]),             \
                 "l"(policy ? policy->bits : 0)                                                    \
                 : "memory")

// With CTAS above 1 this is a multicast: the box lands in each of the cluster's first CTAS CTAs,
// and its bytes count on each one's `landed`. A multicast ignores the policy, and any other load
// of 5 dimensions needs one.
template <int CTAS = 1, int RANK>
DEV void tma_load(char *to, const mj_tensor_map &map, TmaCoord<RANK> c, Mbarrier &landed,
                  const CachePolicy *policy = nullptr)
{
    if constexpr (RANK == 3 && CTAS > 1)
        MJ_TMA_LOAD("3d", ".multicast::cluster", "%4, %5, %6", ", %3");
    else if constexpr (CTAS > 1)
        MJ_TMA_LOAD("5d", ".multicast::cluster", "%4, %5, %6, %7, %8", ", %3");
    else if constexpr (RANK == 5)
        MJ_TMA_LOAD("5d", ".L2::cache_hint", "%4, %5, %6, %7, %8", ", %9");
    else if (policy)
        MJ_TMA_LOAD("3d", ".L2::cache_hint", "%4, %5, %6", ", %9");
    else
        MJ_TMA_LOAD("3d", "", "%4, %5, %6", "");
}

DEV void tma_store(const mj_tensor_map &map, TmaCoord<3> c, const char *from)
{
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(
            &map),
        "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(cvta_to_shared(from))
        : "memory");
}

// Ends a group of this thread's stores.
DEV void tma_store_commit_group()
{
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until at most PENDING of this thread's groups of stores are still reading smem.
template <int PENDING> DEV void tma_store_wait_group()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
