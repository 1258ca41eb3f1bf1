/* The list of kernel families, and the helpers that they share. */
#include "gemm/family.h"

#define ADDRESS_OF(name) &mj_##name,
const mj_family *const mj_families[] = {MJ_FAMILIES(ADDRESS_OF) NULL};

mj_rank mj_tiled_rank(const mj_family *family, const mj_problem *problem, mj_load load,
                      const mj_family *tiled)
{
    if (family != tiled)
        return MJ_RANK_NONE;
    /* With packed weights and under 4 rows per expert, it is not worth timing against skinny. The
     * exception is FP8 on Hopper, where only wgmma multiplies it without a conversion. */
    const bool competes =
        load.rows_per_expert >= 4 || !problem->shape.packed || problem->shape.fusion.most_ctas ||
        (problem->target->has_wgmma && problem->path.mma_type == MOEJIT_TYPE_E4M3);
    return competes ? MJ_RANK_TILED : MJ_RANK_FALLBACK;
}

moejit_status mj_check_knob(const char *name, uint32_t value, uint32_t multiple, uint32_t most)
{
    if (value && value % multiple == 0 && value <= most)
        return MOEJIT_OK;
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s is %u; it must be a multiple of %u, up to %u", name,
                   value, multiple, most);
}

const char *mj_mma_declines(const mj_problem *problem)
{
    const mj_gemm_path *path = &problem->path;
    const uint32_t input = path->input.type, weights = path->weights.type;
    if (problem->target->sm < (input == MOEJIT_TYPE_F16 || input == MOEJIT_TYPE_E4M3 ? 75 : 80))
        return "it needs sm_80, or sm_75 for f16 or e4m3 activations";
    if (weights == MOEJIT_TYPE_F32 && (!problem->shape.packed || input != MOEJIT_TYPE_BF16))
        return "MMAs take f32 weights only if they are packed, rounded for bf16 activations";
    if (weights == MOEJIT_TYPE_BF16 && input == MOEJIT_TYPE_F16)
        return "f16 MMAs lack the range of bf16 weights";
    if (weights == MOEJIT_TYPE_F16 && problem->shape.desc.compute_type == MOEJIT_TYPE_F32)
        return "f32 activations go through bf16 MMAs, which would round f16 weights";
    if (problem->shape.fusion.keeps_weights && input == MOEJIT_TYPE_BF16 &&
        (weights == MOEJIT_TYPE_F16 || weights == MOEJIT_TYPE_F32))
        return "bf16 MMAs would round the router's weights";
    if (path->widens_weights && path->weights.has_blocks && input != MOEJIT_TYPE_BF16)
        return "weights in place take their block scales in bf16, which only bf16 activations can "
               "afford";
    return NULL;
}

moejit_status mj_check_scale_strips(const mj_problem *problem, uint32_t strips)
{
    const uint32_t needed = mj_scale_strips(&problem->shape);
    if (needed && strips % needed)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "a tile has %u strips, and a scale of the output spans %u", strips, needed);
    return MOEJIT_OK;
}

/* Split-K changes the order of the additions, which batch invariance forbids. It also launches a
 * cluster for every tile, so it can't keep to a cap on CTAs. */
uint32_t mj_most_cluster_split(const mj_problem *problem)
{
    const mj_gemm_shape *s = &problem->shape;
    const mj_fusion *f = &s->fusion;
    if (!problem->target->has_clusters || s->desc.rows || f->invariant || f->most_ctas ||
        mj_scale_strips(s))
        return 1;
    return (uint32_t)mj_min(mj_ceil_div(s->desc.weights.k, MJ_K_UNIT) / s->desc.split_k, 8);
}

uint32_t mj_span(const mj_problem *problem)
{
    const mj_gemm_path *path = &problem->path;
    const uint32_t k_block = mj_k_block_size(problem),
                   weights = mj_is_8bit_mma(problem) ? mj_scale_block_k(&path->weights) : 0;
    const uint64_t span =
        problem->shape.packed ? problem->shape.layout.span : mj_or(weights, k_block);
    return (uint32_t)mj_min(mj_min(span, k_block), mj_or(mj_scale_block_k(&path->input), k_block));
}

