// The second launch of a split-K. It adds up the partial outputs, which it gets as its input,
// always in the same order.
#include "gemm/epilogue/output.cuh"
#include "gemm/spec.cuh"
#include "ptx/pdl.cuh"

using P = Problem<Spec>;

constexpr int TILE_STRIPS = MJ_STRIPS_IN_TILE;

DEV void run_cta(const Params<P> &p, u32 cta)
{
    const Tile<P> tile = only_tile<8, 8, TILE_STRIPS>(p, cta);
    for_each_four<TILE_STRIPS, MJ_THREADS>(p, tile, [&](int row, int feature) {
        const char *partials = p.input.data + u32(row) * p.input.stride + 4 * feature;
        float sums[4] = {};
        UNROLLED_FOR (int part = 0; part < P::PARTIAL_OUTPUTS; part++) {
            const auto four = *reinterpret_cast<const Words<4> *>(partials + part * p.slice_stride);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                sums[i] += __uint_as_float(four.at[i]);
        }
        store_run<4>(p, tile, {row}, feature, narrow<P::OUTPUT>(sums));
    });
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ Params<P> p)
{
    pdl_wait_and_launch();
    for_each_tile(p, [&](u32 cta) { run_cta(p, cta); });
}
