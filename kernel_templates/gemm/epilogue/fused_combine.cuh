// For a few unsorted routes, the down GEMM combines their rows itself: each strip of a token is
// summed by the last warp to write it. No warp waits, and the sum's order does not depend on which.
#pragma once

#include "gemm/groups.cuh"
#include "moe/combine.cuh"
#include "moe/ids.cuh"

constexpr bool FUSES_COMBINE = MJ_FUSES_COMBINE;

// In the GEMM before.
DEV void zero_counters(const Params &p)
{
    for (u32 i = threadIdx.x;
         UNSORTED && !FUSES_COMBINE && blockIdx.x == 0 && i < p.links.counter_count;
         i += MJ_THREADS)
        p.links.counters[i] = 0;
}

// A warp calls it once for its strip of each route, with or without an expert. The tuner has no
// counters, and so times the GEMM alone.
DEV void fused_combine(const Params &p, const Tile &tile, int strip)
{
    if (!FUSES_COMBINE || !p.links.counters)
        return;
    const u32 token = u32(tile.first) / TOP_K;
    u32 before = 0;
    if constexpr (TOP_K > 1) {
        __threadfence(); // this route's row is visible before it is counted
        __syncwarp();
        if (lane_id() == 0)
            before = atomicAdd(&p.links.counters[token * STRIPS + strip], 1u);
        if (__shfl_sync(ALL_LANES, before, 0) != TOP_K - 1)
            return;
        __threadfence(); // and the others' rows are read only after
    }
    __syncwarp();
    if (const int feature = strip * STRIP + lane_id(); feature < N)
        combine<Type::MJ_LAYER_TYPE, Type::MJ_LOGITS, TOP_K, 1>(
            p.links.terms, token, feature, [&](u32 route) {
                return expert_of<EXPERTS, TOP_K>(p.ids, route) < EXPERTS ? int(route) : -1;
            });
}
