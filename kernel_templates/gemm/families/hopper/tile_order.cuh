// Decides which tiles a persistent CTA takes. Its first has its own number.
//
// A layer's CTAs then claim their tiles from a counter, since tiles differ in height, SMs differ in
// their share of the bandwidth, and after a handover the CTAs start at different times. A GEMM that
// stands alone has no counter that anything would zero, so its CTAs take the tiles in turn. So do
// clusters. A tile's results don't depend on which CTA has it.
#pragma once

#include "gemm/families/hopper/pipeline.cuh"
#include "gemm/handover.cuh"

template <class P, class C> class TileOrder
{
    // The later a CTA claims its next tile, the more evenly the CTAs end. But a claim takes as long
    // as a load, so it is made at this K block, which starts the last stage but one.
    static constexpr int CLAIM_AT =
        larger(ceil_div(P::K_BLOCKS, C::STAGE_K_BLOCKS) - 2, 0) * C::STAGE_K_BLOCKS;

    const Params<P> &p;
    const Scheduler<P, C::MULTICAST * C::ROWS, C::MULTICAST * C::ROW_STEP, C::TILE_STRIPS>
        scheduler{p};
    const u32 workers = gridDim.x / C::MULTICAST;
    const u32 halved = C::HALVES_LAST_WAVE ? scheduler.first_to_halve(workers) : ~0u;
    u32 index = blockIdx.x / C::MULTICAST, claimed = 0;

    // The tiles, of which those that are halved count twice.
    DEV u32 total() const
    {
        const u32 count = scheduler.count();
        return 2 * count - smaller(count, halved);
    }

  public:
    static constexpr bool CLAIMS = P::SORTED_BY_LAYER && C::CLUSTER == 1;

    DEV explicit TileOrder(const Params<P> &params) : p(params) {}

    // The cluster's tile. It may have no rows.
    DEV Tile<P> tile() const
    {
        if (!C::HALVES_LAST_WAVE)
            return scheduler.tile(index);
        const Tile<P> whole =
            scheduler.tile(index < halved ? index : halved + (index - halved) / 2);
        return index < halved
                   ? whole
                   : part_of_rows<2, C::MULTICAST * C::ROW_STEP>(whole, (index - halved) % 2);
    }

    DEV bool is_past_end(const Tile<P> &tile) const
    {
        return CLAIMS ? index >= total() : tile.rows == 0 && !tile.is_padding();
    }

    // Every tile must make one claim, so that the last wraps the counter to 0 for its next user.
    DEV void claim()
    {
        if constexpr (CLAIMS) {
            const u32 last = total() - 1;
            if (threadIdx.x % 128 == 0)
                claimed = atomicInc(p.links.counters, last);
        }
    }

    // Makes a tile's claim, if this is called with the first K block of each of its stages.
    DEV void reach(int k_block)
    {
        if (k_block == CLAIM_AT)
            claim();
    }

    DEV void advance(SharedStorage<P, C> &smem)
    {
        if constexpr (!CLAIMS) {
            index += workers;
        } else if constexpr (C::PRODUCERS == 32) {
            index = workers + __shfl_sync(ALL_LANES, claimed, 0);
        } else {
            bar_sync<128, PRODUCER_BARRIER>(); // Every warp has read the last claim.
            if (threadIdx.x % 128 == 0)
                smem.claimed = claimed;
            bar_sync<128, PRODUCER_BARRIER>(); // The new claim is written.
            index = workers + __shfl_sync(ALL_LANES, smem.claimed, 0);
        }
    }
};
