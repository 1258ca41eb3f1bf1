// Moves one-byte scales into the 32_4_4 swizzle, or out of it. Each thread moves one scale, or
// writes one byte of padding.
#include "base.cuh"
#include "moe/quantize.h"

extern "C" __global__ void __launch_bounds__(MJ_THREADS) MJ_KERNEL(const mj_swizzle_params p)
{
    const u64 index = u64(blockIdx.x) * MJ_THREADS + threadIdx.x;
    if (index >= p.count)
        return;
    const u64 bytes = mj_swizzled_bytes(p.rows, p.columns), matrix = index / bytes;
    const u32 padded = (p.columns + 3) / 4 * 4, row = index % bytes / padded,
              column = index % padded;
    const u64 plain = (matrix * p.rows + row) * p.columns + column;
    const u64 swizzled = matrix * bytes + mj_swizzled_at(row, column, p.columns);
    const bool real = row < p.rows && column < p.columns;
    if (!p.undo)
        p.to[swizzled] = real ? p.from[plain] : 0;
    else if (real)
        p.to[plain] = p.from[swizzled];
}
