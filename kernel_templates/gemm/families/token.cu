// The token family, for a layer's down GEMM at a few tokens. A CTA, or a CLUSTER of them, computes
// one strip of one token for all of the token's routes. Each route has SPLIT_K warps. Their results
// are added up in smem, so the layer's combine needs no launch, no atomic and no global memory.
#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/outer_terms.cuh"
#include "gemm/families/warp_stream.cuh"
#include "moe/combine.cuh"
#include "ptx/pdl.cuh"

template <class P, class Config> struct Token {
    static constexpr int WARPS = Config::THREADS / 32;
    static constexpr int SPLIT_K = Config::SPLIT_K, CLUSTER = Config::CLUSTER;

    static_assert(P::FUSES_COMBINE && WARPS * CLUSTER >= P::TOP_K * SPLIT_K);

    using Stream = WarpStream<P, 8, SPLIT_K, Config::DEPTH>;
    using Parts = ClusterSum<CLUSTER, 8>;

    struct SharedStorage {
        typename Stream::Storage warps[WARPS];
        char inbox[larger(Parts::INBOX_BYTES, 16)];
        Mbarrier landed;
    };

    // A tile has one row, which only the first lane of each quad accumulates. After the main loop,
    // lane t of the quad takes over the quad's feature t.
    static DEV int own_feature(int strip)
    {
        if constexpr (P::PACKED)
            return strip * STRIP + lane_id();
        else
            return strip * STRIP + Weights<P>::feature(lane_id() % 4);
    }

    static DEV float own_sum(Accumulator<8> &accum)
    {
        float own = 0;
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const float sum = __shfl_sync(ALL_LANES, accum.at(i, 0, 0), lane_id() / 4 * 4);
            own = lane_id() % 4 == i ? sum : own;
        }
        return own;
    }

    // One K part of one route's term, for the lane's feature. The first part has the bias.
    static DEV float multiply_part(const Params<P> &p, const Tile<P> &tile, int part,
                                   typename Stream::Storage &smem)
    {
        Stream stream = {smem, tile, {p, tile, tile.strip}, part * Config::DEPTH};
        stream.start_weights();
        pdl_wait_and_launch();

        const typename Stream::Input input(p, tile);
        stream.start_input(input);
        const int feature = smaller(own_feature(tile.strip), P::N - 1);
        const OutputRow<P> row = OutputRow<P>::load(p, tile, tile.strip, 0);
        const float factor = Weights<P>::factor(p, tile.expert, feature);
        const float input_factor = input_factor_of(p, tile);
        const float bias = part == 0 ? bias_of(p, tile, feature) : 0;
        Accumulator<8> accum;
        stream.multiply(accum, input);
        return row.factors_in(0).apply(own_sum(accum), factor * input_factor, bias);
    }

    // The first warp of the cluster adds up all the warps' parts, always in the same order.
    static DEV void sum_parts(const Params<P> &p, SharedStorage &smem, u32 token, int strip)
    {
        Accumulator<8> sum;
        UNROLLED_FOR (int warp = 0; warp < WARPS; warp++)
            sum.at(0, 0, 0) += smem.warps[warp].accum[0][lane_id()];
        if constexpr (CLUSTER > 1) {
            if (!Parts::add(sum, smem.inbox, smem.landed, 0))
                return;
        }
        float sums[2] = {sum.at(0, 0, 0)};
        if (const int feature = own_feature(strip); feature < P::N)
            finish_sum<P::LAYER_TYPE, P::SUM_TYPE, P::LOGITS, 1>(p.links.terms, token, feature,
                                                                 sums);
    }

    // If the previous kernel wrote neither the routing nor the weights, a warp starts loading
    // weights while that kernel still writes the input.
    static DEV void run(const Params<P> &p)
    {
        SharedStorage &smem = dynamic_smem<SharedStorage>();
        if constexpr (CLUSTER > 1) {
            if (threadIdx.x == 0)
                Parts::expect(smem.landed, 1);
            __syncwarp();
            cluster_arrive_relaxed();
        }
        stage_codebook<P, Config::THREADS>();
        if (!p.links.early)
            pdl_wait_and_launch();

        const u32 token = blockIdx.x / CLUSTER / P::STRIPS;
        const int strip = int(blockIdx.x / CLUSTER % P::STRIPS);
        const int warp = warp_id(), in_cluster = int(blockIdx.x % CLUSTER) * WARPS + warp;
        const int slot = in_cluster / SPLIT_K, route = int(token) * P::TOP_K + slot;
        const int expert = slot < P::TOP_K ? expert_at(p, route) : P::EXPERTS;
        float term = 0;
        if (expert < P::EXPERTS)
            term = multiply_part(params_for(p, route), {expert, route, 1, strip},
                                 in_cluster % SPLIT_K, smem.warps[warp]);
        else
            pdl_wait_and_launch();

        smem.warps[warp].accum[0][lane_id()] = term;
        if constexpr (CLUSTER > 1)
            cluster_wait(); // The other CTAs have started, so the inbox exists.
        __syncthreads();    // Every warp has written its part.
        if (warp == 0)
            sum_parts(p, smem, token, strip);
    }
};

// The kernel. Only the code from here on reads the library's #defines.
#include "gemm/spec.cuh"

struct Config {
    static constexpr int THREADS = MJ_THREADS;
    static constexpr int SPLIT_K = MJ_SPLIT_K, CLUSTER = MJ_CLUSTER, DEPTH = MJ_DEPTH;
};

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Params<Problem<Spec>> p)
{
    Token<Problem<Spec>, Config>::run(p);
}
