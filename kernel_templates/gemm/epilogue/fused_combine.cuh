// With a few unsorted routes, the down GEMM also does the layer's combine, which saves a launch.
// The token family does that in smem. The others, whose CTAs have one route each, do it as follows.
//
// A counter for each strip of each token says how many of the token's routes have written it, and
// the last warp to write it adds the routes up. No warp waits for another, and the order of the sum
// does not depend on which warp is last.
#pragma once

#include "gemm/slots.cuh"
#include "moe/combine.cuh"

// The up GEMM zeroes the counters of the down GEMM's fused combine.
template <int THREADS, class P> DEV void zero_counters(const Params<P> &p)
{
    for (u32 i = threadIdx.x;
         P::UNSORTED && !P::FUSES_COMBINE && blockIdx.x == 0 && i < p.links.counter_count;
         i += THREADS)
        p.links.counters[i] = 0;
}

// A warp calls this once for its strip of each route, even if the route has no expert.
template <class P> DEV void fused_combine(const Params<P> &p, const Tile<P> &tile, int strip)
{
    if (!P::FUSES_COMBINE)
        return;
    const u32 token = u32(tile.first) / P::TOP_K;
    u32 before = 0;
    if constexpr (P::TOP_K > 1) {
        u32 &counter = p.links.counters[token * P::STRIPS + strip];
        __threadfence(); // This route's row must be visible before it is counted.
        __syncwarp();
        if (lane_id() == 0)
            before = atomicAdd(&counter, 1u);
        if (__shfl_sync(ALL_LANES, before, 0) != P::TOP_K - 1)
            return;
        __threadfence(); // The other routes' rows may be read only after the count.
        if (lane_id() == 0)
            counter = 0; // The tuner runs this GEMM again and again, with no up GEMM in between.
    }
    __syncwarp();
    if (const int feature = strip * STRIP + lane_id(); feature < P::N)
        combine<P::LAYER_TYPE, P::SUM_TYPE, P::LOGITS, P::TOP_K, 1>(
            p.links.terms, token, feature, [&](int slot) {
                const u32 route = token * P::TOP_K + slot;
                return expert_at(p, route) < P::EXPERTS ? int(route) : -1;
            });
}
