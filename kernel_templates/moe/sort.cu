// A stable counting sort of routes by expert. Each warp owns a run of routes, so the order needs
// no atomics. One block sorts a short list alone; for a long one, a counting launch comes first.
#include "moe/ids.cuh"
#include "moe/sorted.h"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

constexpr int EXPERTS = MJ_EXPERTS, GROUPS = EXPERTS + 1; // invalid ids form the last group
constexpr int WARPS = MJ_THREADS / 32;

struct SharedStorage {
    int next[WARPS][GROUPS]; // first each warp's count, then where its next route goes
    int first[GROUPS + 1], first_octet[GROUPS + 1];
};

// Calls `visit(route, group, rank, peers)` on this warp's routes, 32 at a time. `peers` lanes have
// that group, and `rank` of them come earlier. Lanes past the end have group -1.
template <class Visit> DEV void for_own_routes(const mj_sort_params &p, Visit visit)
{
    const u32 share = ceil_div(p.rows, gridDim.x * MJ_THREADS) * 32;
    const u32 begin = (blockIdx.x * WARPS + threadIdx.x / 32) * share;
    const u32 end = smaller(begin + share, u32(p.rows));
    for (u32 base = begin; base < end; base += 32) {
        const u32 route = base + lane_id();
        const int group = route < end ? expert_of<EXPERTS, MJ_TOP_K>(p.ids, route) : -1;
        const u32 peers = __match_any_sync(ALL_LANES, group);
        visit(int(route), group, __popc(peers & ((1u << lane_id()) - 1)), __popc(peers));
        __syncwarp(); // the next round reads what this one wrote
    }
}

DEV void count_routes(SharedStorage &smem, const mj_sort_params &p)
{
    int *counts = smem.next[threadIdx.x / 32];
    for (int group = lane_id(); group < GROUPS; group += 32)
        counts[group] = 0;
    __syncwarp();
    for_own_routes(p, [&](int, int group, int rank, int peers) {
        if (group >= 0 && rank == 0)
            counts[group] += peers;
    });
}

// Turns the warps' counts of a group into offsets from `before`, and returns where they end.
DEV int offset_warps(SharedStorage &smem, int group, int before)
{
    UNROLLED_FOR (int warp = 0; warp < WARPS; warp++) {
        const int count = smem.next[warp][group];
        smem.next[warp][group] = before;
        before += count;
    }
    return before;
}

// Leaves each group's total in `first`, and each warp's offset within the group in `next`.
DEV void total_groups(SharedStorage &smem, const mj_sort_params &p)
{
    for (int group = int(threadIdx.x); group < GROUPS; group += MJ_THREADS) {
        int before = 0, after = 0;
#pragma unroll 8
        for (u32 block = 0; block < gridDim.x; block++)
            if (block != blockIdx.x)
                (block < blockIdx.x ? before : after) += p.block_counts[block * GROUPS + group];
        smem.first[group] = offset_warps(smem, group, before) + after;
    }
}

// One warp turns the totals into starts.
DEV void scan_groups(SharedStorage &smem)
{
    int rows = 0, octets = 0;
    for (int base = 0; base <= GROUPS; base += 32) {
        const int group = base + lane_id(), own = group < GROUPS ? smem.first[group] : 0;
        const int rows_end = rows + warp_prefix_sum(own),
                  octets_end = octets + warp_prefix_sum(ceil_div(own, 8));
        if (group <= GROUPS) {
            smem.first[group] = rows_end - own;
            smem.first_octet[group] = octets_end - ceil_div(own, 8);
        }
        rows = __shfl_sync(ALL_LANES, rows_end, 31);
        octets = __shfl_sync(ALL_LANES, octets_end, 31);
    }
}

// The first route of every 8 in a group writes their octet.
DEV void place_routes(SharedStorage &smem, const mj_sort_params &p)
{
    int *next = smem.next[threadIdx.x / 32];
    for_own_routes(p, [&](int route, int group, int rank, int peers) {
        const int index = group >= 0 ? next[group] + rank : 0;
        __syncwarp(); // all peers have read the offset
        if (group < 0)
            return;
        if (rank == 0)
            next[group] += peers;
        const int first = smem.first[group], rows = smem.first[group + 1] - first;
        p.routes[first + index] = route;
        if (p.positions)
            p.positions[route] = group < EXPERTS ? first + index : -1;
        if (index % 8 == 0)
            p.octets[smem.first_octet[group] + index / 8] = {group, first + index,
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
        for (int group = int(threadIdx.x); group < GROUPS; group += MJ_THREADS)
            p.block_counts[blockIdx.x * GROUPS + group] = offset_warps(smem, group, 0);
    } else {
        total_groups(smem, p);
        __syncthreads(); // the totals are complete
        if (threadIdx.x < 32)
            scan_groups(smem);
        __syncthreads(); // the starts are complete
        place_routes(smem, p);

        const int thread = int(blockIdx.x * MJ_THREADS + threadIdx.x),
                  threads = int(gridDim.x * MJ_THREADS);
        for (int group = thread; group < GROUPS; group += threads)
            p.starts[group] = smem.first[group];
        for (int i = smem.first_octet[GROUPS] + thread; i < p.octet_count; i += threads)
            p.octets[i] = {};
    }
}
