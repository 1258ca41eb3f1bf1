// The hopper family: persistent blocks, in which a producer warpgroup feeds a ring of stages and
// consumer warpgroups run wgmma on them. A consumer owns four strips.
#include "gemm/families/hopper/mainloop.cuh"
#include "gemm/families/hopper/producer.cuh"
#include "gemm/families/hopper/store_buffers.cuh"

// Either defines Finish.
#if MJ_FLIPPED
#include "gemm/families/hopper/flipped_epilogue.cuh"
#else
#include "gemm/families/hopper/swap_ab_epilogue.cuh"
#endif

// wgmma needs branches that the compiler knows to be uniform.
DEV Tile await_tile(const Ring &ring)
{
    ring.full().wait(ring.parity); // the stage that begins a tile names it
    Tile tile = ring.shared.tiles[ring.stage];
    tile.rows = __shfl_sync(ALL_LANES, tile.rows, 0);
    if constexpr (CUT_K) {
        tile.from = __shfl_sync(ALL_LANES, tile.from, 0);
        tile.to = __shfl_sync(ALL_LANES, tile.to, 0);
    }
    return tile;
}

DEV void consume(Ring ring, const Maps &maps, int warp)
{
    Outbox outbox = {maps, ring.shared, warp};
    for (Tile tile; (tile = await_tile(ring)).rows != NO_MORE;) {
        Reader reader(maps.gemm, tile, warp);
        Finish finish(outbox, tile);
        Sums<ROWS> sums;
        multiply_tile(sums, ring, reader);
        const bool has_total = SPLIT == 1 || Parts::add(sums, ring.shared.inbox(warp),
                                                        ring.shared.parts_landed, warp % SPLIT);
        if (has_total)
            finish.store(sums);
        __syncwarp(); // lets ptxas keep the ring in uniform registers
    }
    outbox.drain();
    if constexpr (SHARE > 1)
        sync_cluster(); // no other block will still arrive on this one's barriers
}

// A warp makes barriers one at a time, so the consumers share them out.
DEV void make_barriers(Shared &shared, int warp)
{
    if (lane_id() == 0) {
        for (int stage = warp; stage < STAGES; stage += TILE_STRIPS) {
            if constexpr (RELAYS)
                shared.gathered[stage].init(PRODUCERS);
            shared.full[stage].init(ARRIVALS);
            shared.empty[stage].init(SHARE * TILE_STRIPS);
        }
        if (SPLIT > 1 && warp == TILE_STRIPS - 1)
            Parts::expect(shared.parts_landed, ceil_div(TILE_STRIPS - blockIdx.x % SPLIT, SPLIT));
        fence_async_proxy();
    }
    __syncwarp();
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Maps maps)
{
    Shared &shared = shared_memory<Shared>();
    const int warp = warp_id();
    if (warp >= TILE_STRIPS) {
        if (warp == TILE_STRIPS + 3)
            prefetch_maps(maps);
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            shrink_registers<MJ_PRODUCER_REGISTERS>();
        if (!maps.gemm.links.early) // else it finds its first tile while the kernel before ends
            join_chain();
        produce({shared}, maps, warp - TILE_STRIPS);
    } else {
        make_barriers(shared, warp);
        join_chain();
        meet();
        if constexpr (CLUSTER > 1)
            await_cluster();
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            grow_registers<MJ_CONSUMER_REGISTERS>();
        consume({shared}, maps, warp);
    }
}
