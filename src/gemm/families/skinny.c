/* The skinny family, for the few rows per expert of decode. Each warp streams a strip of the
 * weights on its own, and split-K provides enough warps to fill the GPU. */
#include "gemm/family.h"

/* About as many warps as a large GPU holds at once. They are constants, so that the default config
 * depends only on the architecture. */
enum { ENOUGH_WARPS = 3072, RESIDENT_WARPS = 1920 /* with staged weights */ };

static const char *declines(const mj_problem *problem)
{
    return mj_scale_strips(&problem->shape) ? "it can't quantize its output by blocks"
                                            : mj_mma_declines(problem);
}

static mj_rank rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    (void)tiled;
    if (load.rows_per_expert <= 4)
        return MJ_RANK_SPECIALIST;
    /* A problem of at most 64 of this family's largest tiles (32 rows by one strip) is too small
     * for the tiled families to fill a GPU, however many rows an expert has. */
    const double tiles =
        load.rows_per_expert / 32 * load.active_experts * problem->shape.layout.strips;
    return load.rows_per_expert <= 16 || tiles <= 64 ? MJ_RANK_OUTSIDER : MJ_RANK_FALLBACK;
}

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
    return f->element == MOEJIT_TYPE_INT3 || mj_kind_of(f->element) == MJ_KIND_LEVELS ||
                   moejit_type_bits(f->scale) % 8
               ? 16
               : 0;
}

/* Chooses the depth that keeps about 2 KiB of weights in flight in each warp. With scales of 4
 * bits, dequantizing is the limit, and the registers serve that better. */
static uint32_t usual_depth(const mj_problem *problem)
{
    const uint32_t bits = k_block_code_bytes(problem) * 8 / (MJ_STRIP * MJ_LAYOUT_K_BLOCK);
    const bool is_light = bits <= 2 && problem->shape.layout.scale_bits != 4;
    return (uint32_t)mj_max(1, mj_min(mj_k_blocks(problem), is_light ? 4 : bits <= 6 ? 2 : 1));
}

/* Splits K as far as leaves each warp three iterations of its main loop, and further only if the
 * GPU would otherwise have too few warps. */
static uint32_t usual_split(const mj_problem *problem, mj_load load)
{
    const uint64_t iterations = mj_ceil_div(mj_k_blocks(problem), usual_depth(problem));
    const uint64_t strips = (uint64_t)problem->shape.layout.strips * load.active_experts *
                            (uint64_t)(load.rows_per_expert / 32 + 1);
    uint32_t split = 1;
    while (split < 8 && 2ul * split * 3 <= iterations)
        split *= 2;
    while (split < 16 && 2ul * split <= iterations && 2ul * split * strips <= 3 * ENOUGH_WARPS / 2)
        split *= 2;
    return split;
}

/* Estimates how many warps fit on one SM, from their registers and their smem. */
static uint32_t resident_warps(const mj_problem *problem, const mj_config *c)
{
    /* For each K block in flight, a lane holds 1/32 of the codes and 1/8 of the scales. */
    const uint32_t code_bytes = k_block_code_bytes(problem);
    const bool packed = problem->shape.packed,
               has_block_scales =
                   problem->path.weights.has_blocks || problem->path.input.has_blocks;
    const uint32_t k_block_registers =
        packed ? (code_bytes / 32 + (mj_strip_k_block_bytes(problem) - code_bytes) / 8) / 4 : 0;
    const uint32_t registers = 50 + c->depth * k_block_registers + (c->rows - 8) * 2 +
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
                               (c->depth * slot_bytes(problem, c->rows));
    return (uint32_t)mj_max(1, mj_min(by_registers, by_shared));
}

/* When there are fewer tiles than SMs, or only a few more, a split-K across a cluster gives every
 * SM work. */
static void propose_clusters(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    const uint64_t tiles = (uint64_t)problem->shape.layout.strips * load.active_experts;
    if (load.rows_per_expert > (problem->shape.packed ? 4 : 16))
        return;
    for (uint32_t cluster = 2; cluster <= mj_most_cluster_split(problem); cluster *= 2) {
        const uint64_t ctas = tiles * cluster,
                       k_blocks = mj_ceil_div(mj_k_blocks(problem), cluster);
        if (ctas < 64 || ctas > 400 || k_blocks < 4)
            continue;
        const uint64_t most = mj_min(16, RESIDENT_WARPS / ctas), depth = k_blocks > most ? 2 : 1;
        const uint64_t iterations = mj_ceil_div(k_blocks, depth);
        mj_propose(configs, (mj_config){.split = (uint32_t)mj_ceil_div(
                                            iterations, mj_ceil_div(iterations, most)),
                                        .cluster = cluster,
                                        .depth = (uint32_t)depth});
    }
}

