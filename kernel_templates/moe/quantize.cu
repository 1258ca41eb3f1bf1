// Quantizes rows of activations to 8 bits. A thread takes COLUMNS consecutive columns at a time.
#include "formats/quantizer.cuh"
#include "formats/strided.cuh"
#include "moe/quantize.h"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

// `blocks` and `rows` find each scale and apply it in one launch. A scale for the whole tensor
// takes two launches, `maxima` and then `tensor`, unless the caller has `given` it.
enum class Job { blocks, rows, maxima, tensor, given };

using Params = mj_quantize_params;
using Input = Strided<MJ_INPUT_MATRIX>;
using Output = Strided<MJ_OUTPUT_MATRIX>;
using Rounding = Quantizer<Output::TYPE, Type::MJ_SCALE>;

constexpr Job JOB = Job::MJ_JOB;
constexpr int K = MJ_K, COLUMNS = MJ_COLUMNS, BLOCK_K = MJ_BLOCK_K;

// Unless the job is `blocks`, so many threads share a row. A CTA for each short row would be bound
// by the rate at which CTAs start.
constexpr int ROW_THREADS = MJ_ROW_THREADS, CTA_ROWS = MJ_THREADS / ROW_THREADS;

// Where the sort says which rows to write, the input loads while it still runs. Every thread calls
// this after its first loads, and before for_each_copy().
DEV void await_positions(const Params &p)
{
    if (p.positions)
        pdl_wait_and_launch();
}

// Calls visit() with each row of the output that a row of the input goes to.
template <class Visit> DEV void for_each_copy(const Params &p, u32 row, Visit visit)
{
    ROLLED_FOR (u32 route = row * p.copies; route < (row + 1) * p.copies; route++)
        if (const int to = p.positions ? p.positions[route] : int(route); to >= 0)
            visit(u32(to));
}

// A thread's columns of one row, as floats. Columns past K read as zero.
struct Columns {
    float values[COLUMNS];

    DEV Columns(const Params &p, u32 row, int k)
    {
        constexpr int RUN = 128 / Input::BITS;
        UNROLLED_FOR (int first = 0; first < COLUMNS; first += RUN) {
            const auto run =
                Input{p.input.data, p.input.stride}.run<RUN, K % RUN == 0>(row, k + first, K);
            UNROLLED_FOR (int i = 0; i < RUN; i++)
                values[first + i] = widen<Input::TYPE>(run.at, i);
        }
    }

    DEV u32 largest(u32 so_far = 0) const
    {
        UNROLLED_FOR (const float value : values)
            so_far = larger(so_far, magnitude(value));
        return so_far;
    }

    DEV void store(const Params &p, u32 row, int k, Rounding rounding) const
    {
        if (k >= K)
            return;
        const Words<COLUMNS / 4> codes = Rounding::codes(values, rounding.inverse());
        for_each_copy(p, row, [&](u32 copy) {
            char *to = p.output.data + copy * p.output.stride + k;
            if (Output::ALIGNMENT >= COLUMNS && (K % COLUMNS == 0 || k + COLUMNS <= K)) {
                *reinterpret_cast<Words<COLUMNS / 4> *>(to) = codes;
                return;
            }
            UNROLLED_FOR (int i = 0; i < COLUMNS; i++)
                if (k + i < K)
                    to[i] = char(codes.at[i / 4] >> i % 4 * 8);
        });
    }
};

DEV void quantize_blocks(const Params &p, u32 cta)
{
    constexpr u32 LANES = BLOCK_K / COLUMNS, BLOCKS = ceil_div(K, BLOCK_K);
    const u64 index = u64(cta) * (MJ_THREADS / LANES) + threadIdx.x / LANES;
    const u32 row = smaller<u64>(index / BLOCKS, p.rows - 1), block = index % BLOCKS;
    const int k = int(block * BLOCK_K + threadIdx.x % LANES * COLUMNS);
    const Columns own(p, row, k);
    const Rounding rounding = Rounding::covering(largest_of_lanes<LANES>(own.largest()));
    await_positions(p);
    if (index / BLOCKS != row)
        return;
    own.store(p, row, k, rounding);
    if (threadIdx.x % LANES == 0)
        for_each_copy(p, row, [&](u32 copy) {
            rounding.store_scale(p.scales + copy * p.row_stride + block * p.block_stride);
        });
}

