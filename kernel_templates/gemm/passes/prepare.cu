// The step before a GEMM that can't read an operand in place. Copies each route's row to its sorted
// position in the workspace: along K, aligned, padded with zeros, and in the weights' order of K.
// Quantized numbers are widened, with their block scales, if the output's type is not theirs.
//
// Where offsets cut K, a second launch copies the weights, passed as the input.
#include "gemm/scheduler.cuh"
#include "ptx/pdl.cuh"

// A thread makes 16 columns of one row. Neighbours go along the source's lines.
constexpr int TILE_ROWS = MJ_ROWS, UNITS = MJ_THREADS / TILE_ROWS, TILE_COLUMNS = 16 * UNITS;
constexpr int PADDED_K = ceil_div(K, MJ_K_UNIT) * MJ_K_UNIT;

// The order of widened weights: see strided_weights.cuh.
constexpr bool INTERLEAVE = MJ_INTERLEAVE;

// Which of the source's columns a block copies, and where in the workspace they start.
struct Work {
    Tile tile;
    Range columns;
    int start, offset; // `offset` is the block's own, from `start`
};

DEV Work find_rows(const Params &p, u32 cta)
{
    constexpr u32 ACROSS = ceil_div(PADDED_K, TILE_COLUMNS);
    return {only_tile<TILE_ROWS, TILE_ROWS, STRIPS>(p, cta / ACROSS),
            {0, K},
            0,
            int(cta % ACROSS) * TILE_COLUMNS};
}

// A block's columns are one unit of the workspace, which lies in one group or in none.
DEV Work find_columns(const Params &p, u32 cta)
{
    const u32 down = ceil_div(p.batch_rows, TILE_ROWS);
    const int first = int(cta % down) * TILE_ROWS, column = int(cta / down) * MJ_K_UNIT;
    int begun = 0;
    for (int group = lane_id(); group < EXPERTS; group += 32)
        begun += prepared_start(group_columns(p, group), group) <= column;
    const int group = larger(warp_sum(begun) - 1, 0);
    const Range columns = group_columns(p, group);
    const int start = prepared_start(columns, group);
    const int rows =
        u32(column - start) < u32(columns.count) ? smaller(TILE_ROWS, p.batch_rows - first) : 0;
    return {{group, group * p.batch_rows + first, rows, 0, 0, 1}, columns, start, column - start};
}

DEV InputMatrix::Run<4> load_run(const Params &p, const Work &work, u32 row, int k)
{
    const InputMatrix input = input_of(p, work.tile);
    if constexpr (MJ_COLUMNS_AT == 0)
        return input.run < 4,
               !CUT_K && K % 4 == 0 > (row, k, work.columns.first + work.columns.count);
    const u32 *order = reinterpret_cast<const u32 *>(
        p.weights.data + work.tile.expert * p.weights.expert_stride + MJ_COLUMNS_AT);
    return input.gather<4>(row, K, [&](int i) { return k + i < K ? order[k + i] : K; });
}

// Columns [column, column + 16) of the prepared row, counted from the group's start.
template <class Matrix = InputMatrix>
DEV Words<4 * BYTES<OUTPUT>> make_unit(const Params &p, const Work &work, const InputScales &scales,
                                       u32 row, int column)
{
    Words<4 * BYTES<OUTPUT>> unit;
    float values[16];
    UNROLLED_FOR (int run = 0; run < 4; run++) {
        const int k =
            work.columns.first +
            (INTERLEAVE ? column / 64 * 64 + 16 * run + column % 64 / 4 : column + 4 * run);
        const auto codes = load_run(p, work, row, k);
        if constexpr (Matrix::TYPE == OUTPUT && !INTERLEAVE) {
            UNROLLED_FOR (int i = 0; i < BYTES<OUTPUT>; i++)
                unit.at[BYTES<OUTPUT> * run + i] = codes.at[i];
        } else {
            const bool real = k < work.columns.first + work.columns.count;
            const float scale = real ? scales.value(scales.bits(row, k)) : 0;
            UNROLLED_FOR (int i = 0; i < 4; i++)
                values[INTERLEAVE ? i % 2 * 8 + 2 * run + i / 2 : 4 * run + i] =
                    widen<INPUT>(codes.at, i) * scale;
        }
    }
    if constexpr (Matrix::TYPE == OUTPUT && !INTERLEAVE)
        return unit;
    else
        return narrow<OUTPUT>(values);
}

DEV void run_cta(const Params &p, u32 cta)
{
    const Work work = GROUPING == Grouping::k_offsets ? find_columns(p, cta) : find_rows(p, cta);
    const Tile &tile = work.tile;
    if (tile.rows == 0 || tile.is_zero())
        return;
    const InputScales scales = scales_of<InputScales, true>(p, tile.expert);
    const int thread = int(threadIdx.x);
    const int row = InputMatrix::BY_COLUMN ? thread % TILE_ROWS : thread / UNITS;
    const int column =
        work.offset + 16 * (InputMatrix::BY_COLUMN ? thread / TILE_ROWS : thread % UNITS);
    if (row >= tile.rows || column >= PADDED_K)
        return;
    if (PADDED_BLOCKS && route_at(p, tile.first + row) < 0) // Padding has no row in the copy.
        return;

    const OutputMatrix output = {p.output.data + tile.matrix() * p.output.expert_stride,
                                 p.output.stride};
    const char *to = output.address(prepared_row(p, tile, tile.first + row), work.start + column);
    *reinterpret_cast<Words<4 * BYTES<OUTPUT>> *>(const_cast<char *>(to)) =
        make_unit(p, work, scales, source_row(p, tile, tile.first + row), column);
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const __grid_constant__ Params p)
{
    pdl_wait_and_launch();
    for_each_tile(p, [&](u32 cta) { run_cta(p, cta); });
}
