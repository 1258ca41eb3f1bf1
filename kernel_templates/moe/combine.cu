// The combine: adds up each token's routed rows and the shared expert's row. A thread handles
// MJ_RUN features of one token. With MJ_SORTED it finds each route's row by its position; otherwise
// the rows are in the order of the routes.
#include "moe/combine.cuh"
#include "ptx/pdl.cuh"

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ mj_combine_params p)
{
    constexpr u32 RUNS = MJ_N / MJ_RUN;
    for (u64 cta = blockIdx.x; cta < p.ctas; cta += gridDim.x) {
        const u64 index = cta * MJ_THREADS + threadIdx.x;
        const u32 token = smaller<u64>(index / RUNS, p.tokens - 1);
        const auto row_of = [&](int slot) {
            const u32 route = token * MJ_TOP_K + slot;
            return MJ_SORTED ? p.positions[route] : int(route);
        };
        // The sort has long ended, so the positions can load while the previous kernel still runs.
        int rows[smaller(MJ_TOP_K, UNROLLED_SLOTS)];
        UNROLLED_FOR (int slot = 0; slot < smaller(MJ_TOP_K, UNROLLED_SLOTS); slot++)
            rows[slot] = row_of(slot);
        pdl_wait_and_launch();
        if (index / RUNS < p.tokens)
            combine<Type::MJ_TERM_TYPE, Type::MJ_TYPE, Type::MJ_LOGITS, MJ_TOP_K, MJ_RUN>(
                p.terms, token, int(index % RUNS) * MJ_RUN,
                [&](int slot) { return MJ_TOP_K <= UNROLLED_SLOTS ? rows[slot] : row_of(slot); });
    }
}