static void propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    const uint32_t depth = usual_depth(problem), split = usual_split(problem, load);
    const bool has_iterations_left = split * depth < mj_k_blocks(problem);
    mj_propose(configs, (mj_config){0});
    if (load.rows_per_expert >= 8 && problem->shape.packed)
        mj_propose(configs, (mj_config){.rows = 16, .split = (uint32_t)mj_ceil_div(split, 2)});
    if (split > 1)
        mj_propose(configs, (mj_config){.split = split / 2});
    if (split == 16) /* two CTAs of 12 warps can share an SM */
        mj_propose(configs, (mj_config){.split = 12});
    if (split < 16 && has_iterations_left)
        mj_propose(configs, (mj_config){.split = split * 2});
    if (depth > 1)
        mj_propose(configs, (mj_config){.depth = depth / 2});
    if (depth > 1 && split < 16)
        mj_propose(configs, (mj_config){.split = split * 2, .depth = depth / 2});
    if (depth == 1 && has_iterations_left)
        mj_propose(configs, (mj_config){.depth = 2});
    propose_clusters(problem, load, configs);
}

static moejit_status configure(const mj_problem *problem, mj_load load, mj_config *c, mj_step *step)
{
    mj_choose(&c->rows, load.rows_per_expert <= 8 ? 8 : load.rows_per_expert <= 16 ? 16 : 32);
    mj_choose(&c->depth, mj_ceil_div(usual_depth(problem), c->rows > 8 ? 2 : 1));
    MJ_TRY(mj_check_knob("rows", c->rows, 8, 32));
    MJ_TRY(mj_check_knob("depth", c->depth, 1, 8));
    const uint32_t split = usual_split(problem, load);
    const uint32_t most = mj_power_of_two_in(resident_warps(problem, c));
    mj_choose(&c->split, c->warps ? mj_alignment_of(c->warps, split) : mj_min(split, most));
    MJ_TRY(mj_check_knob("split", c->split, 1, 32));
    mj_choose(&c->warps, c->split > 1 ? c->split : mj_min(most, 4));
    MJ_TRY(mj_check_knob("warps", c->warps, c->split, 32));
    const uint32_t codebook_bytes = mj_codebook_bytes(problem->shape.layout.codebook),
                   own_bytes = c->warps * c->depth * slot_bytes(problem, c->rows) + codebook_bytes;
    uint32_t ctas = (uint32_t)mj_max(1, resident_warps(problem, c) / c->warps);
    while (codebook_bytes && ctas > 1 && own_bytes > mj_shared_per_block(problem->target, ctas))
        ctas--;
    mj_choose(&c->blocks, ctas);

    mj_choose(&c->cluster, 1);
    MJ_TRY(mj_check_knob("cluster", c->cluster, 1, mj_most_cluster_split(problem)));

    const uint32_t strips = c->warps / c->split,
                   inboxes =
                       c->cluster > 1 ? strips * (c->cluster - 1) * c->rows * 4 * MJ_STRIP + 16 : 0;
    step->spec.threads = 32 * c->warps;
    step->spec.shared_bytes = own_bytes + inboxes;
    step->cluster = c->cluster;
    step->grid = (mj_grid){.tile_rows = c->rows,
                           .columns = mj_columns(problem, strips),
                           .k_parts = c->cluster,
                           .spans_list = c->cluster > 1};
    /* An MMA's accumulator loses low bits over a long K, which is too inexact for f32 input. So f32
     * input is promoted even when the weights have no scales. */
    const moejit_gemm_desc *d = &problem->shape.desc;
    mj_define_arithmetic(&step->spec, problem->path.mma_type,
                         mj_is_8bit_mma(problem)
                             ? !mj_can_scale_fragments(problem)
                             : d->weights.format.scale || (d->compute_type == MOEJIT_TYPE_F32));
    return MOEJIT_OK;
}

const mj_family mj_skinny = {
    .name = "skinny",
    .file = "gemm/families/skinny.cu",
    .knobs = MJ_KNOB(rows) | MJ_KNOB(warps) | MJ_KNOB(split) | MJ_KNOB(cluster) | MJ_KNOB(depth) |
             MJ_KNOB(blocks),
    .loop = MJ_LOOP_ROUNDING_MMA,
    .rank = rank,
    .declines = declines,
    .propose = propose,
    .configure = configure,
};
