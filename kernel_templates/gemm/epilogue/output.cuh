// Stores a tile's rows to the output, or with split-K to a partial output in the workspace.
#pragma once

#include "gemm/scheduler.cuh"
#include "ptx/memory.cuh"

// Which of the partial outputs a tile writes to.
template <class P> DEV int partial_output_of(const Tile<P> &tile)
{
    return P::PARTIAL_OUTPUTS > 1 && P::CUT_K
               ? tile.part / larger(P::K_PARTS / P::PARTIAL_OUTPUTS, 1)
               : 0;
}

// The output row for a position, or a negative number if it has none. In a batched grouping, the
// count runs on through all the experts' matrices.
template <class P> DEV int output_row(int position, int route)
{
    return P::OUTPUT_ORDER == RowOrder::position && (P::SORTED_BY_LAYER || route >= 0) ? position
                                                                                       : route;
}

template <class P>
DEV char *output_at(const Params<P> &p, const Tile<P> &tile, int row, int feature)
{
    using OutputMatrix = typename P::OutputMatrix;
    const OutputMatrix matrix = {p.output.data + tile.matrix() * p.output.expert_stride +
                                     u32(partial_output_of(tile)) * p.slice_stride,
                                 p.output.stride};
    const OutputMatrix from_feature = {opaque_global(matrix.address(0, feature)), matrix.stride};
    return const_cast<char *>(from_feature.address(tile.row_in_matrix(p, row), 0));
}

// A row of the output, or no row at all, in which case its number may be anything.
struct Destination {
    int row;
    bool exists = row >= 0;

    DEV int or_negative() const { return exists ? row : -1; }
};

// Stores COUNT numbers of a row from `feature` on, but none past the row's end.
template <int COUNT, class P, class Run>
DEV void store_run(const Params<P> &p, const Tile<P> &tile, Destination to, int feature,
                   const Run &words)
{
    constexpr int SIZE = BYTES<P::OUTPUT>;
    if constexpr (P::OUTPUTS % COUNT == 0 && P::OutputMatrix::template LOADS_WHOLE<COUNT>) {
        st_global_if<COUNT * SIZE>(to.exists &&
                                       (P::OUTPUTS % P::STRIP_OUTPUTS == 0 || feature < P::OUTPUTS),
                                   output_at(p, tile, to.row, feature), words.at);
    } else {
        UNROLLED_FOR (int i = 0; i < COUNT; i++) {
            const u32 number = words.at[i * SIZE / 4] >> i * SIZE % 4 * 8;
            st_global_if<SIZE>(to.exists && feature + i < P::OUTPUTS,
                               output_at(p, tile, to.row, feature + i), &number);
        }
    }
}

// THREADS threads call visit(row, feature) for each four features of a tile's rows.
template <int TILE_STRIPS, int THREADS, class P, class Visit>
DEV void for_each_four(const Params<P> &p, const Tile<P> &tile, Visit visit)
{
    constexpr int QUADS = TILE_STRIPS * STRIP / 4;
    ROLLED_FOR (int i = int(threadIdx.x % THREADS); i < tile.rows * QUADS; i += THREADS) {
        const int position = tile.first + i / QUADS, feature = tile.strip * STRIP + i % QUADS * 4;
        const int row = output_row<P>(position, route_at(p, position));
        if (row >= 0 && feature < P::N)
            visit(row, feature);
    }
}
