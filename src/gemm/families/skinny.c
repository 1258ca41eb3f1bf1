/* The skinny family, for the few rows per expert of decode. Each warp streams a strip of the
 * weights on its own, and split-K provides enough warps to fill the GPU. */
#include "gemm/families/warp_stream.h"

/* About as many warps with staged weights as a large GPU holds at once. */
enum { RESIDENT_WARPS = 1920 };

static const char *declines(const mj_problem *problem)
{
    return mj_scale_strips(&problem->shape) ? "it can't quantize its output by blocks"
                                            : mj_mma_declines(problem);
}

static mj_rank rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    (void)tiled;
    if (problem->shape.fusion.fuses_combine)
        return MJ_RANK_FALLBACK; /* The token family combines without global memory. */
    if (load.rows_per_expert <= 4)
        return MJ_RANK_SPECIALIST;
    /* A problem of at most 64 of this family's largest tiles (32 rows by one strip) is too small
     * for the tiled families to fill a GPU, however many rows an expert has. */
    const double tiles =
        load.rows_per_expert / 32 * load.active_experts * problem->shape.layout.strips;
    return load.rows_per_expert <= 16 || tiles <= 64 ? MJ_RANK_OUTSIDER : MJ_RANK_FALLBACK;
}

/* When there are fewer tiles than SMs, or only a few more, a split-K across a cluster gives every
 * SM work. */
static void propose_clusters(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    const uint64_t tiles = mj_stream_tiles(problem, load);
    if (load.rows_per_expert > (problem->shape.packed ? 4 : 16))
        return;
    for (uint32_t cluster = 2; cluster <= mj_most_cluster_split(problem); cluster *= 2) {
        const uint64_t ctas = tiles * cluster,
                       k_blocks = mj_ceil_div(mj_k_blocks(problem), cluster);
        if (ctas < 64 || ctas > 400 || k_blocks < 4)
            continue;
        const uint64_t most = mj_min(16, RESIDENT_WARPS / ctas), depth = k_blocks > most ? 2 : 1;
        mj_propose(configs, (mj_config){.split = mj_even_split(mj_ceil_div(k_blocks, depth), most),
                                        .cluster = cluster,
                                        .depth = (uint32_t)depth});
    }
}

/* With few tiles, a kernel is so short that a second wave of CTAs, or a warp's last round of loads
 * if it is mostly empty, is a large part of its time. This proposes the finest even split whose
 * CTAs are all resident at once. */
static void propose_one_wave(const mj_problem *problem, mj_load load, uint32_t cluster,
                             uint32_t depth, mj_configs *configs)
{
    const uint64_t ctas = mj_stream_tiles(problem, load) * cluster,
                   iterations = mj_ceil_div(mj_k_blocks(problem), (uint64_t)cluster * depth),
                   most = mj_min(16, mj_stream_resident_warps(problem, 8, depth) /
                                         mj_ceil_div(ctas, MJ_MULTIPROCESSORS));
    if (load.rows_per_expert > 4 || most < 2 || cluster > mj_most_cluster_split(problem) ||
        (cluster > 1 && (ctas > 4ul * MJ_MULTIPROCESSORS || iterations < 4)))
        return;
    mj_propose(
        configs,
        (mj_config){.split = mj_even_split(iterations, most), .cluster = cluster, .depth = depth});
}

/* The first config that is proposed becomes the default. This puts configs that are usually faster
 * on sm_90 ahead of the split-K that all targets share. The rules assume 132 SMs, and were timed on
 * no other architecture. */
