// The skinny family, for a few rows per expert. It launches many small CTAs, whose warps stream
// weights independently of each other. SPLIT_K warps split one strip's K, and add up their
// accumulators in smem. Where there are few strips, the CTAs of a CLUSTER split K further.
#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/mma_sync.cuh"
#include "ptx/pdl.cuh"

template <class P, class Config> struct Skinny {
    static constexpr int THREADS = Config::THREADS, WARPS = Config::WARPS, ROWS = Config::ROWS;
    static constexpr int SPLIT_K = Config::SPLIT_K, CLUSTER = Config::CLUSTER;
    static constexpr int DEPTH = Config::DEPTH; // K blocks that a warp has in flight
    static constexpr int TILE_STRIPS = WARPS / SPLIT_K;

    static_assert(WARPS % SPLIT_K == 0, "every strip needs all of its warps");

    using Rows = StagedRows<P, ROWS, 32>;
    using Scaling = RowScales<P, ROWS, 32>;

    // A slot holds one K block: the rows, their scales, and any weights in place. Those are staged
    // so that global memory is read in whole lines. Packed weights go straight to registers.
    static constexpr int SCALES_AT = Rows::K_BLOCK_BYTES;
    static constexpr int WEIGHTS_AT = SCALES_AT + Scaling::K_BLOCK_BYTES;
    static constexpr int SLOT_BYTES = WEIGHTS_AT + (P::PACKED ? 0 : Weights<P>::stage_bytes(1));

    // Each warp has smem of its own, so that the main loop needs no barrier across the CTA.
    union WarpStorage {
        char slots[DEPTH][SLOT_BYTES];
        float accum[ROWS][32];
    };

    using Parts = ClusterSum<CLUSTER, ROWS>;

    // In a cluster, this follows the warps' storage in each CTA's smem.
    struct Inboxes {
        char strips[TILE_STRIPS][larger(Parts::INBOX_BYTES, 16)];
        Mbarrier landed;
    };

    // One warp's part of a strip, which is DEPTH K blocks out of every SPLIT_K * DEPTH.
    struct WarpPart {
        WarpStorage &smem;
        const Tile<P> &tile;
        const Weights<P> weights;
        Either<P::PACKED, KBlock<P>, Words<Weights<P>::SCALE_WORDS>> ahead[DEPTH];
        typename Scaling::Loaded scales[DEPTH];

        DEV bool exists(int first, int index) const
        {
            return first + (!P::CUT_K && P::K_BLOCKS % DEPTH == 0 ? 0 : index) < tile.end();
        }

        DEV void fetch_weights(int first, int index)
        {
            if (!exists(first, index))
                return;
            if constexpr (P::PACKED) {
                ahead[index] = weights.template load<(P::CUT_K ? 1 : DEPTH)>(first, index);
            } else {
                weights.copy_k_block(smem.slots[index] + WEIGHTS_AT, (first + index) * P::K_BLOCK);
                ahead[index] = weights.load_scales(tile, first + index);
            }
        }

        DEV void fetch_rows(const Rows &rows, const Scaling &scaling, int first, int index)
        {
            if (exists(first, index)) {
                rows.template copy<1>(smem.slots[index], tile, first + index);
                scales[index] = scaling.load(tile, first + index);
            }
            cp_async_commit_group();
        }

        DEV KBlock<P> k_block(int index) const
        {
            if constexpr (P::PACKED) {
                return ahead[index];
            } else {
                KBlock<P> staged = Weights<P>::read(smem.slots[index] + WEIGHTS_AT, 0);
                Weights<P>::attach_scales(staged, ahead[index]);
                return staged;
            }
        }

        DEV void multiply(Accumulator<ROWS> &accum, const Rows &rows, const Scaling &scaling,
                          int start)
        {
            ROLLED_FOR (int first = start; first < tile.end(); first += SPLIT_K * DEPTH) {
                UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
                    if (!exists(first, i))
                        break;
                    char *slot = smem.slots[i];
                    scaling.store(slot + SCALES_AT, scales[i]);
                    cp_async_wait_group<DEPTH - 1>();
                    __syncwarp(); // Every lane's copies into this slot have landed.
                    multiply_k_block<ROWS / 8>(accum, k_block(i),
                                               StagedInput<P, ROWS>{slot, slot + SCALES_AT});
                    if constexpr (P::PACKED)
                        fetch_weights(first + SPLIT_K * DEPTH, i);
                    __syncwarp(); // No lane still reads the slot.
                    if constexpr (!P::PACKED)
                        fetch_weights(first + SPLIT_K * DEPTH, i);
                    fetch_rows(rows, scaling, first + SPLIT_K * DEPTH, i);
                }
            }
        }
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

    static DEV void run_cta(const Params<P> &p, u32 cta)
    {
        const Tile<P> tile = only_tile<ROWS, 8, TILE_STRIPS>(p, cta);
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
        WarpPart part = {smem[warp], tile, {p, tile, strip}};
        UNROLLED_FOR (int i = 0; i < DEPTH; i++)
            part.fetch_weights(start, i);
        // Without this, ptxas would move those loads behind the ones that wait for the routes.
        __syncwarp();
        pdl_wait_and_launch();

        const Rows rows(p, tile);
        const Scaling scaling(p, tile);
        UNROLLED_FOR (int i = 0; i < DEPTH; i++)
            part.fetch_rows(rows, scaling, start, i);
        stage_codebook<P, THREADS>();
        Epilogue<P, ROWS> epilogue(p, tile, strip);
        if constexpr (CLUSTER > 1)
            cluster_wait(); // The other CTAs have started, so their inboxes exist.
        Accumulator<ROWS> accum;
        part.multiply(accum, rows, scaling, start);
        if constexpr (SPLIT_K > 1)
            reduce_parts(accum, smem, warp);
        bool has_total = warp % SPLIT_K == 0;
        if constexpr (CLUSTER > 1)
            has_total =
                has_total && Parts::add(accum, inboxes.strips[warp / SPLIT_K], inboxes.landed, 0);
        if (has_total)
            epilogue.store(accum, RowMaxima<P, ROWS, TILE_STRIPS>{});
    }

    // If the previous kernel wrote neither the routing nor the weights, a CTA starts loading
    // weights while that kernel still writes the input. run_cta() then does the PDL wait.
    static DEV void run(const Params<P> &p)
    {
        if (!p.links.early)
            pdl_wait_and_launch();
        zero_counters<THREADS>(p);
        for_each_tile<(CLUSTER > 1)>(p, [&](u32 cta) { run_cta(p, cta); });
    }
};

// The kernel. Only the code from here on reads the library's #defines.
#include "gemm/spec.cuh"

struct Config {
    static constexpr int THREADS = MJ_THREADS, WARPS = MJ_WARPS, ROWS = MJ_ROWS;
    static constexpr int SPLIT_K = MJ_SPLIT_K, CLUSTER = MJ_CLUSTER, DEPTH = MJ_DEPTH;
};

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Params<Problem<Spec>> p)
{
    Skinny<Problem<Spec>, Config>::run(p);
}
