// Scatter-add: adds the GEMM's f32 rows to the output. The rows of one destination are always added
// in the same order.
//
// A CTA owns up to 32 destinations, one for each lane. Each warp scans a part of the rows, and
// links those with the same destination into a list. That needs no sort and no atomics, and a list
// may have any length.
#include "formats/numbers.cuh"
#include "gemm/params.h"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

using Params = mj_scatter_params;
using Index = Either<Type::MJ_INDEX == Type::i64, i64, int>;

constexpr int N = MJ_N, WARPS = MJ_THREADS / 32, END = -1;
constexpr Type OUTPUT = Type::MJ_OUTPUT;

// The lane that owns a row's destination, or END.
DEV int owner_of(const Params &p, int row, int first)
{
    const i64 destination =
        p.destinations ? static_cast<const Index *>(p.destinations)[row] : row / MJ_TOP_K;
    const bool ours =
        destination >= first && destination < smaller(first + p.block_rows, p.output_rows);
    return ours && p.written[row] ? int(destination - first) : END;
}

// Returns the head of this lane's list.
DEV int link_rows(const Params &p, int from, int to, int first)
{
    constexpr int AHEAD = 8;
    int head = END, tail = END;
    for (int base = from; base < to; base += 32 * AHEAD) {
        int owners[AHEAD];
        UNROLLED_FOR (int i = 0; i < AHEAD; i++)
            owners[i] = base + 32 * i + lane_id() < to
                            ? owner_of(p, base + 32 * i + lane_id(), first)
                            : END;
        UNROLLED_FOR (int i = 0; i < AHEAD; i++) {
            for (u32 found = __ballot_sync(ALL_LANES, owners[i] != END); found;
                 found &= found - 1) {
                const int lane = __popc(~found & (found - 1)), row = base + 32 * i + lane;
                if (__shfl_sync(ALL_LANES, owners[i], lane) != lane_id())
                    continue;
                (tail == END ? head : p.next[tail]) = row;
                tail = row;
            }
        }
    }
    if (tail != END)
        p.next[tail] = END;
    return head;
}

DEV void add_rows(const Params &p, const int (&heads)[WARPS], int destination, int feature)
{
    float sums[4] = {};
    bool any = false;
    for (const int head : heads) {
        for (int row = head; row != END; row = p.next[row], any = true) {
            UNROLLED_FOR (int part = 0; part < MJ_SLICES; part++) {
                const auto four = *reinterpret_cast<const Words<4> *>(
                    p.partials + part * p.slice_stride + u32(row) * p.stride + 4 * feature);
                UNROLLED_FOR (int i = 0; i < 4; i++)
                    sums[i] += __uint_as_float(four.at[i]);
            }
        }
    }
    char *to = p.output + u32(destination) * p.output_stride + feature * BYTES<OUTPUT>;
    UNROLLED_FOR (int i = 0; i < 4; i++, to += BYTES<OUTPUT>)
        if (any && feature + i < N)
            *reinterpret_cast<Stored<OUTPUT> *>(to) =
                Stored<OUTPUT>(narrow<OUTPUT>({load_number<OUTPUT>(to) + sums[i], 0.f}).at[0]);
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const __grid_constant__ Params p)
{
    constexpr int QUADS = ceil_div(N, 4);
    auto &heads = dynamic_smem<int[32][WARPS]>();
    pdl_wait_and_launch();
    const int first = int(blockIdx.x) * p.block_rows, warp = warp_id(),
              each = ceil_div(p.rows, WARPS);
    heads[lane_id()][warp] = link_rows(p, warp * each, smaller((warp + 1) * each, p.rows), first);
    __syncthreads(); // Every warp has linked its lists.
    for (int i = int(threadIdx.x); i < p.block_rows * QUADS; i += MJ_THREADS)
        add_rows(p, heads[i / QUADS], first + i / QUADS, i % QUADS * 4);
}
