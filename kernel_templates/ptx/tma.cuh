// Hopper's tensor copies: a box of a matrix, as the host's tensor map cuts and swizzles it.
// What lies outside the matrix reads as zero, and is not written.
#pragma once

#include "formats/views.h"
#include "ptx/mbarrier.cuh"

// A box's first element, from the innermost side out.
template <int RANK> struct Corner {
    int at[RANK];
};

DEV void prefetch_map(const mj_tensor_map &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define MJ_LOAD_BOX(rank, multicast, corner, mask)                                                 \
    asm volatile("cp.async.bulk.tensor." rank                                                      \
                 ".shared::cluster.global.mbarrier::complete_tx::bytes" multicast                  \
                 " [%0], [%1, {" corner "}], [%2]" mask ";" ::"r"(shared_address(to)),             \
                 "l"(&map), "r"(shared_address(&landed)), "h"(u16((1 << BLOCKS) - 1)),             \
                 "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3 % RANK]),                    \
                 "r"(c.at[4 % RANK])                                                               \
                 : "memory")

// The box lands, and counts on the barrier, in each of the cluster's first BLOCKS blocks.
template <int BLOCKS = 1, int RANK>
DEV void load_box(char *to, const mj_tensor_map &map, Corner<RANK> c, Barrier &landed)
{
    if constexpr (RANK == 3 && BLOCKS == 1)
        MJ_LOAD_BOX("3d", "", "%4, %5, %6", "");
    else if constexpr (RANK == 3)
        MJ_LOAD_BOX("3d", ".multicast::cluster", "%4, %5, %6", ", %3");
    else if constexpr (BLOCKS == 1)
        MJ_LOAD_BOX("5d", "", "%4, %5, %6, %7, %8", "");
    else
        MJ_LOAD_BOX("5d", ".multicast::cluster", "%4, %5, %6, %7, %8", ", %3");
}

DEV void store_box(const mj_tensor_map &map, Corner<3> c, const char *from)
{
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(
            &map),
        "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(shared_address(from))
        : "memory");
}

// Ends a group of this thread's stores.
DEV void commit_stores()
{
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until at most PENDING of this thread's groups still need their shared memory.
template <int PENDING> DEV void await_stores()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
