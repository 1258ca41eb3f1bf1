// The smem of the Hopper loop, and the pipeline of stages that its producers and consumers walk.
// docs/glossary.md has a drawing of the pipeline, and smem_layout.h one of the smem.
#pragma once

#include "gemm/families/hopper/config.cuh"
#include "ptx/pdl.cuh"
#include "ptx/tma.cuh"

template <class P, class C> struct SharedStorage {
    static constexpr int MAXIMA_AT = C::OPTIONAL.maxima_at, INBOXES_AT = C::OPTIONAL.inboxes_at;
    static constexpr int SCALES_AT = C::OPTIONAL.scales_at, SCALE_BYTES = C::OPTIONAL.scale_bytes;

    char rows[C::STAGES][C::STAGE_K_BLOCKS * C::Rows::K_BLOCK_BYTES];
    char weights[C::STAGES][C::TILE_STRIPS * Weights<P>::stage_bytes(C::STAGE_K_BLOCKS)];
    // The padding keeps this array from being empty, and aligns the tiles.
    char optional[SCALES_AT + C::STAGES * C::STAGE_K_BLOCKS * SCALE_BYTES +
                  MJ_HOPPER_CONTROL_BYTES - sizeof(Mbarrier)];
    Mbarrier parts_landed;
    // A tile's first stage carries the tile, so that the consumers need not run the scheduler.
    Tile<P> tiles[C::STAGES];
    Mbarrier gathered[C::STAGES], full[C::STAGES], empty[C::STAGES];
    u32 claimed; // see tile_order.cuh

    static_assert(sizeof(Tile<P>) + 3 * sizeof(Mbarrier) + sizeof claimed <=
                  MJ_HOPPER_STAGE_CONTROL_BYTES);

    DEV char *store_buffer(int warp, int index)
    {
        return optional + (warp * C::STORE_BUFFERS + index) * C::BOX_BYTES;
    }

    DEV typename C::Maxima maxima(int strip) { return {optional + MAXIMA_AT, strip}; }

    // With split-K, the other CTAs send their parts of a strip here.
    DEV char *inbox(int warp)
    {
        return optional + INBOXES_AT + warp / C::SPLIT_K * C::Parts::INBOX_BYTES;
    }

    DEV char *scales(int stage, int index)
    {
        return optional + SCALES_AT + (stage * C::STAGE_K_BLOCKS + index) * SCALE_BYTES;
    }
};

// One thread's place in the pipeline.
template <class P, class C> struct Pipeline {
    SharedStorage<P, C> &smem;
    int stage = 0, phase = 0;

    DEV Mbarrier &gathered() const { return smem.gathered[stage]; }
    DEV Mbarrier &full() const { return smem.full[stage]; }
    DEV Mbarrier &empty() const { return smem.empty[stage]; }

    DEV void advance()
    {
        if (++stage == C::STAGES) {
            stage = 0;
            phase ^= 1;
        }
    }

    DEV void step_back()
    {
        if (stage-- == 0) {
            stage = C::STAGES - 1;
            phase ^= 1;
        }
    }

    // A consumer warp hands a stage back. With multicast, every CTA of the cluster writes to that
    // stage, so the warp arrives in each of them.
    DEV void release(int which) const
    {
        __syncwarp();
        if (C::MULTICAST > 1 && lane_id() < C::MULTICAST)
            smem.empty[which].arrive_cluster(lane_id());
        else if (C::MULTICAST == 1 && lane_id() == 0)
            smem.empty[which].arrive();
    }
};

// The consumers initialize the mbarriers while the producers find their first tile. Then every
// thread calls this. In a cluster, it must also call cluster_wait() before it uses another CTA's.
template <class C> DEV void sync_after_barrier_init()
{
    if constexpr (C::CLUSTER > 1)
        cluster_arrive_relaxed();
    bar_sync<C::THREADS>();
}

// The named barrier of the producer warpgroup. The other threads use the default one.
constexpr int PRODUCER_BARRIER = 2;

// A tile with this row count tells the consumer warps to exit.
constexpr int EXIT_ROWS = -1;