static void propose_for_sm90(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    const bool packed = problem->shape.packed;
    const uint64_t tiles = mj_stream_tiles(problem, load);
    /* A grid can be sized to one wave only if the number of tiles is known ahead. With about as
     * many routes as experts it is not, as routing leaves an unknown number of experts idle. */
    if (load.rows_per_expert <= 0.5 || problem->shape.fusion.unsorted ||
        mj_has_even_experts(problem)) {
        const uint32_t depth = packed ? 2 : 1;
        /* If the tiles would leave many SMs idle, a cluster of CTAs shares each one. */
        if ((double)tiles <= MJ_MULTIPROCESSORS / (packed ? 2.0 : 1.5))
            propose_one_wave(problem, load, packed ? 2 : 4, depth, configs);
        propose_one_wave(problem, load, 1, depth, configs);
    }
    /* Over several waves, 8-bit MMAs on weights in place do best with two K blocks in flight. */
    if (!packed && mj_is_8bit_mma(problem) && load.rows_per_expert <= 4 && mj_k_blocks(problem) > 1)
        mj_propose(configs, (mj_config){.depth = 2});
    /* Every part of a split-K adds a warp's prologue and a term to the reduction. So packed weights
     * get half the usual split, if that still fills the GPU twice over. */
    const uint32_t depth = mj_stream_usual_depth(problem),
                   half = mj_stream_usual_split(problem, load) / 2;
    if (packed &&
        tiles * half >= 2ul * MJ_MULTIPROCESSORS * mj_stream_resident_warps(problem, 8, depth))
        mj_propose(configs, (mj_config){.split = half});
}

static void propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    const uint32_t depth = mj_stream_usual_depth(problem),
                   split = mj_stream_usual_split(problem, load);
    const bool has_iterations_left = split * depth < mj_k_blocks(problem);
    /* A shared expert's slot often takes the tiles just past a whole wave of the largest CTAs. Two
     * smaller CTAs on each SM then save a wave. */
    if (problem->shape.fusion.folds_shared && split == 16 &&
        problem->shape.layout.strips * load.active_experts > MJ_MULTIPROCESSORS)
        mj_propose(configs, (mj_config){.split = mj_stream_resident_warps(problem, 8, depth) / 2});
    if (problem->target->has_wgmma)
        propose_for_sm90(problem, load, configs);
    mj_propose(configs, (mj_config){0});
    for (uint32_t cluster = 1; cluster <= 4; cluster *= 4)
        for (uint32_t its_depth = 1; its_depth <= 2; its_depth++)
            propose_one_wave(problem, load, cluster, its_depth, configs);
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
    mj_choose(&c->depth, mj_ceil_div(mj_stream_usual_depth(problem), c->rows > 8 ? 2 : 1));
    MJ_TRY(mj_check_knob("rows", c->rows, 8, 32));
    MJ_TRY(mj_check_knob("depth", c->depth, 1, 8));
    const uint32_t split = mj_stream_usual_split(problem, load);
    const uint32_t most = mj_power_of_two_in(mj_stream_resident_warps(problem, c->rows, c->depth));
    mj_choose(&c->split, c->warps ? mj_alignment_of(c->warps, split) : mj_min(split, most));
    MJ_TRY(mj_check_knob("split", c->split, 1, 32));
    mj_choose(&c->warps, c->split > 1 ? c->split : mj_min(most, 4));
    MJ_TRY(mj_check_knob("warps", c->warps, c->split, 32));
    mj_choose(&c->blocks, mj_stream_resident_ctas(problem, c->rows, c->depth, c->warps));

    mj_choose(&c->cluster, 1);
    MJ_TRY(mj_check_knob("cluster", c->cluster, 1, mj_most_cluster_split(problem)));

    const uint32_t strips = c->warps / c->split,
                   inboxes =
                       c->cluster > 1 ? strips * (c->cluster - 1) * c->rows * 4 * MJ_STRIP + 16 : 0;
    step->spec.threads = 32 * c->warps;
    step->spec.shared_bytes =
        mj_stream_shared_bytes(problem, c->rows, c->depth, c->warps) + inboxes;
    step->cluster = c->cluster;
    step->grid = (mj_grid){.tile_rows = c->rows,
                           .columns = mj_columns(problem, strips),
                           .k_parts = c->cluster,
                           .spans_list = c->cluster > 1};
    step->grid.hands_over = mj_waves(load, &step->grid, c->blocks) > 3;
    mj_stream_define_arithmetic(problem, &step->spec);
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
