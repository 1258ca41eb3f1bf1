// The RMSNorm before a latent layer's last projection, in place. A CTA takes one token's row, and a
// thread takes 16 bytes of it at a time.
#include "formats/strided.cuh"
#include "moe/layer.h"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

constexpr Type TYPE = Type::MJ_TYPE;
constexpr int N = MJ_N, RUN = 16 / BYTES<TYPE>, WARPS = MJ_THREADS / 32;

DEV float cta_sum(float value)
{
    auto &of_warps = dynamic_smem<float[WARPS]>();
    value = warp_sum(value);
    if (lane_id() == 0)
        of_warps[threadIdx.x / 32] = value;
    __syncthreads(); // every warp has written its sum
    return warp_sum(lane_id() < WARPS ? of_warps[lane_id() % WARPS] : 0);
}

DEV void normalize(const mj_norm_params &p, u32 token)
{
    const Strided<TYPE, false, 16> rows = {p.rows.data, p.rows.stride};
    float squares = 0;
    for (int first = RUN * int(threadIdx.x); first < N; first += RUN * MJ_THREADS) {
        const auto run = rows.run<RUN, N % RUN == 0>(token, first, N);
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            squares += widen<TYPE>(run.at, i) * widen<TYPE>(run.at, i);
    }
    const float scale = 1 / sqrtf(cta_sum(squares) / N + MJ_EPSILON);
    for (int first = RUN * int(threadIdx.x); first < N; first += RUN * MJ_THREADS) {
        const auto run = rows.run<RUN, N % RUN == 0>(token, first, N);
        float values[RUN];
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            values[i] = first + i < N ? widen<TYPE>(run.at, i) * scale * p.weight[first + i] : 0;
        // The workspace's rows are padded, so the last run is stored whole too.
        *reinterpret_cast<Words<4> *>(p.rows.data + token * p.rows.stride + first * BYTES<TYPE>) =
            narrow<TYPE>(values);
    }
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ mj_norm_params p)
{
    pdl_wait_and_launch();
    for_each_cta<true>(p.tokens, [&](u32 token) { normalize(p, token); });
}
