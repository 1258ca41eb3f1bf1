// While a layer's routes are sorted, DRAM is idle, and the first CTAs of its up GEMM can't yet know
// their tiles. So each guesses its tile as if every expert had one row of tiles, and prefetches the
// start of those weights into L2. A wrong guess costs nothing, as long as it has landed when the
// sort ends.
#pragma once

#include "gemm/handover.cuh"
#include "gemm/operands/weights.cuh"
#include "ptx/cluster.cuh"

// What DRAM delivers to each SM in the time of a sort.
constexpr int GUESSED_BYTES = 48 << 10;

// Before the PDL wait, a CTA's first warps call this. Each takes one strip.
template <int TILE_STRIPS, int CTAS_PER_SM, class P>
DEV void prefetch_guessed_weights(const Params<P> &p, int warp)
{
    if constexpr (IS_SORTED_UP<P> && !P::MIXED) {
        constexpr u32 COLUMNS = ceil_div(P::STRIPS, TILE_STRIPS);
        constexpr int K_BLOCKS =
            2 * GUESSED_BYTES / (CTAS_PER_SM * TILE_STRIPS * Weights<P>::stage_bytes(2));
        const Tile<P> tile = {int(blockIdx.x / COLUMNS)};
        const int strip = int(blockIdx.x % COLUMNS) * TILE_STRIPS + warp;
        if (p.links.guesses && blockIdx.x < CTAS_PER_SM * multiprocessors() &&
            tile.expert < P::EXPERTS && warp < TILE_STRIPS && strip < P::STRIPS)
            Weights<P>(p, tile, strip).prefetch(clamp(K_BLOCKS, 1, P::K_BLOCKS));
    }
}
