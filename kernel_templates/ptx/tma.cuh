// Hopper's tensor copies: a box of a matrix, as the host's tensor map cuts and swizzles it.
// What lies outside the matrix reads as zero, and is not written.
#pragma once

#include "formats/views.h"
#include "ptx/barrier.cuh"

// A box's first element: along a line, across lines, and across matrices.
struct Corner {
    int along, line, matrix;
};

DEV void prefetch_map(const mj_tensor_map &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define MJ_LOAD_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

// The box lands, and counts on the barrier, in each of the cluster's first BLOCKS blocks.
template <int BLOCKS = 1>
DEV void load_box(char *to, const mj_tensor_map &map, Corner at, Barrier &landed)
{
    if constexpr (BLOCKS == 1)
        asm volatile(MJ_LOAD_BOX " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
                     "l"(&map), "r"(at.along), "r"(at.line), "r"(at.matrix),
                     "r"(shared_address(&landed))
                     : "memory");
    else
        asm volatile(MJ_LOAD_BOX ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(
                         shared_address(to)),
                     "l"(&map), "r"(at.along), "r"(at.line), "r"(at.matrix),
                     "r"(shared_address(&landed)), "h"(u16((1 << BLOCKS) - 1))
                     : "memory");
}

DEV void store_box(const mj_tensor_map &map, Corner at, const char *from)
{
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(
            &map),
        "r"(at.along), "r"(at.line), "r"(at.matrix), "r"(shared_address(from))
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