// Gives each thread the maximum over its aligned run of COUNT threads.
template <int COUNT> DEV u32 largest_of_threads(u32 largest)
{
    largest = largest_of_lanes<smaller(COUNT, 32)>(largest);
    if constexpr (COUNT > 32) {
        constexpr int WARPS = COUNT / 32;
        auto &of_warps = dynamic_smem<u32[MJ_THREADS / 32]>();
        if (lane_id() == 0)
            of_warps[threadIdx.x / 32] = largest;
        __syncthreads(); // Every warp has written its maximum.
        return largest_of_lanes<WARPS>(of_warps[threadIdx.x / COUNT * WARPS + lane_id() % WARPS]);
    }
    return largest;
}

// Calls visit(k) for each of this thread's runs of columns. Unrolling lets their loads overlap.
template <class Visit> DEV void for_own_columns(Visit visit)
{
#pragma unroll 4
    for (int first = 0; first < K; first += COLUMNS * ROW_THREADS)
        visit(first + int(threadIdx.x % ROW_THREADS) * COLUMNS);
}

DEV u32 largest_of_own_columns(const Params &p, u32 row, u32 largest = 0)
{
    for_own_columns([&](int k) { largest = Columns(p, row, k).largest(largest); });
    return largest;
}

DEV void find_maxima(const Params &p, u32 cta)
{
    u32 largest = 0;
    for (u32 row = cta * CTA_ROWS + threadIdx.x / ROW_THREADS; row < p.rows;
         row += p.ctas * CTA_ROWS)
        largest = largest_of_own_columns(p, row, largest);
    largest = largest_of_threads<MJ_THREADS>(largest);
    if (threadIdx.x == 0)
        p.maxima[cta] = largest;
}

DEV Rounding rounding_of(const Params &p, u32 row)
{
    static_assert(MJ_MOST_MAXIMA <= MJ_THREADS);
    if constexpr (JOB == Job::given)
        return {load_number<Type::f32>(p.scales)};
    else if constexpr (JOB == Job::tensor)
        return Rounding::covering(largest_of_threads<MJ_THREADS>(
            threadIdx.x < p.maxima_count ? p.maxima[threadIdx.x] : 0));
    else
        return Rounding::covering(largest_of_threads<ROW_THREADS>(largest_of_own_columns(p, row)));
}

DEV void quantize_rows(const Params &p, u32 cta)
{
    const u32 row = cta * CTA_ROWS + threadIdx.x / ROW_THREADS;
    const Rounding rounding = rounding_of(p, smaller(row, p.rows - 1));
    await_positions(p);
    if (row >= p.rows)
        return;
    if (threadIdx.x % ROW_THREADS == 0 && (JOB == Job::rows || (JOB == Job::tensor && row == 0)))
        for_each_copy(p, row, [&](u32 copy) { rounding.store_scale(p.scales + 4ul * copy); });
    for_own_columns([&](int k) { Columns(p, row, k).store(p, row, k, rounding); });
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const __grid_constant__ Params p)
{
    if (!p.beside)
        pdl_wait();
    if (!p.positions)
        pdl_launch();
    for_each_cta<true>(p.ctas, [&](u32 cta) {
        if constexpr (JOB == Job::blocks)
            quantize_blocks(p, cta);
        else if constexpr (JOB == Job::maxima)
            find_maxima(p, cta);
        else
            quantize_rows(p, cta);
    });
    if (blockIdx.x + 1 == gridDim.x)
        pdl_wait(); // The next kernel waits only for this one, which so must outlast the sort.
}
