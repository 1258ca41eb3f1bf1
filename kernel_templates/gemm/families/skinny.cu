// The skinny family, for a few rows per expert. It launches many small CTAs, whose warps stream
// weights independently of each other. SPLIT_K warps split one strip's K, and add up their
// accumulators in smem. Where there are few strips, the CTAs of a CLUSTER split K further.
#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/warp_stream.cuh"
#include "gemm/guess.cuh"
#include "gemm/handover.cuh"

template <class P, class Config> struct Skinny {
    static constexpr int THREADS = Config::THREADS, WARPS = Config::WARPS, ROWS = Config::ROWS;
    static constexpr int SPLIT_K = Config::SPLIT_K, CLUSTER = Config::CLUSTER;
    static constexpr int DEPTH = Config::DEPTH; // K blocks that a warp has in flight
    static constexpr int TILE_STRIPS = WARPS / SPLIT_K;

    static_assert(WARPS % SPLIT_K == 0, "every strip needs all of its warps");

    using Stream = WarpStream<P, ROWS, SPLIT_K, DEPTH>;
    using WarpStorage = typename Stream::Storage;
    using Parts = ClusterSum<CLUSTER, ROWS>;

    // In a cluster, this follows the warps' storage in each CTA's smem.
    struct Inboxes {
        char strips[TILE_STRIPS][larger(Parts::INBOX_BYTES, 16)];
        Mbarrier landed;
    };

    // The first warp of each strip adds up the strip's parts, always in the same order.
    static DEV void reduce_parts(Accumulator<ROWS> &accum, WarpStorage *smem, int warp)
    {
        UNROLLED_FOR (int i = 0; i < ROWS; i++)
            smem[warp].accum[i][lane_id()] = accum.half_strips[i % 2][i / 2];
        __syncthreads(); // Every warp has written its part.
        if (warp % SPLIT_K != 0)
            return;
        UNROLLED_FOR (int part = 1; part < SPLIT_K; part++)
            UNROLLED_FOR (int i = 0; i < ROWS; i++)
                accum.half_strips[i % 2][i / 2] += smem[warp + part].accum[i][lane_id()];
    }

    static DEV void run_cta(const Params<P> &given, u32 cta)
    {
        const Tile<P> tile = only_tile<ROWS, 8, TILE_STRIPS>(given, cta);
        const Params<P> &p = params_for(given, tile.first);
        if (tile.rows == 0 || tile.is_zero()) {
            pdl_wait_and_launch();
            if (tile.rows > 0)
                clear_tile<TILE_STRIPS, THREADS>(p, tile);
            return;
        }

        auto &smem = dynamic_smem<WarpStorage[WARPS]>();
        const int warp = int(threadIdx.x / 32), strip = tile.strip + warp / SPLIT_K;
        const bool real = P::STRIPS % TILE_STRIPS == 0 || strip < P::STRIPS;
        const int start = real ? tile.begin() + warp % SPLIT_K * DEPTH : tile.end();
        Inboxes &inboxes = *reinterpret_cast<Inboxes *>(smem + WARPS);
        if constexpr (CLUSTER > 1) {
            if (threadIdx.x == 0)
                Parts::expect(inboxes.landed, TILE_STRIPS);
            __syncwarp();
            cluster_arrive_relaxed();
        }
        Stream stream = {smem[warp], tile, {p, tile, strip}, start};
        stream.start_weights();
        const TileHandover<P> handover = {given, tile};
        handover.begin();

        const typename Stream::Input input(p, tile);
        stream.start_input(input);
        stage_codebook<P, THREADS>();
        Epilogue<P, ROWS> epilogue(p, tile, strip);
        if constexpr (CLUSTER > 1)
            cluster_wait(); // The other CTAs have started, so their inboxes exist.
        Accumulator<ROWS> accum;
        stream.multiply(accum, input);
        if constexpr (SPLIT_K > 1)
            reduce_parts(accum, smem, warp);
        bool has_total = warp % SPLIT_K == 0;
        if constexpr (CLUSTER > 1)
            has_total =
                has_total && Parts::add(accum, inboxes.strips[warp / SPLIT_K], inboxes.landed, 0);
        if (has_total)
            epilogue.store(accum, RowMaxima<P, ROWS, TILE_STRIPS>{});
        handover.end();
    }

    // If the previous kernel wrote neither the routing nor the weights, a CTA starts loading
    // weights while that kernel still writes the input. run_cta() then does the PDL wait.
    static DEV void run(const Params<P> &p)
    {
        prefetch_guessed_weights<TILE_STRIPS, Config::CTAS_PER_SM>(p, int(threadIdx.x / 32));
        if (!p.links.early)
            pdl_wait();
        zero_counters<THREADS>(p);
        for_each_tile<(CLUSTER > 1)>(p, [&](u32 cta) { run_cta(p, cta); });
    }
};

// The kernel. Only the code from here on reads the library's #defines.
#include "gemm/spec.cuh"

struct Config {
    static constexpr int THREADS = MJ_THREADS, WARPS = MJ_WARPS, ROWS = MJ_ROWS;
    static constexpr int SPLIT_K = MJ_SPLIT_K, CLUSTER = MJ_CLUSTER, DEPTH = MJ_DEPTH;
    static constexpr int CTAS_PER_SM = MJ_CTAS_PER_SM;
};

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Params<Problem<Spec>> p)
{
    Skinny<Problem<Spec>, Config>::run(p);
}
