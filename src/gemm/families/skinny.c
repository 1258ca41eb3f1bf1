#include "gemm/family.h"

/* About what a large GPU holds. A constant, so that defaults don't depend on the card. */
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

/* A warp stages each chunk's rows, and its weights unless they are packed. */
static uint32_t slot_bytes(const mj_problem *problem, uint32_t rows)
{
    return mj_rows_k_block_bytes(problem, rows) +
           (problem->shape.packed ? 0 : mj_strip_k_block_bytes(problem));
}

/* About 2 KiB of weights in flight in each warp. */
static uint32_t usual_depth(const mj_problem *problem)
{
    const uint32_t bits =
        moejit_type_bits(problem->path.weights.type) * mj_k_block_size(problem) / MJ_CHUNK;
    return (uint32_t)mj_max(1, mj_min(mj_k_blocks(problem), bits <= 2 ? 4 : bits <= 6 ? 2 : 1));
}

/* Three rounds a warp or more, or fewer if that is what it takes to fill the GPU. */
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

static uint32_t resident_warps(const mj_problem *problem, const mj_config *c)
{
    /* A lane holds a 32nd of a chunk's codes, and an 8th of its scales. */
    const uint32_t code_bytes =
        MJ_STRIP * mj_k_block_size(problem) * problem->shape.layout.bits / 8;
    const bool packed = problem->shape.packed,
               blocks = problem->path.weights.has_blocks || problem->path.input.has_blocks;
    const uint32_t k_block_registers =
        packed ? (code_bytes / 32 + (mj_strip_k_block_bytes(problem) - code_bytes) / 8) / 4 : 0;
    const uint32_t registers = 50 + c->depth * k_block_registers + (c->rows - 8) * 2 +
                               (problem->shape.desc.input_type == MOEJIT_TYPE_F32 ? 12 : 0) +
                               (mj_has_offsets(problem) ? 8 : 0) + (packed ? 0 : 12) +
                               (blocks ? 8 : 0) + (mj_is_8bit_mma(problem) ? 12 : 0);
    const uint32_t by_registers = registers <= 64    ? 32
                                  : registers <= 80  ? 24
                                  : registers <= 128 ? 16
                                                     : 8;
    /* Loads into registers land in L1, so leave it a good part of the memory that the two share. */
    const uint32_t by_shared = problem->target->shared_limit / 12 * (packed ? 8 : 11) /
                               (c->depth * slot_bytes(problem, c->rows));
    return (uint32_t)mj_max(1, mj_min(by_registers, by_shared));
}

/* With fewer tiles than multiprocessors, or little more, clusters spread K over all of them. */
static void propose_clusters(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    const uint64_t tiles = (uint64_t)problem->shape.layout.strips * load.active_experts;
    if (load.rows_per_expert > (problem->shape.packed ? 4 : 16))
        return;
    for (uint32_t cluster = 2; cluster <= mj_most_cluster_split(problem); cluster *= 2) {
        const uint64_t blocks = tiles * cluster,
                       k_blocks = mj_ceil_div(mj_k_blocks(problem), cluster);
        if (blocks < 64 || blocks > 400 || k_blocks < 4)
            continue;
        const uint64_t most = mj_min(16, RESIDENT_WARPS / blocks), depth = k_blocks > most ? 2 : 1;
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
    if (split == 16) /* so that two blocks share a multiprocessor */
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
    mj_choose(&c->blocks, mj_max(1, resident_warps(problem, c) / c->warps));

    mj_choose(&c->cluster, 1);
    MJ_TRY(mj_check_knob("cluster", c->cluster, 1, mj_most_cluster_split(problem)));

    const uint32_t strips = c->warps / c->split,
                   inboxes =
                       c->cluster > 1 ? strips * (c->cluster - 1) * c->rows * 4 * MJ_STRIP + 16 : 0;
    step->spec.threads = 32 * c->warps;
    step->spec.shared_bytes = c->warps * c->depth * slot_bytes(problem, c->rows) + inboxes;
    step->cluster = c->cluster;
    step->grid = (mj_grid){.tile_rows = c->rows,
                           .columns = mj_columns(problem, strips),
                           .k_parts = c->cluster,
                           .spans_list = c->cluster > 1};
    /* The MMA's own sums lose low bits over a long K, which f32 can't afford. */
    const moejit_gemm_desc *d = &problem->shape.desc;
    mj_define_arithmetic(&step->spec, problem->path.mma_type,
                         mj_is_8bit_mma(problem)
                             ? !mj_can_scale_fragments(problem)
                             : d->weights.format.scale || (d->input_type == MOEJIT_TYPE_F32));
    return MOEJIT_OK;
}

const mj_family mj_skinny = {
    .name = "skinny",
    .file = "gemm/families/skinny.cu",
    .knobs = MJ_KNOB(rows) | MJ_KNOB(warps) | MJ_KNOB(split) | MJ_KNOB(cluster) | MJ_KNOB(depth) |
             MJ_KNOB(blocks),
    .loop = MJ_LOOP_MMA,
    .rank = rank,
    .declines = declines,
    .propose = propose,
    .configure = configure,
};
