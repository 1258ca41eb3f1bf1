/* Chooses which configs of the Hopper loop are worth timing: from a table for packed weights, and
 * from a cost model for weights in place. */
#include "gemm/config.h"
#include "gemm/families/hopper.h"

#include <math.h>
#include <stdlib.h>

/* For packed weights, a tile is tried above `from` and up to `to` rows per expert. Its compile time
 * grows with rows / step, which is its number of MMA widths. A step of 0 takes the default. The
 * favoured tiles were the fastest on average for quantized weights in 16-bit MMAs. For those they
 * are proposed first, which makes them the config that runs when nothing is tuned. */
static const struct tile {
    double from, to;
    uint32_t rows, step, consumers, blocks;
    bool is_favoured;
} tiles[] = {
    {0, 8, 16, 8, 2, 2, true}, {4, 16, 32, 8, 3, 1},   {8, 32, 48, 8, 2, 1},
    {8, 32, 48, 8, 3, 1},      {32, 128, 80, 0, 2, 1}, {64, 1e9, 144, 16, 2, 1, true},
};

static void propose_tiles(mj_load load, bool only_favoured, mj_configs *configs)
{
    for (const struct tile *t = tiles; t < tiles + MJ_COUNT(tiles); t++)
        if (load.rows_per_expert > t->from && load.rows_per_expert <= t->to &&
            (t->is_favoured || !only_favoured))
            mj_propose(configs, (mj_config){.rows = t->rows,
                                            .step = t->step,
                                            .consumers = t->consumers,
                                            .blocks = t->blocks});
}

static void propose_packed(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    if (mj_hopper_dequantizes(problem))
        propose_tiles(load, true, configs);
    mj_propose(configs, (mj_config){0});
    /* The default for 16-bit weights has only one consumer. */
    if (problem->shape.layout.bits == 16 && load.rows_per_expert > 64)
        mj_propose(configs, (mj_config){.rows = 160, .consumers = 2});
    /* The partial accumulator of 8-bit MMAs leaves fewer registers for rows. */
    if (mj_is_8bit_mma(problem) && mj_hopper_promotes(problem) && load.rows_per_expert > 32)
        mj_propose(configs, (mj_config){.rows = 80, .consumers = 2});
    propose_tiles(load, false, configs);
}

/* Weights in place also serve dense GEMMs, where the number of waves matters, so a cost model ranks
 * their configs. It describes an H100 with constants, so that the defaults do not depend on the
 * card. */
enum {
    IN_LARGER_CLUSTERS = 112, /* SMs that clusters of over 2 CTAs can fill, at one CTA an SM */
    MULTICAST_CLOCKS = 1000,
    SPLIT_CLOCKS = 400,
    RELAUNCH_CLOCKS = 3000, /* between two waves of split-K CTAs, which are not persistent */
    L2_BYTES_A_CLOCK = 54,
    DRAM_BYTES_A_CLOCK = 1750,
    TRIED = 6,
    TRIED_FOR_SHORT_SPANS = 10
};

typedef struct ranked {
    mj_config config;
    double clocks;
} ranked;

static double tile_clocks(const mj_problem *problem, const mj_config *c, double width)
{
    const double mma = mj_hopper_policy_of(c)->k_block_clocks(problem, c, width);
    const double weights = 4.0 * c->consumers * mj_strip_k_block_bytes(problem);
    const double load = (weights / (c->share > 1 ? 1.2 : 1) + 128 * width) / L2_BYTES_A_CLOCK;
    const double ends =
        300 + 3 * width * c->consumers + (c->split > 1 ? SPLIT_CLOCKS + 12 * width : 0);
    return ceil((double)mj_k_blocks(problem) / c->split) *
               hypot(fmax(mma, load), fmin(mma, load) / 3) +
           ends / c->blocks;
}

/* If the last wave is at most half full, its tiles are halved, which saves a third of a wave. */
static double waves_of(const mj_config *c, double count)
{
    const double exact =
        count / (c->split > 2 && c->blocks == 1 ? IN_LARGER_CLUSTERS : MJ_MULTIPROCESSORS);
    const double waves = ceil(exact);
    return mj_halves_last_wave(c) && exact > c->blocks && waves - exact >= 0.5 ? waves - 1.0 / 3
                                                                               : waves;
}

