// Hopper's clusters: blocks that run together, and can reach each other's shared memory.
#pragma once

#include "ptx/memory.cuh"

// Where another block of the cluster has what this one has at `own`.
DEV u32 cluster_address(const void *own, u32 rank)
{
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(own)), "r"(rank));
    return address;
}

// The two halves of a meeting, after which every block of the cluster has started. It publishes
// new barriers and nothing else, so unlike sync_cluster() it waits for no loads or stores.
DEV void greet_cluster()
{
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;" ::
                     : "memory");
}

DEV void await_cluster()
{
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// Waits for every thread of the cluster that has not ended, and sees what they wrote before.
DEV void sync_cluster()
{
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
