// The generic family: f32 FMAs on exactly decoded weights. It takes every descriptor on every
// card, and the tuner checks the others against it. A warp owns a strip, for 8 rows.
#include "gemm/epilogue.cuh"
#include "gemm/weights.cuh"

constexpr int WARPS = MJ_THREADS / 32;

static_assert(SCALE_SUMS, "the chunk must yield unscaled values");

// This lane's two columns in run `eight` of a chunk; `columns` points at its first two in the row.
DEV float load_input(const char *columns, int chunk, int eight, int half)
{
    using Two = Words<BYTES<INPUT> / 2>;
    const Two *from = reinterpret_cast<const Two *>(columns) + i64(chunk) * (CHUNK / 2) + eight * 4;
    const Two two = K % CHUNK == 0 || chunk * CHUNK + 8 * eight < K ? *from : Two{};
    return widen<INPUT>(two.at, half);
}

// A lane sums its own quarter of K: [feature][row].
using Quarter = float[4][8];

DEV void multiply_step(Quarter &sums, const Chunk &chunk, const char *const (&rows)[8], int index,
                       int step)
{
    UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
        u32 fragment[4];
        chunk.decode(fragment, slice, step);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int feature = 2 * slice + i % 2;
            const Group group = chunk.group(step / SPAN_STEPS, feature);
            UNROLLED_FOR (int half = 0; half < 2; half++) {
                const float weight =
                    __fmaf_rn(group.scale, Pair::widen(fragment[i], half), group.offset);
                UNROLLED_FOR (int row = 0; row < 8; row++) {
                    const float x = load_input(rows[row], index, 2 * step + i / 2, half);
                    sums[feature][row] = __fmaf_rn(weight, x, sums[feature][row]);
                }
            }
        }
    }
}

// Adds up each quad's quarters, and keeps the rows that the epilogue expects of this lane.
DEV void reduce_quarters(Sums<8> &sums, const Quarter &quarter)
{
    UNROLLED_FOR (int i = 0; i < 32; i++) {
        const int feature = i / 8, row = i % 8;
        float total = quarter[feature][row];
        total += __shfl_xor_sync(ALL_LANES, total, 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
        if (row / 2 == lane_id() % 4)
            sums.at(feature, 0, row % 2) = total;
    }
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const __grid_constant__ Params p)
{
    const Tile tile = only_tile<8, 8, WARPS>(p, blockIdx.x * p.tile_step);
    if (tile.rows == 0)
        return;
    if (tile.unrouted())
        return clear_tile<WARPS, MJ_THREADS>(p, tile);
    const int strip = tile.strip + warp_id();
    if (strip >= STRIPS)
        return;

    const char *rows[8];
    UNROLLED_FOR (int row = 0; row < 8; row++)
        rows[row] = held(input_row(p, tile.first + smaller(row, tile.rows - 1)) +
                         lane_id() % 4 * 2 * BYTES<INPUT>);
    const Weights weights(p, tile.expert, strip);
    Quarter quarter = {};
    ROLLED_FOR (int index = 0; index < CHUNKS; index++) {
        const Chunk chunk = weights.load<1>(index, 0);
        UNROLLED_FOR (int step = 0; step < STEPS; step++)
            multiply_step(quarter, chunk, rows, index, step);
    }

    Sums<8> sums;
    reduce_quarters(sums, quarter);
    Epilogue<8>(p, tile).store(sums, tile, strip);
}