static double estimate(const mj_problem *problem, mj_load load, const mj_config *c)
{
    /* Routing spreads the experts' row counts by about the square root of their mean. These are
     * samples of that spread, in standard deviations. */
    static const double spread[] = {-1.5, -0.7, -0.2, 0.2, 0.7, 1.5};
    const bool even = mj_has_even_experts(problem) || problem->shape.desc.block_rows;
    const size_t samples = MJ_COUNT(spread);
    double count = 0, clocks = 0, weight_reads = 0;
    for (size_t i = 0; i < samples; i++) {
        const double rows =
            fmax(1, load.rows_per_expert + (even ? 0 : spread[i] * sqrt(load.rows_per_expert)));
        const double down = ceil(rows / (c->rows * c->share)) * c->share;
        const double width = mj_hopper_policy_of(c)->mean_width(c, rows, down, even);
        count += down;
        weight_reads += down / c->share;
        clocks += down * tile_clocks(problem, c, fmax(width, c->step));
    }
    const double across = (double)load.active_experts *
                          mj_columns(problem, MJ_CONSUMER_STRIPS * c->consumers) * c->split;
    const double all = across * count / (double)samples;
    const double waves = waves_of(c, all);
    if (c->split > 1 && waves > 2)
        return INFINITY;
    const double busy = waves * clocks / count +
                        (c->split > 1 && c->blocks == 1 ? (waves - 1) * RELAUNCH_CLOCKS : 0) +
                        (c->share > 1 ? MULTICAST_CLOCKS : 0);
    const double dram = (double)load.active_experts * problem->shape.layout.strips *
                        mj_k_blocks(problem) * mj_strip_k_block_bytes(problem) / DRAM_BYTES_A_CLOCK;
    return hypot(fmax(busy, dram * (0.95 + 0.05 * weight_reads / (double)samples)),
                 fmin(busy, dram) / 3);
}

static int by_clocks(const void *a, const void *b)
{
    const ranked *first = a, *second = b;
    return (first->clocks > second->clocks) - (first->clocks < second->clocks);
}

/* Finds the two best tile heights for one arrangement of consumers, CTAs and clusters. */
static size_t rank_heights(const mj_problem *problem, mj_load load, mj_config c, ranked best[2])
{
    static const uint32_t heights[] = {16, 24,  32,  40,  48,  56,  64, 80,
                                       96, 112, 128, 144, 160, 176, 192};
    const mj_hopper_policy *policy = mj_hopper_policy_of(&c);
    ranked all[MJ_COUNT(heights)];
    size_t count = 0;
    for (size_t i = 0; i < MJ_COUNT(heights); i++) {
        c.rows = heights[i];
        c.step = policy->ranked_step(problem, c.rows);
        if (!c.step)
            continue;
        if (!policy->fits(problem, &c) || (c.blocks > 1 && c.rows > (c.split > 1 ? 32 : 64)) ||
            (c.split > 1 && c.rows * c.consumers > 128))
            break;
        all[count++] = (ranked){c, estimate(problem, load, &c) * (1 + 1e-4 * c.rows)};
        if (c.rows * c.share >=
            load.rows_per_expert +
                (mj_has_even_experts(problem) ? 0 : 3 * sqrt(load.rows_per_expert)))
            break;
    }
    qsort(all, count, sizeof *all, by_clocks);
    for (size_t i = 0; i < mj_min(count, 2); i++)
        best[i] = all[i];
    return mj_min(count, 2);
}

static bool may_flip(const mj_problem *problem)
{
    return !problem->shape.fusion.invariant && !(problem->disabled & mj_family_bit(&mj_flipped)) &&
           !mj_flipped.declines(problem);
}

/* Multicast lets two CTAs share one load of the weights, which helps only if an expert has rows for
 * both. In a layer it also has a cost. Single CTAs take their next tile from a common counter, and
 * so end together, while clusters take a fixed share of the tiles. In layers, multicast has been
 * seen to pay only without promotion, and only for up or for a down with a long K. */
static bool may_multicast(const mj_problem *problem, mj_load load)
{
    const mj_fusion *f = &problem->shape.fusion;
    if (load.rows_per_expert < 256 || f->most_ctas || mj_has_short_spans(problem))
        return false;
    return !f->layer_type || (!mj_hopper_promotes(problem) && (f->gating || problem->k >= 4096));
}

