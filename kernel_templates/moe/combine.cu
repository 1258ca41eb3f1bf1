// Adds up a layer's terms. A thread has MJ_RUN features of one token. Without MJ_SORTED the rows
// are in the routes' order, and there are no positions.
#include "moe/combine.cuh"
#include "ptx/pdl.cuh"

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ mj_combine_params p)
{
    constexpr u32 RUNS = MJ_N / MJ_RUN;
    pdl_wait_and_launch();
    for (u64 block = blockIdx.x; block < p.blocks; block += gridDim.x) {
        const u64 index = block * MJ_THREADS + threadIdx.x;
        if (index / RUNS < p.tokens)
            combine<Type::MJ_TYPE, Type::MJ_LOGITS, MJ_TOP_K, MJ_RUN>(
                p.terms, index / RUNS, int(index % RUNS) * MJ_RUN,
                [&](u32 route) { return MJ_SORTED ? p.positions[route] : int(route); });
    }
}
