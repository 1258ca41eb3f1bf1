// The pass before a GEMM that cannot read an operand in place. It copies each route's row to its
// position in the workspace: row-major, aligned, padded with zeros, and with its columns in the
// order that the weights need. If the copy has a wider type, it also applies the block scales. It
// also rounds f32 to bf16, where the caller allows that.
//
// Where offsets cut K, a second launch copies the weights, which it gets as its input.
#include "gemm/scheduler.cuh"
#include "gemm/spec.cuh"
#include "ptx/pdl.cuh"

using P = Problem<Spec>;

// A thread writes 16 columns of one row. Adjacent threads read along the source's contiguous axis.
constexpr int TILE_ROWS = MJ_ROWS, ROW_THREADS = MJ_THREADS / TILE_ROWS,
              TILE_COLUMNS = 16 * ROW_THREADS;
constexpr int PADDED_K = ceil_div(P::K, MJ_K_UNIT) * MJ_K_UNIT;

// Whether the columns are permuted for weights that are widened: see StridedKBlock::WIDENED.
constexpr bool INTERLEAVE = MJ_INTERLEAVE;

// Which of the source's columns a CTA copies, and where in the workspace they start.
struct Work {
    Tile<P> tile;
    Range columns;
    int start, offset; // `offset` is this CTA's first column, counted from `start`.
};

DEV Work find_rows(const Params<P> &p, u32 cta)
{
    constexpr u32 ACROSS = ceil_div(PADDED_K, TILE_COLUMNS);
    return {only_tile<TILE_ROWS, TILE_ROWS, P::STRIPS>(p, cta / ACROSS),
            {0, P::K},
            0,
            int(cta % ACROSS) * TILE_COLUMNS};
}

// Where offsets cut K, a CTA writes MJ_K_UNIT columns of the workspace. They belong to one expert,
// or lie in a gap between two.
DEV Work find_columns(const Params<P> &p, u32 cta)
{
    const u32 down = ceil_div(p.batch_rows, TILE_ROWS);
    const int first = int(cta % down) * TILE_ROWS, column = int(cta / down) * MJ_K_UNIT;
    int begun = 0;
    for (int expert = lane_id(); expert < P::EXPERTS; expert += 32)
        begun += prepared_start(expert_columns(p, expert), expert) <= column;
    const int expert = larger(warp_sum(begun) - 1, 0);
    const Range columns = expert_columns(p, expert);
    const int start = prepared_start(columns, expert);
    const int rows =
        u32(column - start) < u32(columns.count) ? smaller(TILE_ROWS, p.batch_rows - first) : 0;
    return {{expert, expert * p.batch_rows + first, rows, 0, 0, 1}, columns, start, column - start};
}

DEV P::InputMatrix::Run<4> load_run(const Params<P> &p, const Work &work, u32 row, int k)
{
    const P::InputMatrix input = input_of(p, work.tile);
    if constexpr (MJ_COLUMNS_AT == 0)
        return input.run<4, (!P::CUT_K && P::K % 4 == 0)>(row, k,
                                                          work.columns.first + work.columns.count);
    const u32 *order = reinterpret_cast<const u32 *>(
        p.weights.data + work.tile.stored() * p.weights.expert_stride + MJ_COLUMNS_AT);
    return input.gather<4>(row, P::K, [&](int i) { return k + i < P::K ? order[k + i] : P::K; });
}

// Columns [column, column + 16) of the prepared row, counted from the expert's first.
template <class Matrix = P::InputMatrix>
DEV Words<4 * BYTES<P::OUTPUT>> make_piece(const Params<P> &p, const Work &work,
                                           const P::InputScales &scales, u32 row, int column)
{
    Words<4 * BYTES<P::OUTPUT>> piece;
    float values[16];
    UNROLLED_FOR (int run = 0; run < 4; run++) {
        const int k =
            work.columns.first +
            (INTERLEAVE ? column / 64 * 64 + 16 * run + column % 64 / 4 : column + 4 * run);
        const auto codes = load_run(p, work, row, k);
        if constexpr (Matrix::TYPE == P::OUTPUT && !INTERLEAVE) {
            UNROLLED_FOR (int i = 0; i < BYTES<P::OUTPUT>; i++)
                piece.at[BYTES<P::OUTPUT> * run + i] = codes.at[i];
        } else {
            const bool real = k < work.columns.first + work.columns.count;
            const float scale = real ? P::HALVING * scales.value(scales.bits(row, k)) : 0;
            UNROLLED_FOR (int i = 0; i < 4; i++)
                values[INTERLEAVE ? i % 2 * 8 + 2 * run + i / 2 : 4 * run + i] =
                    widen<P::INPUT>(codes.at, i) * scale;
        }
    }
    if constexpr (Matrix::TYPE == P::OUTPUT && !INTERLEAVE)
        return piece;
    else
        return narrow<P::OUTPUT>(values);
}

DEV void run_cta(const Params<P> &p, u32 cta)
{
    const Work work = P::GROUPING == Grouping::k_offsets ? find_columns(p, cta) : find_rows(p, cta);
    const Tile<P> &tile = work.tile;
    if (tile.rows == 0 || tile.is_zero())
        return;
    const P::InputScales scales = scales_of<P::InputScales, true>(p, tile.expert);
    const int thread = int(threadIdx.x);
    const int row = P::InputMatrix::BY_COLUMN ? thread % TILE_ROWS : thread / ROW_THREADS;
    const int column =
        work.offset + 16 * (P::InputMatrix::BY_COLUMN ? thread / TILE_ROWS : thread % ROW_THREADS);
    if (row >= tile.rows || column >= PADDED_K)
        return;
    if (P::PADDED_BLOCKS && route_at(p, tile.first + row) < 0) // Padding has no row in the copy.
        return;

    const P::OutputMatrix output = {p.output.data + tile.matrix() * p.output.expert_stride,
                                    p.output.stride};
    const char *to = output.address(prepared_row(p, tile, tile.first + row), work.start + column);
    *reinterpret_cast<Words<4 * BYTES<P::OUTPUT>> *>(const_cast<char *>(to)) =
        make_piece(p, work, scales, source_row(p, tile, tile.first + row), column);
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ Params<P> p)
{
    pdl_wait_and_launch();
    for_each_tile(p, [&](u32 cta) { run_cta(p, cta); });
}
