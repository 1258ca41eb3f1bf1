// The router, for logits that are already made. Each warp takes one token at a time.
#include "moe/choose.cuh"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

constexpr int WARPS = MJ_THREADS / 32;

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ mj_route_params p)
{
    Scores &scores = dynamic_smem<Scores[WARPS]>()[threadIdx.x / 32];
    pdl_wait_and_launch();
    for (u32 token = blockIdx.x * WARPS + warp_id(); token < p.tokens; token += gridDim.x * WARPS)
        choose_experts(p, token, p.logits + token * p.logits_stride, scores);
}
