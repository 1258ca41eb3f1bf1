// The router's linear and its choice of experts in one kernel, for a few tokens. Each token has a
// cluster, whose warps multiply one row of the weights at a time, in f32. They send their logits to
// the smem of the first CTA, where one warp chooses the experts.
#include "formats/strided.cuh"
#include "moe/choose.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/pdl.cuh"

using Input = Strided<Type::MJ_INPUT, false, 16>;
using Weights = Strided<Type::MJ_ELEMENT, false, 16>;

constexpr Type BIAS = Type::MJ_BIAS;
constexpr int N = MJ_N, K = MJ_K; // A row after the experts' gives the shared expert's logit.
constexpr int CLUSTER = MJ_CLUSTER, CLUSTER_WARPS = CLUSTER * MJ_THREADS / 32;

// A lane loads RUN columns at a time, which are 16 bytes of the wider operand, and has DEPTH such
// runs in flight.
constexpr int RUN = 128 / larger(Input::BITS, Weights::BITS), DEPTH = 8;

struct SharedStorage {
    Mbarrier landed;
    float logits[EXPERTS];
    Scores scores;
};

DEV float dot_product(const Input &input, u32 token, const Weights &weights, int row)
{
    float sums[2] = {};
    ROLLED_FOR (int first = 0; first < K; first += 32 * RUN * DEPTH) {
        Weights::Run<RUN> w[DEPTH];
        Input::Run<RUN> x[DEPTH];
        UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
            const int k = first + (32 * i + lane_id()) * RUN;
            w[i] = weights.run<RUN, true>(row, k, K);
            x[i] = input.run<RUN, true>(token, k, K);
        }
        UNROLLED_FOR (int i = 0; i < DEPTH * RUN; i++)
            sums[i % 2] = __fmaf_rn(widen<Weights::TYPE>(w[i / RUN].at, i % RUN),
                                    widen<Input::TYPE>(x[i / RUN].at, i % RUN), sums[i % 2]);
    }
    return warp_sum(sums[0] + sums[1]);
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, 1)
    MJ_KERNEL(const __grid_constant__ mj_route_params p)
{
    SharedStorage &smem = dynamic_smem<SharedStorage>();
    const Input input = {p.input.data, p.input.stride};
    const Weights weights = {p.linear.data, p.linear.stride};
    const u32 token = blockIdx.x / CLUSTER;
    const int first_row = warp_id() * CLUSTER + int(blockIdx.x % CLUSTER);
    const bool chooses = first_row == 0;

    if (threadIdx.x == 0) {
        smem.landed.init(1);
        smem.landed.arrive_expect_tx(sizeof smem.logits);
    }
    __syncwarp();
    cluster_arrive_relaxed();
    // The host's previous kernel may still be writing the weights. So they can't be loaded before
    // the wait, but they can be brought into L2, which sees those writes.
    ROLLED_FOR (int row = first_row; row < N && token == 0 && lane_id() == 0; row += CLUSTER_WARPS)
        cp_async_bulk_prefetch(weights.address(row, 0), K * BYTES<Weights::TYPE>);
    __syncwarp();
    cluster_wait(); // The first CTA has started, so its mbarrier exists.
    pdl_wait_and_launch();

    if (MJ_CORRECTION && chooses) // The choice would otherwise wait for DRAM once more.
        prefetch_l1(
            reinterpret_cast<const char *>(p.correction + smaller(HELD * lane_id(), EXPERTS - 1)));
    ROLLED_FOR (int row = first_row; row < N; row += CLUSTER_WARPS) {
        const float bias = BIAS == Type::none ? 0 : load_number<BIAS>(p.bias + row * BYTES<BIAS>);
        const float logit = dot_product(input, token, weights, row) + bias;
        if (lane_id() == 0 && row < EXPERTS)
            st_async(0, smem.logits[row], logit, smem.landed);
        else if (lane_id() == 0)
            *reinterpret_cast<float *>(p.shared_logits.data + token * p.shared_logits.stride) =
                logit;
    }
    if (chooses) {
        smem.landed.wait_acquire_cluster(0);
        choose_experts(p, token, reinterpret_cast<const char *>(smem.logits), smem.scores);
    }
}