bool mj_can_scale_fragments(const mj_problem *problem)
{
    const mj_gemm_path *path = &problem->path;
    const moejit_format *f = &problem->shape.desc.weights.format;
    if (mj_is_8bit_mma(problem))
        return problem->shape.desc.fast_accumulation && !f->scale && !path->weights.has_blocks &&
               !path->input.has_blocks;
    if (path->input.type != MOEJIT_TYPE_F16)
        return path->input.type == MOEJIT_TYPE_BF16;
    /* A scaled weight must fit f16. Scales of a wider type may exceed its range, and so may what
     * float zero points and 8-bit codes with E4M3 scales produce. */
    const bool wide =
        f->scale == MOEJIT_TYPE_BF16 || f->scale == MOEJIT_TYPE_F32 || f->scale == MOEJIT_TYPE_E8M0;
    return !wide && f->zero != MOEJIT_ZERO_FLOAT &&
           !(f->scale == MOEJIT_TYPE_E4M3 && problem->shape.layout.bits == 8);
}

bool mj_has_offsets(const mj_problem *problem)
{
    const uint32_t zero = problem->shape.desc.weights.format.zero;
    return zero == MOEJIT_ZERO_FLOAT || zero == MOEJIT_ZERO_OFFSET;
}

uint32_t mj_strip_k_block_bytes(const mj_problem *problem)
{
    if (problem->shape.packed)
        return problem->shape.layout.unit_bytes / mj_unit_k_blocks(problem);
    return MJ_STRIP * mj_k_block_size(problem) * moejit_type_bits(problem->path.weights.type) / 8;
}

uint32_t mj_pipeline_k_block_bytes(const mj_problem *problem, uint32_t rows, uint32_t strips)
{
    return mj_rows_k_block_bytes(problem, rows) + strips * mj_strip_k_block_bytes(problem);
}

moejit_status mj_configure_pipeline(const mj_problem *problem, mj_config *c, mj_pipeline pipeline,
                                    mj_step *step)
{
    pipeline.extra += mj_codebook_bytes(problem->shape.layout.codebook);
    const uint32_t unit_k_blocks = mj_unit_k_blocks(problem),
                   limit = mj_shared_per_block(problem->target, c->blocks);
    const uint32_t budget = limit - (uint32_t)mj_min(pipeline.extra, limit),
                   extra = pipeline.stage_extra;
    const uint32_t k_block_bytes =
        mj_pipeline_k_block_bytes(problem, c->rows, pipeline.strips) + pipeline.k_block_extra;
    /* Longer stages need fewer barriers, but a pipeline usually needs three stages to hide the
     * latency of a load. Two are enough if a stage is slow to multiply. */
    const uint32_t fewest = pipeline.is_slow ? 2 : 3;
    uint32_t depth = pipeline.most_depth;
    while (depth > unit_k_blocks &&
           (fewest * (depth * k_block_bytes + extra) > budget || depth / 2 >= mj_k_blocks(problem)))
        depth /= 2;
    mj_choose(&c->depth, depth);
    MJ_TRY(mj_check_knob("depth", c->depth, unit_k_blocks, 8));

    const uint32_t stage_bytes = c->depth * k_block_bytes + extra;
    mj_choose(&c->stages, mj_max(2, mj_min(pipeline.most_stages, budget / stage_bytes)));
    if (c->stages < 2 || c->stages > 16)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "stages is %u; it must be 2 to 16", c->stages);
    step->spec.shared_bytes = c->stages * stage_bytes + pipeline.extra;
    return MOEJIT_OK;
}

void mj_define_arithmetic(mj_spec *spec, uint32_t mma_type, bool promotes)
{
    mj_define_text(spec, "MMA_TYPE", moejit_type_name(mma_type));
    mj_define(spec, "PROMOTE", promotes);
}
