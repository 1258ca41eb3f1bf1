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

DEV void store_in(u32 rank, Words<4> &own, const Words<4> &w)
{
    asm volatile(
        "st.shared::cluster.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(cluster_address(&own, rank)),
        "r"(w.at[0]), "r"(w.at[1]), "r"(w.at[2]), "r"(w.at[3])
        : "memory");
}

// Waits for every thread of the cluster that has not ended, and sees what they wrote before.
DEV void sync_cluster()
{
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