static bool is_possible(const mj_problem *problem, mj_load load, const mj_config *way)
{
    if (way->family == &mj_flipped && (!may_flip(problem) || way->blocks > 1))
        return false;
    /* A third consumer only helps to hide promotion, and leaves no registers for the rows'
     * scales. */
    if (way->consumers == 3 && !mj_has_short_spans(problem) &&
        (mj_can_scale_fragments(problem) || problem->path.input.has_blocks))
        return false;
    if (way->share > 1 && !may_multicast(problem, load))
        return false;
    if (way->split > 1 &&
        way->split > mj_min(mj_most_cluster_split(problem), mj_k_blocks(problem) / 2))
        return false;
    return way->consumers >= mj_fewest_consumers(problem);
}

static void propose_in_place(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    static const mj_config ways[] = {
        {.consumers = 1, .blocks = 1, .split = 1, .share = 1},
        {.consumers = 1, .blocks = 2, .split = 1, .share = 1},
        {.consumers = 2, .blocks = 1, .split = 1, .share = 1},
        {.consumers = 2, .blocks = 1, .split = 1, .share = 2},
        {.consumers = 1, .blocks = 1, .split = 2, .share = 1},
        {.consumers = 1, .blocks = 1, .split = 3, .share = 1},
        {.consumers = 1, .blocks = 1, .split = 4, .share = 1},
        {.consumers = 1, .blocks = 2, .split = 3, .share = 1},
        {.consumers = 1, .blocks = 2, .split = 5, .share = 1},
        {.consumers = 1, .blocks = 2, .split = 8, .share = 1},
        {.consumers = 2, .blocks = 1, .split = 2, .share = 1},
        {.consumers = 2, .blocks = 1, .split = 3, .share = 1},
        {.consumers = 2, .blocks = 1, .split = 4, .share = 1},
        {.consumers = 3, .blocks = 1, .split = 1, .share = 1},
    };
    ranked all[4 * MJ_COUNT(ways)];
    size_t count = 0;
    for (size_t i = 0; i < 2 * MJ_COUNT(ways); i++) {
        mj_config way = ways[i / 2];
        way.family = i % 2 ? &mj_flipped : &mj_hopper;
        if (is_possible(problem, load, &way))
            count += rank_heights(problem, load, way, all + count);
    }
    qsort(all, count, sizeof *all, by_clocks);
    /* The model fits short spans less well, so more of their configs are timed. */
    const bool rough = mj_has_short_spans(problem);
    count = mj_min(count, rough ? TRIED_FOR_SHORT_SPANS : TRIED);
    for (size_t i = 0; i < count && all[i].clocks < (rough ? 1.6 : 1.3) * all[0].clocks; i++)
        mj_propose(configs, all[i].config);
    if (!configs->count)
        mj_propose(configs, (mj_config){0});
    /* The model does not know that stages of two K blocks read DRAM more efficiently. Such stages
     * take much smem, so the tile has as few consumers as it can, and with two of them only the
     * shorter tile is tried. */
    const uint32_t consumers = mj_fewest_consumers(problem);
    if (mj_hopper_is_ss(problem) && !rough && load.rows_per_expert > 16 &&
        load.rows_per_expert <= (consumers > 1 ? 32 : 64) && !mj_has_even_experts(problem))
        mj_propose(configs, (mj_config){.rows = load.rows_per_expert <= 32 ? 48 : 80,
                                        .consumers = consumers,
                                        .depth = 2,
                                        .blocks = 1});
}

/* Widening costs a copy of the input, and a dequantization of each weight for every tile. Only
 * large problems repay that. */
void mj_widened_propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    ranked best[2];
    if (load.rows_per_expert < 512 || problem->shape.layout.n < 1024)
        return;
    const size_t count = rank_heights(
        problem, load, (mj_config){.consumers = 2, .blocks = 1, .split = 1, .share = 1}, best);
    for (size_t i = 0; i < count; i++) {
        mj_config c = best[i].config;
        c.depth = 2;
        for (c.share = 1; c.share <= 2; c.share++)
            mj_propose(configs, c);
    }
}

void mj_hopper_propose(const mj_problem *problem, mj_load load, mj_configs *configs)
{
    if (problem->shape.packed)
        propose_packed(problem, load, configs);
    else
        propose_in_place(problem, load, configs);
}
