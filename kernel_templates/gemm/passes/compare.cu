// The tuner's check. It compares a candidate's output with the generic family's, which computes
// only some tiles and leaves NaN in the others.
#include "formats/numbers.cuh"
#include "gemm/passes/compare.h"

constexpr Type OUTPUT = Type::MJ_OUTPUT;

DEV void compare_row(mj_compare_sums &sums, const char *candidate, const char *reference,
                     u64 columns)
{
#pragma unroll 8
    for (u64 i = lane_id(); i < columns; i += 32) {
        const float got = load_number<OUTPUT>(candidate + i * BYTES<OUTPUT>);
        const float expected = load_number<OUTPUT>(reference + i * BYTES<OUTPUT>);
        if (got * 0 != 0) {
            sums.not_finite += 1;
        } else if (expected * 0 == 0) {
            sums.error += (got - expected) * (got - expected);
            sums.reference += expected * expected;
        }
    }
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const mj_compare_params p)
{
    const u32 warp = (blockIdx.x * MJ_THREADS + threadIdx.x) / 32;
    mj_compare_sums sums = {};
    for (u64 row = warp; row < p.rows; row += gridDim.x * MJ_THREADS / 32)
        compare_row(sums, p.candidate + row * p.stride, p.reference + row * p.stride, p.columns);
    sums = {warp_sum(sums.error), warp_sum(sums.reference), warp_sum(sums.not_finite)};
    if (lane_id() == 0)
        p.sums[warp] = sums;
}
