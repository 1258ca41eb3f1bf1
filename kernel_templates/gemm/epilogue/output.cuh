// Writing a tile's rows to the output, or to the workspace as partial sums.
#pragma once

#include "gemm/scheduler.cuh"
#include "ptx/memory.cuh"

// K's slices have an output each, which a later kernel adds up.
constexpr int SLICES = MJ_SLICES;

DEV int slice_of(const Tile &tile)
{
    return SLICES > 1 && CUT_K ? tile.part / larger(K_PARTS / SLICES, 1) : 0;
}

// Counted through all the experts' matrices; negative for no row.
DEV int output_row(int position, int route)
{
    return OUTPUT_ORDER == RowOrder::position && route >= 0 ? position : route;
}

DEV char *output_at(const Params &p, const Tile &tile, int row, int feature)
{
    const OutputMatrix matrix = {p.output.data + tile.matrix() * p.output.expert_stride +
                                     u32(slice_of(tile)) * p.slice_stride,
                                 p.output.stride};
    const OutputMatrix from_feature = {opaque_global(matrix.address(0, feature)), matrix.stride};
    return const_cast<char *>(from_feature.address(tile.row_in_matrix(p, row), 0));
}

// Stores COUNT numbers of a row from `feature` on, short of the row's end. There may be no row.
template <int COUNT, class Run>
DEV void store_run(const Params &p, const Tile &tile, int row, int feature, const Run &words)
{
    constexpr int SIZE = BYTES<OUTPUT>;
    if constexpr (OUTPUTS % COUNT == 0 && OutputMatrix::LOADS_WHOLE<COUNT>) {
        st_global_if<COUNT * SIZE>(row >= 0 && (OUTPUTS % STRIP_OUTPUTS == 0 || feature < OUTPUTS),
                                   output_at(p, tile, row, feature), words.at);
    } else {
        UNROLLED_FOR (int i = 0; i < COUNT; i++) {
            const u32 number = words.at[i * SIZE / 4] >> i * SIZE % 4 * 8;
            st_global_if<SIZE>(row >= 0 && feature + i < OUTPUTS,
                               output_at(p, tile, row, feature + i), &number);
        }
    }
}

// THREADS threads call visit(row, feature) for each four features of a tile's rows.
template <int TILE_STRIPS, int THREADS, class Visit>
DEV void for_each_four(const Params &p, const Tile &tile, Visit visit)
{
    constexpr int QUADS = TILE_STRIPS * STRIP / 4;
    ROLLED_FOR (int i = int(threadIdx.x % THREADS); i < tile.rows * QUADS; i += THREADS) {
        const int position = tile.first + i / QUADS, feature = tile.strip * STRIP + i % QUADS * 4;
        const int row = output_row(position, route_at(p, position));
        if (row >= 0 && feature < N)
            visit(row, feature);
    }
}
