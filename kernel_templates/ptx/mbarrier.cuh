// Hopper's shared-memory barriers, and the copies that complete on them.
#pragma once

#include "ptx/cluster.cuh"

struct Barrier {
    u64 state;

    DEV void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals)
                     : "memory");
    }

    DEV void arrive(int times = 1)
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                     "r"(times)
                     : "memory");
    }

    // Arrives on this barrier's twin in a block of the cluster.
    DEV void arrive_in(u32 rank)
    {
        asm volatile(
            "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(cluster_address(this, rank))
            : "memory");
    }

    // Arrives, and holds the phase open until `bytes` of bulk copies have landed.
    DEV void arrive_expecting(int bytes)
    {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    // Arrives once this thread's copy_async() calls so far have landed.
    DEV void arrive_after_copies()
    {
        asm volatile(
            "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
            : "memory");
    }

    // Waits for the end of the phase with this parity.
    DEV void wait(int parity)
    {
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }

    // The same, but it also sees what other blocks of the cluster wrote with send_to(). Their
    // stores release at the cluster's scope, and wait() acquires only at the block's.
    DEV void wait_for_cluster(int parity)
    {
        asm volatile(
            "{ .reg .pred done;\n"
            "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again; }" ::"r"(shared_address(this)),
            "r"(parity)
            : "memory");
    }
};

DEV void copy_bulk(char *to, const char *from, int bytes, Barrier &landed)
{
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(&landed))
        : "memory");
}

DEV void prefetch_bulk(const char *from, int bytes)
{
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// Writes to the twin of `own` in a block of the cluster, and counts the bytes on its barrier.
DEV void send_to(u32 rank, Words<4> &own, const Words<4> &w, Barrier &landed)
{
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], "
                 "{%1, %2, %3, %4}, [%5];" ::"r"(cluster_address(&own, rank)),
                 "r"(w.at[0]), "r"(w.at[1]), "r"(w.at[2]), "r"(w.at[3]),
                 "r"(cluster_address(&landed, rank))
                 : "memory");
}

// Orders ordinary shared-memory writes before reads by wgmma and the copy engine.
DEV void fence_async_proxy()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
