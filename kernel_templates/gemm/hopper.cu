// The hopper family: persistent blocks, in which a producer warpgroup feeds a ring of stages and
// consumer warpgroups run wgmma on them. A consumer warp owns a strip.
#include "gemm/cluster_sum.cuh"
#include "gemm/hopper/finish.cuh"
#include "gemm/hopper/multiply.cuh"
#include "gemm/hopper/produce.cuh"
#include "ptx/chain.cuh"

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
    StagedOutput<OUTPUT_BOX> output(maps, ring.shared, warp);
    for (Tile tile; (tile = await_tile(ring)).rows != NO_MORE;) {
        Reader reader(maps.gemm, tile, warp);
        Epilogue<ROWS> epilogue(maps.gemm, tile, tile.strip + warp);
        Sums<ROWS> sums;
        pin_sums<ROWS>(sums);
        with_width<ROWS, ROW_STEP>(
            tile.rows, [&](auto width) { multiply_tile<width.value>(sums, ring, reader); });
        const bool has_total =
            SPLIT == 1 || sum_in_cluster<SPLIT>(sums, ring.shared.inbox(warp), warp % SPLIT);
        if (has_total)
            output.store(epilogue, sums);
    }
    output.drain();
    if constexpr (SHARE > 1)
        sync_cluster(); // no other block will still arrive on this one's barriers
}

DEV void set_up(Shared &shared, const Maps &maps)
{
    if (threadIdx.x < STAGES) {
        shared.full[threadIdx.x].init(ARRIVALS);
        shared.empty[threadIdx.x].init(SHARE * TILE_STRIPS);
        fence_async_proxy();
    }
    if (WEIGHT_BOX && threadIdx.x == 32)
        prefetch_map(maps.weights);
    if (INPUT_BOX && threadIdx.x == 64)
        prefetch_map(maps.input);
    if constexpr (CLUSTER > 1)
        sync_cluster(); // the other blocks have started, and their barriers exist
    else
        __syncthreads(); // the barriers exist
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Maps maps)
{
    Shared &shared = shared_memory<Shared>();
    set_up(shared, maps);
    join_chain();

    const int warp = warp_id();
    if (warp >= TILE_STRIPS) {
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            shrink_registers<MJ_PRODUCER_REGISTERS>();
        if (warp < TILE_STRIPS + PRODUCERS / 32)
            produce({shared}, maps);
    } else {
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            grow_registers<MJ_CONSUMER_REGISTERS>();
        consume({shared}, maps, warp);
    }
}
