// A stable counting sort of routes by expert. Its bins are the experts, and one more for the
// invalid ids.
//
// The routes are cut into segments, and each segment among a few CTAs, because one SM is slow to
// write scattered routes. Every CTA counts its whole segment, which costs less than learning the
// counts from the others would. Only a list of several segments needs a first launch, to count
// each.
#include "moe/ids.cuh"
#include "moe/sorted.h"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

constexpr int EXPERTS = MJ_EXPERTS, BINS = EXPERTS + 1;
constexpr int WARPS = MJ_THREADS / 32;

// Counts are kept apart by who places the routes: earlier CTAs, each of this CTA's warps, and later
// CTAs. A warp's counts then become the offsets of its next routes within their bins.
constexpr int EARLIER = 0, LATER = WARPS + 1;
using Counts = int[WARPS + 2][BINS + 1];

// Once they are added up, the other CTAs' counts make room for each bin's start.
constexpr int FIRST_POSITION = EARLIER, FIRST_OCTET = LATER;

struct Routes {
    u32 begin, end;
};

// The routes that one warp places, which are consecutive, so that their order needs no atomics.
DEV u32 warp_share(const mj_sort_params &p)
{
    return ceil_div(p.rows, p.segments * p.segment_ctas * MJ_THREADS) * 32;
}

// Piece `index` of the routes, where each piece has the shares of so many warps.
DEV Routes piece(const mj_sort_params &p, u32 index, u32 warps)
{
    const u32 each = warps * warp_share(p);
    return {index * each, smaller((index + 1) * each, u32(p.rows))};
}

// row_of(route) chooses the row of the counts. A thread loads many ids before it uses the first, so
// that it waits for memory only once.
template <class RowOf>
DEV void count_segment(Counts &counts, const mj_sort_params &p, u32 segment, RowOf row_of)
{
    constexpr int AHEAD = 16;
    const Routes all = piece(p, segment, p.segment_ctas * WARPS);
    ROLLED_FOR (u32 first = all.begin + threadIdx.x; first < all.end; first += AHEAD * MJ_THREADS) {
        u64 ids[AHEAD];
        UNROLLED_FOR (int i = 0; i < AHEAD; i++) {
            if (first + i * MJ_THREADS >= all.end)
                break;
            ids[i] = id_of<MJ_TOP_K>(p.ids, first + i * MJ_THREADS);
        }
        UNROLLED_FOR (int i = 0; i < AHEAD; i++) {
            if (first + i * MJ_THREADS >= all.end)
                break;
            atomicAdd(&counts[row_of(first + i * MJ_THREADS)][expert_with<EXPERTS>(p.ids, ids[i])],
                      1);
        }
    }
}

DEV void count_all(Counts &counts, const mj_sort_params &p)
{
    const u32 segment = blockIdx.x / p.segment_ctas;
    const Routes own = piece(p, blockIdx.x, WARPS);
    count_segment(counts, p, segment, [&](u32 route) {
        return route < own.begin  ? EARLIER
               : route >= own.end ? LATER
                                  : 1 + int((route - own.begin) / warp_share(p));
    });
#pragma unroll 4
    for (u32 i = threadIdx.x; p.segments > 1 && i < p.segments * BINS; i += MJ_THREADS)
        atomicAdd(&counts[i / BINS < segment ? EARLIER : LATER][i % BINS],
                  i / BINS == segment ? 0 : p.segment_counts[i]);
}

// Turns the warps' counts into offsets, and leaves each bin's total in FIRST_POSITION.
DEV void total_bins(Counts &counts)
{
    for (int bin = int(threadIdx.x); bin < BINS; bin += MJ_THREADS) {
        int before = 0;
        UNROLLED_FOR (int row = 0; row <= LATER; row++) {
            const int count = counts[row][bin];
            counts[row][bin] = before;
            before += count;
        }
        counts[FIRST_POSITION][bin] = before;
    }
}

