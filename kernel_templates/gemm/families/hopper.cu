// The Hopper loop, which the hopper, widened and flipped families share. CTAs are persistent. In
// each, a producer warpgroup fills a pipeline of stages, and consumer warpgroups run wgmma on them.
// A consumer owns four strips. hopper/policy.cuh chooses its main loop and its epilogue.
#include "gemm/families/hopper/policy.cuh"
#include "gemm/families/hopper/producer.cuh"
#include "gemm/guess.cuh"

// Waits for the next tile, which arrives with its first stage. wgmma may only run under branches
// that the compiler knows to be uniform, and the shuffles tell it so.
template <class P, class C> DEV Tile<P> await_tile(const Pipeline<P, C> &pipeline)
{
    pipeline.full().wait(pipeline.phase);
    Tile<P> tile = pipeline.smem.tiles[pipeline.stage];
    tile.rows = __shfl_sync(ALL_LANES, tile.rows, 0);
    if constexpr (P::CUT_K) {
        tile.from = __shfl_sync(ALL_LANES, tile.from, 0);
        tile.to = __shfl_sync(ALL_LANES, tile.to, 0);
    }
    return tile;
}

template <class P, class C> DEV void consume(Pipeline<P, C> pipeline, const Maps<P> &maps, int warp)
{
    TmaStoreBuffers<P, C> store_buffers = {maps, pipeline.smem, warp};
    for (Tile<P> tile; (tile = await_tile(pipeline)).rows != EXIT_ROWS;) {
        typename Policy<P, C>::Mainloop mainloop(maps.gemm, tile, warp);
        typename Policy<P, C>::Epilogue epilogue(store_buffers, tile);
        Accumulator<C::ROWS> accum;
        mainloop.run(accum, pipeline);
        const bool has_total =
            C::SPLIT_K == 1 || C::Parts::add(accum, pipeline.smem.inbox(warp),
                                             pipeline.smem.parts_landed, warp % C::SPLIT_K);
        if (has_total)
            epilogue.store(accum);
        __syncwarp(); // This lets ptxas keep the stage and the phase in uniform registers.
    }
    if constexpr (IS_SORTED_UP<P>)
        pipeline.release(pipeline.stage); // This tells the producers that all rows are stored.
    store_buffers.drain();
    if constexpr (C::MULTICAST > 1)
        cluster_sync(); // A CTA must not exit while another may still arrive on its mbarriers.
}

// A warp initializes mbarriers one at a time, so the consumer warps divide the stages among them.
template <class P, class C> DEV void init_barriers(SharedStorage<P, C> &smem, int warp)
{
    if (lane_id() == 0) {
        for (int stage = warp; stage < C::STAGES; stage += C::TILE_STRIPS) {
            if constexpr (C::RELAYS)
                smem.gathered[stage].init(C::PRODUCERS);
            smem.full[stage].init(C::ARRIVALS);
            smem.empty[stage].init(C::MULTICAST * C::TILE_STRIPS);
        }
        if (C::SPLIT_K > 1 && warp == C::TILE_STRIPS - 1)
            C::Parts::expect(smem.parts_landed,
                             ceil_div(C::TILE_STRIPS - blockIdx.x % C::SPLIT_K, C::SPLIT_K));
        fence_proxy_async();
    }
    __syncwarp();
}

template <class Knobs, class P> DEV void run_hopper(const Maps<P> &maps)
{
    using C = HopperConfig<P, Knobs>;
    SharedStorage<P, C> &smem = dynamic_smem<SharedStorage<P, C>>();
    stage_codebook<P, C::THREADS>();
    const int warp = warp_id();
    if (warp >= C::TILE_STRIPS) {
        if (warp == C::TILE_STRIPS + 3)
            prefetch_tensormaps<C>(maps);
        if constexpr (C::CONSUMER_REGISTERS != 0)
            setmaxnreg_dec<C::PRODUCER_REGISTERS>();
        // If the previous kernel did not write the routing, the first tile is found before the
        // wait.
        if (!maps.gemm.links.early)
            pdl_wait();
        produce(Pipeline<P, C>{smem}, maps, warp - C::TILE_STRIPS);
    } else {
        // The consumers need no PDL wait, as the producers do it before they send a tile.
        init_barriers(smem, warp);
        prefetch_guessed_weights<C::TILE_STRIPS, C::CTAS_PER_SM>(maps.gemm, warp);
        sync_after_barrier_init<C>();
        if constexpr (C::CLUSTER > 1)
            cluster_wait();
        if constexpr (C::CONSUMER_REGISTERS != 0)
            setmaxnreg_inc<C::CONSUMER_REGISTERS>();
        consume(Pipeline<P, C>{smem}, maps, warp);
    }
}

// The kernel. Only the code from here on reads the library's #defines.
#include "gemm/spec.cuh"

DEFINE_WGMMA(MJ_WGMMA_TYPE)

struct Knobs {
    static constexpr int THREADS = MJ_THREADS, CONSUMERS = MJ_CONSUMERS,
                         CTAS_PER_SM = MJ_CTAS_PER_SM;
    static constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP;
    static constexpr int STAGES = MJ_STAGES, STAGE_K_BLOCKS = MJ_DEPTH;
    static constexpr WgmmaType WGMMA_TYPE = WgmmaType::MJ_WGMMA_TYPE;
    template <class P> using Scaler = MJ_SCALER<P, STAGE_K_BLOCKS>; // see hopper/scaler.cuh

    // Weights that need no dequantizing are read from smem by wgmma itself. Only such weights can
    // be its B operand, as they are without SWAP_AB.
    static constexpr bool WGMMA_SS = MJ_WGMMA_SS, SWAP_AB = MJ_SWAP_AB;

    // The CTAs of a cluster either split a tile's rows and multicast its weights, or split its K.
    static constexpr int MULTICAST = MJ_MULTICAST, SPLIT_K = MJ_SPLIT_K;

    // If the last wave would idle half the CTAs, two CTAs split each of its tiles' rows.
    static constexpr bool HALVES_LAST_WAVE = MJ_HALVES_LAST_WAVE;

    // Whether weights that L2 evicts first are loaded two stages at a time: see await_next_stage().
    static constexpr bool PAIRS_STAGES = MJ_PAIRS_STAGES;

    // The features or rows in a box of each tensor map, or 0 where the operand has no such map.
    static constexpr int WEIGHT_BOX = MJ_WEIGHT_BOX, INPUT_BOX = MJ_INPUT_BOX;

    // Each consumer warp has STORE_BUFFERS boxes of OUTPUT_BOX rows by OUTPUT_LINE bytes. TMA can
    // store them only if OUTPUT_MAPPED.
    static constexpr int STORE_BUFFERS = MJ_STORE_BUFFERS;
    static constexpr int OUTPUT_BOX = MJ_OUTPUT_BOX, OUTPUT_LINE = MJ_OUTPUT_LINE;
    static constexpr bool OUTPUT_MAPPED = MJ_OUTPUT_MAPPED;

    // The counts for setmaxnreg, which is not used if the consumers' is 0.
    static constexpr int PRODUCER_REGISTERS = MJ_PRODUCER_REGISTERS;
    static constexpr int CONSUMER_REGISTERS = MJ_CONSUMER_REGISTERS;
    static constexpr int SPARE_REGISTERS = MJ_SPARE_REGISTERS; // what promotion may use
};

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Maps<Problem<Spec>> maps)
{
    run_hopper<Knobs>(maps);
}
