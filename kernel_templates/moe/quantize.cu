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
constexpr int K = MJ_K, COLUMNS = MJ_COLUMNS, BLOCK_K = MJ_BLOCK_K, WARPS = MJ_THREADS / 32;

// A thread's columns of one row, as floats. Columns past K read as zero.
struct Columns {
    float values[COLUMNS];

    DEV Columns(const Params &p, u32 row, int k)
    {
        constexpr int RUN = 128 / Input::BITS;
        row = p.routes ? p.routes[row] : row;
        row = p.top_k > 1 ? row / p.top_k : row;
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
        const Words<COLUMNS / 4> codes = Rounding::codes(values, rounding.inverse());
        char *to = p.output.data + row * p.output.stride + k;
        if (Output::ALIGNMENT >= COLUMNS && k + COLUMNS <= K) {
            *reinterpret_cast<Words<COLUMNS / 4> *>(to) = codes;
            return;
        }
        UNROLLED_FOR (int i = 0; i < COLUMNS; i++)
            if (k + i < K)
                to[i] = char(codes.at[i / 4] >> i % 4 * 8);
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
    if (index / BLOCKS != row)
        return;
    own.store(p, row, k, rounding);
    if (threadIdx.x % LANES == 0)
        rounding.store_scale(p.scales + row * p.row_stride + block * p.block_stride);
}

DEV u32 largest_of_cta(u32 largest)
{
    auto &of_warps = dynamic_smem<u32[WARPS]>();
    largest = largest_of_lanes<32>(largest);
    if (lane_id() == 0)
        of_warps[threadIdx.x / 32] = largest;
    __syncthreads(); // every warp has written its maximum
    return largest_of_lanes<32>(of_warps[lane_id() % WARPS]);
}

// The largest magnitude in rows `first`, `first + p.ctas` and so on. For the job `tensor`, it is
// the largest of the maxima that the previous launch wrote.
DEV u32 find_largest(const Params &p, u32 first)
{
    u32 largest = 0;
    for (u32 i = threadIdx.x; JOB == Job::tensor && i < p.maxima_count; i += MJ_THREADS)
        largest = larger(largest, p.maxima[i]);
    for (u32 row = first; JOB != Job::tensor && row < p.rows; row += p.ctas)
        for (int k = COLUMNS * int(threadIdx.x); k < K; k += COLUMNS * MJ_THREADS)
            largest = Columns(p, row, k).largest(largest);
    return largest_of_cta(largest);
}

DEV void quantize_row(const Params &p, u32 row)
{
    const u32 largest = JOB == Job::given ? 0 : find_largest(p, row);
    if constexpr (JOB == Job::maxima) {
        if (threadIdx.x == 0)
            p.maxima[row] = largest;
        return;
    }
    const Rounding rounding = JOB == Job::given ? Rounding{load_number<Type::f32>(p.scales)}
                                                : Rounding::covering(largest);
    if (threadIdx.x == 0 && (JOB == Job::rows || (JOB == Job::tensor && row == 0)))
        rounding.store_scale(p.scales + 4ul * row);
    for (int k = COLUMNS * int(threadIdx.x); k < K; k += COLUMNS * MJ_THREADS)
        Columns(p, row, k).store(p, row, k, rounding);
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const __grid_constant__ Params p)
{
    pdl_wait_and_launch();
    for_each_cta<true>(p.ctas, [&](u32 cta) {
        if constexpr (JOB == Job::blocks)
            quantize_blocks(p, cta);
        else
            quantize_row(p, cta);
    });
}
