// Hopper's clusters: blocks that run together, and can reach each other's shared memory.
#pragma once

#include "ptx/memory.cuh"

// Where another block of the cluster has what this one has at `own`.
DEV u32 mapa(const void *own, u32 rank)
{
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(cvta_to_shared(own)), "r"(rank));
    return address;
}

// The two halves of a meeting, after which every block of the cluster has started. It publishes
// new barriers and nothing else, so unlike cluster_sync() it waits for no loads or stores.
DEV void cluster_arrive_relaxed()
{
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;" ::
                     : "memory");
}

DEV void cluster_wait()
{
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// Waits for every thread of the cluster that has not ended, and sees what they wrote before.
DEV void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