// One warp turns the totals into each bin's first position and first octet. A lane takes a run of
// bins, so that the warp needs just one prefix sum of each kind.
DEV void scan_bins(Counts &counts)
{
    constexpr int RUN = ceil_div(BINS + 1, 32);
    const int first = lane_id() * RUN;
    int rows = 0, octets = 0;
#pragma unroll 16
    for (int i = 0; i < RUN; i++) {
        const int total = counts[FIRST_POSITION][smaller(first + i, BINS)];
        rows += total;
        octets += ceil_div(total, 8);
    }
    int position = warp_prefix_sum(rows) - rows, octet = warp_prefix_sum(octets) - octets;
    __syncwarp(); // Every lane has read the total past the last bin, which is 0.
#pragma unroll 16
    for (int i = 0; i < RUN; i++) {
        if (first + i <= BINS) {
            const int total = counts[FIRST_POSITION][first + i];
            counts[FIRST_POSITION][first + i] = position;
            counts[FIRST_OCTET][first + i] = octet;
            position += total;
            octet += ceil_div(total, 8);
        }
    }
}

// The lanes that have the same bin, from 0 to BINS. `match.any` would take a turn for each distinct
// bin, where this takes one for each bit.
DEV u32 peers_of(int bin)
{
    u32 peers = ALL_LANES;
    UNROLLED_FOR (int bit = 1; bit <= BINS; bit *= 2) {
        const u32 set = __ballot_sync(ALL_LANES, bin & bit);
        peers &= bin & bit ? set : ~set;
    }
    return peers;
}

// Writes each route at its position. Every eighth route of a bin also writes the octet that it
// begins.
DEV void place_routes(Counts &counts, const mj_sort_params &p, Routes own)
{
    int *next = counts[1 + threadIdx.x / 32];
    ROLLED_FOR (u32 base = own.begin; base < own.end; base += 32) {
        const u32 route = base + lane_id();
        const int bin = route < own.end ? expert_of<EXPERTS, MJ_TOP_K>(p.ids, route) : BINS;
        const float weight = p.weights && route < own.end ? p.weights[route] : 0;
        const u32 peers = peers_of(bin);
        const int rank = __popc(peers & ((1u << lane_id()) - 1)), index = next[bin] + rank;
        __syncwarp(); // All peers have read the offset.
        if (rank == 0)
            next[bin] += __popc(peers);
        __syncwarp(); // The next iteration reads the new offset.
        if (bin == BINS)
            continue;
        const int first = counts[FIRST_POSITION][bin],
                  rows = counts[FIRST_POSITION][bin + 1] - first;
        p.routes[first + index] = int(route);
        if (p.weights)
            p.sorted_weights[first + index] = weight;
        if (p.positions)
            p.positions[route] = bin < EXPERTS ? first + index : -1;
        if (index % 8 == 0)
            p.octets[counts[FIRST_OCTET][bin] + index / 8] = {bin, first + index,
                                                              smaller(8, rows - index), rows};
    }
}

DEV void sort(Counts &counts, const mj_sort_params &p)
{
    const Routes own = piece(p, blockIdx.x * WARPS + threadIdx.x / 32, 1);
    if (p.weights && own.begin + lane_id() < own.end)
        prefetch_l1(reinterpret_cast<const char *>(p.weights + own.begin + lane_id()));
    count_all(counts, p);
    __syncthreads(); // Every warp has counted.
    total_bins(counts);
    __syncthreads(); // The totals are complete.
    if (threadIdx.x < 32)
        scan_bins(counts);
    __syncthreads(); // The starts are complete.
    place_routes(counts, p, own);

    const int thread = int(blockIdx.x * MJ_THREADS + threadIdx.x),
              threads = int(gridDim.x * MJ_THREADS);
    ROLLED_FOR (int bin = thread; bin < BINS; bin += threads)
        p.starts[bin] = counts[FIRST_POSITION][bin];
    ROLLED_FOR (int i = counts[FIRST_OCTET][BINS] + thread; i < p.octet_count; i += threads)
        p.octets[i] = {};
    if (p.tile_counters && thread < MJ_TILE_COUNTERS)
        p.tile_counters[thread] = 0;
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const mj_sort_params p)
{
    Counts &counts = dynamic_smem<Counts>();
    for (int bin = int(threadIdx.x); bin <= BINS; bin += MJ_THREADS)
        UNROLLED_FOR (int row = 0; row <= LATER; row++)
            counts[row][bin] = 0;
    __syncthreads(); // The counts are all 0.
    pdl_wait_and_launch();
    if constexpr (MJ_COUNT_ONLY) {
        count_segment(counts, p, blockIdx.x, [](u32) { return EARLIER; });
        __syncthreads(); // Every warp has counted.
        for (int bin = int(threadIdx.x); bin < BINS; bin += MJ_THREADS)
            p.segment_counts[blockIdx.x * BINS + bin] = counts[EARLIER][bin];
    } else {
        sort(counts, p);
    }
}
