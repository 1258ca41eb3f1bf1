// The hopper family: persistent blocks, in which a producer warpgroup feeds a ring of stages and
// consumer warpgroups run wgmma on them. A consumer owns four strips.
#include "gemm/families/hopper/mainloop.cuh"
#include "gemm/families/hopper/producer.cuh"
#include "gemm/families/hopper/store_buffers.cuh"

// Either defines ConsumerEpilogue.
#if !MJ_SWAP_AB
#include "gemm/families/hopper/flipped_epilogue.cuh"
#else
#include "gemm/families/hopper/swap_ab_epilogue.cuh"
#endif

// wgmma needs branches that the compiler knows to be uniform.
DEV Tile await_tile(const Pipeline &pipeline)
{
    pipeline.full().wait(pipeline.phase); // the stage that begins a tile names it
    Tile tile = pipeline.smem.tiles[pipeline.stage];
    tile.rows = __shfl_sync(ALL_LANES, tile.rows, 0);
    if constexpr (CUT_K) {
        tile.from = __shfl_sync(ALL_LANES, tile.from, 0);
        tile.to = __shfl_sync(ALL_LANES, tile.to, 0);
    }
    return tile;
}

DEV void consume(Pipeline pipeline, const Maps &maps, int warp)
{
    TmaStoreBuffers store_buffers = {maps, pipeline.smem, warp};
    for (Tile tile; (tile = await_tile(pipeline)).rows != EXIT_ROWS;) {
        Reader reader(maps.gemm, tile, warp);
        ConsumerEpilogue epilogue(store_buffers, tile);
        Accumulator<ROWS> accum;
        multiply_tile(accum, pipeline, reader);
        const bool has_total =
            SPLIT_K == 1 || Parts::add(accum, pipeline.smem.inbox(warp), pipeline.smem.parts_landed,
                                       warp % SPLIT_K);
        if (has_total)
            epilogue.store(accum);
        __syncwarp(); // lets ptxas keep the ring in uniform registers
    }
    store_buffers.drain();
    if constexpr (MULTICAST > 1)
        cluster_sync(); // no other block will still arrive on this one's barriers
}

// A warp makes barriers one at a time, so the consumers share them out.
DEV void init_barriers(SharedStorage &smem, int warp)
{
    if (lane_id() == 0) {
        for (int stage = warp; stage < STAGES; stage += TILE_STRIPS) {
            if constexpr (RELAYS)
                smem.gathered[stage].init(PRODUCERS);
            smem.full[stage].init(ARRIVALS);
            smem.empty[stage].init(MULTICAST * TILE_STRIPS);
        }
        if (SPLIT_K > 1 && warp == TILE_STRIPS - 1)
            Parts::expect(smem.parts_landed, ceil_div(TILE_STRIPS - blockIdx.x % SPLIT_K, SPLIT_K));
        fence_proxy_async();
    }
    __syncwarp();
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Maps maps)
{
    SharedStorage &smem = dynamic_smem<SharedStorage>();
    const int warp = warp_id();
    if (warp >= TILE_STRIPS) {
        if (warp == TILE_STRIPS + 3)
            prefetch_tensormaps(maps);
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            setmaxnreg_dec<MJ_PRODUCER_REGISTERS>();
        if (!maps.gemm.links.early) // else it finds its first tile while the kernel before ends
            pdl_wait_and_launch();
        produce({smem}, maps, warp - TILE_STRIPS);
    } else {
        init_barriers(smem, warp);
        pdl_wait_and_launch();
        sync_after_barrier_init();
        if constexpr (CLUSTER > 1)
            cluster_wait();
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            setmaxnreg_inc<MJ_CONSUMER_REGISTERS>();
        consume({smem}, maps, warp);
    }
}
