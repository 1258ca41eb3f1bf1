// The combine: adds up each token's routed rows and the shared expert's row. A thread handles
// MJ_RUN features of one token. With MJ_SORTED it finds each route's row by its position; otherwise
// the rows are in the order of the routes.
#include "moe/combine.cuh"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

constexpr u32 RUNS = MJ_N / MJ_RUN, RUN_BYTES = MJ_RUN * BYTES<Type::MJ_TERM_TYPE>;

// Nothing reads a term again once it is summed, so L2 is told to drop it. Otherwise L2 would write
// it back to DRAM later, in the middle of the next kernel's loads. Eight adjacent lanes have read
// the same 128-byte line of each of a token's terms, so they take turns at discarding those lines.
DEV void discard_terms(const mj_combine_params &p, u64 index)
{
    if constexpr (MJ_SORTED && RUN_BYTES == 16 && RUNS % 8 == 0) {
        __syncwarp(); // Every lane has read its terms.
        const u64 token = index / RUNS;
        for (int slot = lane_id() % 8; slot < MJ_TOP_K && token < p.tokens; slot += 8)
            if (const int row = p.positions[token * MJ_TOP_K + slot]; row >= 0)
                discard_l2(p.terms.routed.data + u32(row) * p.terms.routed.stride +
                           index % RUNS / 8 * 128);
    }
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ mj_combine_params p)
{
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
        if (p.discards)
            discard_terms(p, index);
    }
}
