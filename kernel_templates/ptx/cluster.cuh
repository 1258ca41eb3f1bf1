// Hopper's clusters, whose CTAs run at the same time and can access each other's smem.
#pragma once

#include "ptx/memory.cuh"

DEV u32 multiprocessors()
{
    u32 count;
    asm("mov.u32 %0, %%nsmid;" : "=r"(count));
    return count;
}

// The address, in the cluster's CTA `rank`, of the smem object that this CTA has at `own`.
DEV u32 mapa(const void *own, u32 rank)
{
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(cvta_to_shared(own)), "r"(rank));
    return address;
}

// This cluster barrier is split: arrive now, and call cluster_wait() later. After it, every CTA of
// the cluster has started, and the mbarriers that they initialized are visible. It orders nothing
// else, so unlike cluster_sync() it does not wait for the thread's loads and stores.
DEV void cluster_arrive_relaxed()
{
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;" ::
                     : "memory");
}

DEV void cluster_wait()
{
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// Waits for every thread of the cluster that has not exited, and sees what they wrote before.
DEV void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
