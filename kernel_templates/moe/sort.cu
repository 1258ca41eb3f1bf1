// A stable counting sort of routes by expert. Each warp owns consecutive routes, so their order
// needs no atomics. One CTA sorts a short list alone. For a long list, a first launch counts each
// CTA's routes. The sort's bins are the experts, and one more for the invalid ids.
#include "moe/ids.cuh"
#include "moe/sorted.h"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

constexpr int EXPERTS = MJ_EXPERTS, BINS = EXPERTS + 1; // invalid ids go to the last bin
constexpr int WARPS = MJ_THREADS / 32;

struct SharedStorage {
    int next[WARPS][BINS]; // first each warp's count, then where its next route goes
    int first[BINS + 1], first_octet[BINS + 1];
};

// Calls `visit(route, bin, rank, peers)` on this warp's routes, 32 at a time. `peers` lanes have
// the same bin, and `rank` of those are lower lanes. Lanes past the end have bin -1.
template <class Visit> DEV void for_own_routes(const mj_sort_params &p, Visit visit)
{
    const u32 share = ceil_div(p.rows, gridDim.x * MJ_THREADS) * 32;
    const u32 begin = (blockIdx.x * WARPS + threadIdx.x / 32) * share;
    const u32 end = smaller(begin + share, u32(p.rows));
    for (u32 base = begin; base < end; base += 32) {
        const u32 route = base + lane_id();
        const int bin = route < end ? expert_of<EXPERTS, MJ_TOP_K>(p.ids, route) : -1;
        const u32 peers = __match_any_sync(ALL_LANES, bin);
        visit(int(route), bin, __popc(peers & ((1u << lane_id()) - 1)), __popc(peers));
        __syncwarp(); // the next iteration reads what this one wrote
    }
}

DEV void count_routes(SharedStorage &smem, const mj_sort_params &p)
{
    int *counts = smem.next[threadIdx.x / 32];
    for (int bin = lane_id(); bin < BINS; bin += 32)
        counts[bin] = 0;
    __syncwarp();
    for_own_routes(p, [&](int, int bin, int rank, int peers) {
        if (bin >= 0 && rank == 0)
            counts[bin] += peers;
    });
}

// Turns the warps' counts of a bin into offsets from `before`, and returns where they end.
DEV int offset_warps(SharedStorage &smem, int bin, int before)
{
    UNROLLED_FOR (int warp = 0; warp < WARPS; warp++) {
        const int count = smem.next[warp][bin];
        smem.next[warp][bin] = before;
        before += count;
    }
    return before;
}

// Leaves each bin's total in `first`, and each warp's offset within the bin in `next`.
DEV void total_bins(SharedStorage &smem, const mj_sort_params &p)
{
    for (int bin = int(threadIdx.x); bin < BINS; bin += MJ_THREADS) {
        int before = 0, after = 0;
#pragma unroll 8
        for (u32 cta = 0; cta < gridDim.x; cta++)
            if (cta != blockIdx.x)
                (cta < blockIdx.x ? before : after) += p.cta_counts[cta * BINS + bin];
        smem.first[bin] = offset_warps(smem, bin, before) + after;
    }
}

// One warp turns the totals into each bin's first position and first octet, by prefix sums.
DEV void scan_bins(SharedStorage &smem)
{
    int rows = 0, octets = 0;
    for (int base = 0; base <= BINS; base += 32) {
        const int bin = base + lane_id(), own = bin < BINS ? smem.first[bin] : 0;
        const int rows_end = rows + warp_prefix_sum(own),
                  octets_end = octets + warp_prefix_sum(ceil_div(own, 8));
        if (bin <= BINS) {
            smem.first[bin] = rows_end - own;
            smem.first_octet[bin] = octets_end - ceil_div(own, 8);
        }
        rows = __shfl_sync(ALL_LANES, rows_end, 31);
        octets = __shfl_sync(ALL_LANES, octets_end, 31);
    }
}

// Writes each route at its position. Every eighth route of a bin also writes the octet that it
// begins.
DEV void place_routes(SharedStorage &smem, const mj_sort_params &p)
{
    int *next = smem.next[threadIdx.x / 32];
    for_own_routes(p, [&](int route, int bin, int rank, int peers) {
        const int index = bin >= 0 ? next[bin] + rank : 0;
        __syncwarp(); // all peers have read the offset
        if (bin < 0)
            return;
        if (rank == 0)
            next[bin] += peers;
        const int first = smem.first[bin], rows = smem.first[bin + 1] - first;
        p.routes[first + index] = route;
        if (p.positions)
            p.positions[route] = bin < EXPERTS ? first + index : -1;
        if (index % 8 == 0)
            p.octets[smem.first_octet[bin] + index / 8] = {bin, first + index,
                                                           smaller(8, rows - index), rows};
    });
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const mj_sort_params p)
{
    SharedStorage &smem = dynamic_smem<SharedStorage>();
    pdl_wait_and_launch();
    count_routes(smem, p);
    __syncthreads(); // every warp has counted
    if constexpr (MJ_COUNT_ONLY) {
        for (int bin = int(threadIdx.x); bin < BINS; bin += MJ_THREADS)
            p.cta_counts[blockIdx.x * BINS + bin] = offset_warps(smem, bin, 0);
    } else {
        total_bins(smem, p);
        __syncthreads(); // the totals are complete
        if (threadIdx.x < 32)
            scan_bins(smem);
        __syncthreads(); // the starts are complete
        place_routes(smem, p);

        const int thread = int(blockIdx.x * MJ_THREADS + threadIdx.x),
                  threads = int(gridDim.x * MJ_THREADS);
        for (int bin = thread; bin < BINS; bin += threads)
            p.starts[bin] = smem.first[bin];
        for (int i = smem.first_octet[BINS] + thread; i < p.octet_count; i += threads)
            p.octets[i] = {};
    }
}
