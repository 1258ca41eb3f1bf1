/* The token family, for a layer's down GEMM at a few tokens. One CTA or cluster has all of a
 * token's routes for a strip, and so does the layer's combine in smem. */
#include "gemm/families/warp_stream.h"

enum { ROWS = 8, MOST_CLUSTER = 8, LARGE_CTA = 16, SMALL_CTA = 8 /* in warps */ };

/* The SMs that a large GPU can fill with small clusters, and with those of more than 2 CTAs. These
 * are constants, so that the default config depends only on the architecture. */
enum { MULTIPROCESSORS = 128, IN_LARGER_CLUSTERS = 120 };

static const char *declines(const mj_problem *problem)
{
    return problem->shape.fusion.fuses_combine
               ? mj_mma_declines(problem)
               : "it is only for the down GEMM of a layer, at a few tokens";
}

static mj_rank rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    (void)problem;
    (void)load;
    (void)tiled;
    return MJ_RANK_SPECIALIST;
}

static uint32_t most_cluster(const mj_problem *problem)
{
    return problem->target->has_clusters ? MOST_CLUSTER : 1;
}

static uint64_t tiles_of(const mj_problem *problem, mj_load load)
{
    return mj_stream_tiles(problem, load) / problem->shape.desc.top_k;
}

static uint32_t warps_of(const mj_problem *problem, const mj_config *c)
{
    return (uint32_t)mj_ceil_div((uint64_t)problem->shape.desc.top_k * c->split, c->cluster);
}

/* The smallest cluster whose CTAs have at most `warps` warps, and are enough to fill a GPU. */
static uint32_t cluster_for(const mj_problem *problem, mj_load load, uint32_t split, uint32_t warps)
{
    const uint32_t parts = problem->shape.desc.top_k * split;
    uint32_t cluster = 1;
    while (cluster < most_cluster(problem) && 2 * cluster <= parts &&
           (parts > cluster * warps || tiles_of(problem, load) * cluster < MULTIPROCESSORS))
        cluster *= 2;
    return cluster;
}

static bool is_one_wave(const mj_problem *problem, mj_load load, const mj_config *c)
{
    const uint64_t resident =
        mj_stream_resident_warps(problem, ROWS, c->depth) / warps_of(problem, c);
    return tiles_of(problem, load) * c->cluster <=
           resident * (c->cluster > 2 ? IN_LARGER_CLUSTERS : MULTIPROCESSORS);
}

/* Proposes three degrees of split-K, each in large and in small CTAs. */
static void propose_splits(const mj_problem *problem, mj_load load, bool one_wave,
                           mj_configs *configs)
{
    const uint32_t depth = mj_stream_usual_depth(problem),
                   most = mj_stream_usual_split(problem, load);
    const uint64_t iterations = mj_ceil_div(mj_k_blocks(problem), depth);
    for (uint32_t parts = most; parts && 4 * parts >= most; parts /= 2) {
        mj_config c = {.split = mj_even_split(iterations, parts), .depth = depth};
        for (uint32_t i = 0; i < 2; i++) {
            /* Small CTAs divide several waves more evenly among the SMs. */
            c.cluster =
                cluster_for(problem, load, c.split, (i == 0) == one_wave ? LARGE_CTA : SMALL_CTA);
            if (is_one_wave(problem, load, &c) == one_wave)
                mj_propose(configs, c);
        }
    }
}

/* The kernel is so short that a second wave of CTAs adds up to a third to its time. So the default
 * is the finest split whose CTAs are all resident at once, if there is one. */
static void propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    propose_splits(problem, load, true, configs);
    propose_splits(problem, load, false, configs);
    mj_propose(configs, (mj_config){0});
}

static moejit_status configure(const mj_problem *problem, mj_load load, mj_config *c, mj_step *step)
{
    const uint32_t top_k = problem->shape.desc.top_k;
    mj_choose(&c->depth, mj_stream_usual_depth(problem));
    MJ_TRY(mj_check_knob("depth", c->depth, 1, 8));
    const uint32_t resident = mj_stream_resident_warps(problem, ROWS, c->depth);
    const uint32_t most_warps = (uint32_t)mj_min(resident, LARGE_CTA),
                   most_parts = most_warps * (uint32_t)mj_or(c->cluster, most_cluster(problem));
    mj_choose(&c->split,
              mj_max(mj_min(mj_stream_usual_split(problem, load), most_parts / top_k), 1));
    MJ_TRY(mj_check_knob("split", c->split, 1, 32));
    mj_choose(&c->cluster, cluster_for(problem, load, c->split, most_warps));
    MJ_TRY(mj_check_knob("cluster", c->cluster, 1, most_cluster(problem)));
    const uint32_t warps = warps_of(problem, c);
    if (warps > 32)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "a CTA would need %u warps, and can have 32", warps);
    mj_choose(&c->blocks, mj_min(mj_stream_resident_ctas(problem, ROWS, c->depth, warps), 16));

    const uint32_t inbox = (uint32_t)mj_max((c->cluster - 1ul) * ROWS * 4 * MJ_STRIP, 16);
    step->spec.threads = 32 * warps;
    step->spec.shared_bytes = mj_stream_shared_bytes(problem, ROWS, c->depth, warps) + inbox + 16;
    step->cluster = c->cluster;
    step->grid = (mj_grid){.tile_rows = ROWS,
                           .tile_routes = top_k,
                           .columns = mj_columns(problem, 1),
                           .tile_ctas = c->cluster};
    mj_stream_define_arithmetic(problem, &step->spec);
    return MOEJIT_OK;
}

const mj_family mj_token = {
    .name = "token",
    .file = "gemm/families/token.cu",
    .knobs = MJ_KNOB(split) | MJ_KNOB(cluster) | MJ_KNOB(depth) | MJ_KNOB(blocks),
    .loop = MJ_LOOP_ROUNDING_MMA,
    .rank = rank,
    .declines = declines,
    .propose = propose,
    .configure = configure,
};
