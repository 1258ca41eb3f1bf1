// Hopper's mbarriers, and the asynchronous copies that signal their completion on them.
#pragma once

#include "ptx/cluster.cuh"

struct Mbarrier {
    u64 state;

    DEV void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(cvta_to_shared(this)),
                     "r"(arrivals)
                     : "memory");
    }

    DEV void arrive(int times = 1)
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(cvta_to_shared(this)),
                     "r"(times)
                     : "memory");
    }

    // Arrives on the mbarrier at the same address in the cluster's CTA `rank`.
    DEV void arrive_cluster(u32 rank)
    {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(mapa(this, rank))
                     : "memory");
    }

    // Arrives, and holds the phase open until `bytes` of bulk copies have landed.
    DEV void arrive_expect_tx(int bytes)
    {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(cvta_to_shared(this)),
            "r"(bytes)
            : "memory");
    }

    // Arrives once this thread's cp_async() calls so far have landed.
    DEV void cp_async_arrive_noinc()
    {
        asm volatile(
            "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(cvta_to_shared(this))
            : "memory");
    }

    // Waits for the end of the phase with this parity.
    DEV void wait(int parity)
    {
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(cvta_to_shared(this)),
                     "r"(parity)
                     : "memory");
    }

    // The same, but the thread then also sees what other CTAs wrote with st_async(). Those stores
    // release at cluster scope, and wait() acquires only at CTA scope.
    DEV void wait_acquire_cluster(int parity)
    {
        asm volatile(
            "{ .reg .pred done;\n"
            "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again; }" ::"r"(cvta_to_shared(this)),
            "r"(parity)
            : "memory");
    }
};

// The L2 policy of a bulk copy. Lines that are evicted first leave the rest of L2 as it was. The
// default is `evict_unchanged`; `evict_normal` is not, and slows a stream of loads by a tenth.
struct CachePolicy {
    u64 bits;

    // A whole warp makes it. Without the shuffle, ptxas would choose again for every copy.
    DEV explicit CachePolicy(bool evict_first)
    {
        if (evict_first)
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(bits));
        else
            asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(bits));
        bits = __shfl_sync(ALL_LANES, bits, 0);
    }
};

DEV void cp_async_bulk(char *to, const char *from, int bytes, Mbarrier &landed, CachePolicy policy)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(cvta_to_shared(to)),
                 "l"(from), "r"(bytes), "r"(cvta_to_shared(&landed)), "l"(policy.bits)
                 : "memory");
}

// Writes `w` to the address of `own` in the cluster's CTA `rank`, and counts the bytes on that
// CTA's `landed`.
DEV void st_async(u32 rank, Words<4> &own, const Words<4> &w, Mbarrier &landed)
{
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], "
                 "{%1, %2, %3, %4}, [%5];" ::"r"(mapa(&own, rank)),
                 "r"(w.at[0]), "r"(w.at[1]), "r"(w.at[2]), "r"(w.at[3]), "r"(mapa(&landed, rank))
                 : "memory");
}

DEV void st_async(u32 rank, float &own, float value, Mbarrier &landed)
{
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
            mapa(&own, rank)),
        "r"(__float_as_uint(value)), "r"(mapa(&landed, rank))
        : "memory");
}

// Orders ordinary smem writes before reads through the async proxy, which wgmma and TMA use.
DEV void fence_proxy_async()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
