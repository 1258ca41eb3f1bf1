/* Sizes the main loop that the skinny and token families share. */
#include "gemm/families/warp_stream.h"

/* About as many warps as a large GPU holds at once. It is a constant, so that the default config
 * depends only on the architecture. */
enum { ENOUGH_WARPS = 3072 };

/* The smem in which a warp stages one K block: the rows, and the weights if they are in place.
 * Packed weights go straight to registers. */
static uint32_t slot_bytes(const mj_problem *problem, uint32_t rows)
{
    return mj_rows_k_block_bytes(problem, rows) +
           (problem->shape.packed ? 0 : mj_strip_k_block_bytes(problem));
}

static uint32_t k_block_code_bytes(const mj_problem *problem)
{
    const uint32_t bytes = problem->shape.packed ? problem->shape.layout.code_bytes
                                                 : MJ_STRIP * MJ_LAYOUT_K_BLOCK / 8 *
                                                       moejit_type_bits(problem->path.weights.type);
    return bytes * mj_k_block_size(problem) / MJ_LAYOUT_K_BLOCK;
}

/* The registers that a dequantizer needs beyond those of plain integers, for its tables, masks and
 * the constants that unpack scales of less than a byte. */
static uint32_t dequantizer_registers(const mj_problem *problem)
{
    const moejit_format *f = &problem->shape.desc.weights.format;
    if (problem->shape.layout.codebook.vector)
        return 24;
    /* Codes of 2 bits are dequantized in three places of a word, each with its own zero point. */
    if (problem->shape.layout.bits <= 2 && f->zero == MOEJIT_ZERO_INT)
        return 16;
    if (f->element != MOEJIT_TYPE_INT3 && mj_kind_of(f->element) != MJ_KIND_LEVELS &&
        moejit_type_bits(f->scale) % 8 == 0)
        return 0;
    /* Zero points take more, unless MMAs apply them (see has_offsets_by_mma()). */
    const bool by_mma = f->scale == MOEJIT_TYPE_U4 && problem->path.input.type == MOEJIT_TYPE_BF16;
    return f->zero && !by_mma ? 24 : 16;
}

uint32_t mj_stream_usual_depth(const mj_problem *problem)
{
    const uint32_t bits = k_block_code_bytes(problem) * 8 / (MJ_STRIP * MJ_LAYOUT_K_BLOCK);
    const bool is_light = bits <= 2 && problem->shape.layout.scale_bits != 4;
    return (uint32_t)mj_max(1, mj_min(mj_k_blocks(problem), is_light ? 4 : bits <= 6 ? 2 : 1));
}

uint32_t mj_stream_usual_split(const mj_problem *problem, mj_load load)
{
    const uint64_t iterations = mj_ceil_div(mj_k_blocks(problem), mj_stream_usual_depth(problem));
    const uint64_t strips =
        mj_stream_tiles(problem, load) * (uint64_t)(load.rows_per_expert / 32 + 1);
    uint32_t split = 1;
    while (split < 8 && 2ul * split * 3 <= iterations)
        split *= 2;
    while (split < 16 && 2ul * split <= iterations && 2ul * split * strips <= 3 * ENOUGH_WARPS / 2)
        split *= 2;
    return split;
}

uint32_t mj_stream_resident_warps(const mj_problem *problem, uint32_t rows, uint32_t depth)
{
    /* For each K block in flight, a lane holds 1/32 of the codes and 1/8 of the scales. */
    const uint32_t code_bytes = k_block_code_bytes(problem);
    const bool packed = problem->shape.packed,
               has_block_scales =
                   problem->path.weights.has_blocks || problem->path.input.has_blocks;
    const uint32_t k_block_registers =
        packed ? (code_bytes / 32 + (mj_strip_k_block_bytes(problem) - code_bytes) / 8) / 4 : 0;
    const uint32_t registers = 50 + depth * k_block_registers + (rows - 8) * 2 +
                               (problem->shape.desc.input_type == MOEJIT_TYPE_F32 ? 12 : 0) +
                               (mj_has_offsets(problem) ? 8 : 0) + (packed ? 0 : 12) +
                               (has_block_scales ? 8 : 0) + (mj_is_8bit_mma(problem) ? 12 : 0) +
                               dequantizer_registers(problem);
    const uint32_t by_registers = registers <= 64                                     ? 32
                                  : registers <= 80                                   ? 24
                                  : registers <= 96 && dequantizer_registers(problem) ? 20
                                  : registers <= 128                                  ? 16
                                                                                      : 8;
    /* Loads into registers pass through L1, which shares its storage with smem. With packed
     * weights, a third of that storage is left to L1. */
    const uint32_t by_shared = problem->target->shared_limit / 12 * (packed ? 8 : 11) /
                               (depth * slot_bytes(problem, rows));
    return (uint32_t)mj_max(1, mj_min(by_registers, by_shared));
}

uint32_t mj_stream_shared_bytes(const mj_problem *problem, uint32_t rows, uint32_t depth,
                                uint32_t warps)
{
    return warps * depth * slot_bytes(problem, rows) +
           mj_codebook_bytes(problem->shape.layout.codebook);
}

uint32_t mj_stream_resident_ctas(const mj_problem *problem, uint32_t rows, uint32_t depth,
                                 uint32_t warps)
{
    const uint32_t bytes = mj_stream_shared_bytes(problem, rows, depth, warps);
    uint32_t ctas = (uint32_t)mj_max(1, mj_stream_resident_warps(problem, rows, depth) / warps);
    while (problem->shape.layout.codebook.vector && ctas > 1 &&
           bytes > mj_shared_per_block(problem->target, ctas))
        ctas--;
    return ctas;
}

void mj_stream_define_arithmetic(const mj_problem *problem, mj_spec *spec)
{
    /* An MMA's accumulator loses low bits over a long K, which is too inexact for f32 input. So f32
     * input is promoted even when the weights have no scales. */
    const moejit_gemm_desc *d = &problem->shape.desc;
    mj_define_arithmetic(spec, problem->path.mma_type,
                         mj_is_8bit_mma(problem)
                             ? !mj_can_scale_fragments(problem)
                             : d->weights.format.scale || (d->compute_type == MOEJIT_TYPE_F32));
}
