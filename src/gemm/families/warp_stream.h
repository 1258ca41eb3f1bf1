/* Sizes the main loop that the skinny and token families share, which is
 * kernel_templates/gemm/families/warp_stream.cuh. */
#pragma once

#include "gemm/family.h"

/* A bucket's tiles, if each is one strip of one expert's weights and holds all of that expert's
 * rows. */
static inline uint64_t mj_stream_tiles(const mj_problem *problem, mj_load load)
{
    return (uint64_t)problem->shape.layout.strips * load.active_experts;
}

/* The depth that keeps about 2 KiB of weights in flight in each warp. With scales of 4 bits,
 * dequantizing is the limit, and the registers serve that better. */
uint32_t mj_stream_usual_depth(const mj_problem *problem);

/* Splits K as far as leaves each warp three iterations of its main loop, and further only if the
 * GPU would otherwise have too few warps. */
uint32_t mj_stream_usual_split(const mj_problem *problem, mj_load load);

/* Estimates how many warps fit on one SM, from their registers and their smem. */
uint32_t mj_stream_resident_warps(const mj_problem *problem, uint32_t rows, uint32_t depth);

/* The same estimate, for CTAs of `warps` warps. */
uint32_t mj_stream_resident_ctas(const mj_problem *problem, uint32_t rows, uint32_t depth,
                                 uint32_t warps);

/* A CTA's smem for its warps' K blocks and for any codebook. */
uint32_t mj_stream_shared_bytes(const mj_problem *problem, uint32_t rows, uint32_t depth,
                                uint32_t warps);

void mj_stream_define_arithmetic(const mj_problem *problem, mj_spec *spec);

/* The fewest warps that divide a main loop's iterations as finely as `most` warps would. */
static inline uint32_t mj_even_split(uint64_t iterations, uint64_t most)
{
    return (uint32_t)mj_ceil_div(iterations, mj_ceil_div(iterations, most));
}
