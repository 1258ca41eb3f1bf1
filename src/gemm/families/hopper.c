/* The three families that run the Hopper loop: which problems they accept, and how a config's tile,
 * cluster and registers are chosen. */
#include "gemm/families/hopper.h"

static const char *declines(const mj_problem *problem)
{
    const mj_operand *weights = &problem->path.weights;
    if (!problem->target->has_wgmma)
        return "it needs sm_90a";
    if (problem->shape.fusion.unsorted)
        return "it takes no unsorted routes";
    if (problem->shape.fusion.gating == MJ_GATE_HALVES &&
        (weights->by_column || problem->shape.layout.n % MJ_STRIP))
        return "gate and up in halves must be row-major, and each a multiple of 16 rows";
    if (problem->path.input.type == MOEJIT_TYPE_F32)
        return "it takes no f32 activations";
    if (mj_has_offsets(problem) && !mj_can_scale_fragments(problem))
        return "it takes these float zero points only with bf16 activations";
    if (weights->alignment < 16)
        return "TMA needs weights aligned to 16 bytes";
    if (weights->by_column &&
        (moejit_type_bits(weights->type) != 16 || mj_outputs(&problem->shape) % 8))
        return "column-major weights must be 16-bit, with n a multiple of 8";
    return mj_mma_declines(problem);
}

mj_scaler mj_hopper_scaler(const mj_problem *problem)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    const moejit_format *f = &d->weights.format;
    const bool is_e2m1 = f->element == MOEJIT_TYPE_E2M1;
    if (mj_can_scale_fragments(problem)) {
        const bool folds = problem->path.mma_type == MOEJIT_TYPE_BF16 && f->scale && !f->zero &&
                           (is_e2m1 || f->element == MOEJIT_TYPE_INT4);
        return folds ? MJ_FOLDING_SCALER : MJ_PLAIN_SCALER;
    }
    if (!d->fast_accumulation || !f->scale || problem->path.input.has_blocks)
        return MJ_PROMOTION;
    if (is_e2m1 && f->scale == MOEJIT_TYPE_E8M0)
        return MJ_POWER_SCALER;
    return mj_span(problem) == mj_k_block_size(problem) ? MJ_GROUP_SCALER : MJ_PROMOTION;
}

/* Three consumer warpgroups have registers for a 96-row partial accumulator only with SS wgmma, TMA
 * input and no block scales. */
static bool is_lean(const mj_problem *problem, const mj_config *c)
{
    return c->consumers == 3 && mj_hopper_is_ss(problem) && mj_hopper_maps_input(problem) &&
           !problem->path.input.has_blocks && !problem->path.weights.has_blocks;
}

static uint32_t producer_registers(const mj_problem *problem, const mj_config *c)
{
    return is_lean(problem, c) ? 32 : mj_hopper_maps_input(problem) ? 40 : 56;
}

/* Whether the producer warpgroup gives its spare registers to the consumers, with setmaxnreg. */
static bool moves_registers(const mj_config *c)
{
    return c->blocks == 1 && c->consumers > 1;
}

/* The registers that a consumer thread may use. An SM has 512 for each thread of a warpgroup, which
 * its resident warpgroups divide in multiples of 8. */
static uint32_t consumer_registers(const mj_problem *problem, const mj_config *c)
{
    const uint32_t warpgroups = c->consumers + 1,
                   even = (uint32_t)mj_min(255, 512 / (warpgroups * c->blocks)) / 8 * 8;
    if (!moves_registers(c))
        return even;
    return (even * warpgroups - producer_registers(problem, c)) / c->consumers / 8 * 8;
}

int mj_hopper_spare_registers(const mj_problem *problem, const mj_config *c)
{
    const uint32_t others =
        is_lean(problem, c) ? 16 : mj_hopper_policy_of(c)->other_registers(problem);
    return (int)consumer_registers(problem, c) - (int)(c->rows + others);
}

/* In a tile of 48 rows, each warp mostly waits for its wgmmas, and a third consumer warpgroup can
 * issue in those gaps. It also makes a tile cover more features, which may fill the last wave
 * badly, so this compares the waves of each choice, times the time of a tile. */
static bool third_consumer_pays(const mj_problem *problem, mj_load load, const mj_config *c)
{
    static const double relative_time[] = {[2] = 2, [3] = 2.8};
    double times[4];
    for (uint32_t consumers = 2; consumers <= 3; consumers++) {
        const mj_grid grid = {.tile_rows = c->rows,
                              .columns = mj_columns(problem, MJ_CONSUMER_STRIPS * consumers)};
        times[consumers] = ceil(mj_waves(load, &grid, 1)) * relative_time[consumers];
    }
    const bool is_free =
        !c->split && !c->blocks && !c->depth && !c->stages && !mj_scale_strips(&problem->shape);
    return is_free && c->rows == 48 && mj_hopper_dequantizes(problem) && times[3] < times[2];
}

static moejit_status choose_tile(const mj_problem *problem, mj_load load, mj_config *c)
{
    MJ_TRY(mj_hopper_policy_of(c)->choose_rows(problem, load, c));
    if (third_consumer_pays(problem, load, c))
        mj_choose(&c->consumers, 3);
    const bool prefers_one =
        c->rows <= 32 || (problem->shape.packed && problem->shape.layout.bits >= 16);
    mj_choose(&c->consumers, prefers_one ? mj_fewest_consumers(problem) : 2);
    MJ_TRY(mj_check_knob("consumers", c->consumers, 1, 3));
    MJ_TRY(mj_check_scale_strips(problem, MJ_CONSUMER_STRIPS * c->consumers));
    mj_choose(&c->blocks, c->rows <= 48 && c->consumers == 1 && c->split <= 1 ? 2 : 1);
    MJ_TRY(mj_check_knob("blocks", c->blocks, 1, 4));
    if (!mj_hopper_policy_of(c)->fits(problem, c))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u rows need more registers than a thread's %u",
                       c->rows, consumer_registers(problem, c));
    return MOEJIT_OK;
}

static moejit_status choose_cluster(const mj_problem *problem, mj_config *c)
{
    mj_choose(&c->split, 1);
    mj_choose(&c->share, 1);
    const bool may_multicast =
        !problem->shape.packed && c->split == 1 && !problem->shape.fusion.most_ctas;
    MJ_TRY(mj_check_knob("share", c->share, 1, may_multicast ? 2 : 1));
    return mj_check_knob("split", c->split, 1, mj_most_cluster_split(problem));
}

/* Whether the producer can load two stages of weights in place together. The consumers may hold two
 * others meanwhile, so that takes four. */
static bool can_pair_stages(const mj_problem *problem, const mj_config *c)
{
    return mj_hopper_is_ss(problem) && c->share == 1 && c->depth == 1 && c->stages >= 4;
}

static void define_arithmetic(const mj_problem *problem, mj_spec *spec)
{
    static const char *const scalers[] = {"PlainScaler", "PlainScaler", "FoldingScaler",
                                          "GroupScaler", "PowerScaler"};
    const mj_scaler scaler = mj_hopper_scaler(problem);
    const uint32_t type = problem->path.mma_type;
    mj_define_text(spec, "SCALER", scalers[scaler]);
    mj_define_text(spec, "WGMMA_TYPE",
                   scaler == MJ_POWER_SCALER ? "e5m2_e4m3" : moejit_type_name(type));
    mj_define_arithmetic(spec, type, scaler == MJ_PROMOTION);
}

static moejit_status configure(const mj_problem *problem, mj_load load, mj_config *c, mj_step *step)
{
    MJ_TRY(choose_tile(problem, load, c));
    MJ_TRY(choose_cluster(problem, c));
    MJ_TRY(mj_hopper_lay_out(problem, c, step));

    step->spec.threads = 128 * (c->consumers + 1);
    step->cluster = c->share * c->split;
    step->grid = (mj_grid){.tile_rows = c->share * c->rows,
                           .columns = mj_columns(problem, MJ_CONSUMER_STRIPS * c->consumers),
                           .resident = c->split > 1 ? 0 : c->blocks,
                           .k_parts = c->split,
                           .tile_ctas = c->share,
                           .spans_list = c->split > 1};
    step->grid.loads_whole_fetches = problem->shape.packed || (c->depth % 2 == 0 && c->share == 1);
    step->grid.pairs_stages = can_pair_stages(problem, c);
    step->grid.hands_over = c->split == 1 && mj_waves(load, &step->grid, c->blocks) > 2;
    mj_define(&step->spec, "PRODUCER_REGISTERS", producer_registers(problem, c));
    mj_define(&step->spec, "CONSUMER_REGISTERS",
              moves_registers(c) ? consumer_registers(problem, c) : 0);
    mj_define(&step->spec, "WGMMA_SS", mj_hopper_is_ss(problem));
    mj_define(&step->spec, "HALVES_LAST_WAVE", mj_halves_last_wave(c));
    mj_define(&step->spec, "PAIRS_STAGES", step->grid.pairs_stages);
    mj_define(&step->spec, "SWAP_AB", mj_hopper_policy_of(c)->swaps_ab);
    mj_define(&step->spec, "SPARE_REGISTERS", (uint64_t)mj_hopper_spare_registers(problem, c));
    define_arithmetic(problem, &step->spec);
    return MOEJIT_OK;
}

static const char *widened_declines(const mj_problem *problem)
{
    return mj_may_widen(&problem->shape) ? declines(problem) : "it is for MXFP8 operands in place";
}

static const char *flipped_declines(const mj_problem *problem)
{
    const mj_gemm_path *path = &problem->path;
    if (!mj_hopper_is_ss(problem) || !mj_is_8bit_mma(problem) || !path->input.has_blocks)
        return "it is for 8-bit weights in place, and input with block scales";
    if (path->weights.has_blocks && mj_recipes[path->weights.recipe].block_rows < MJ_STRIP)
        return "each block of the weights' scales must span 32 features";
    if (path->output.by_column || path->output.alignment < 16 ||
        mj_outputs(&problem->shape) * mj_type_bytes(path->output.type) % 16)
        return "the output's rows must be aligned runs of 16 bytes";
    return declines(problem);
}

static mj_rank rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    return mj_tiled_rank(&mj_hopper, problem, load, tiled);
}

static mj_rank widened_rank(const mj_problem *problem, mj_load load, const mj_family *tiled)
{
    (void)problem;
    (void)load;
    return tiled == &mj_hopper ? MJ_RANK_VARIANT : MJ_RANK_NONE;
}

#define KNOBS                                                                                      \
    (MJ_KNOB(rows) | MJ_KNOB(step) | MJ_KNOB(split) | MJ_KNOB(share) | MJ_KNOB(consumers) |        \
     MJ_KNOB(depth) | MJ_KNOB(stages) | MJ_KNOB(blocks))

/* The Hopper loop with MXFP8 operands widened to bf16. At large sizes that beats FP8 MMAs, which
 * need a promotion for every 32 columns. */
const mj_family mj_widened = {
    .name = "widened",
    .file = "gemm/families/hopper.cu",
    .knobs = KNOBS,
    .loop = MJ_LOOP_WIDE_MMA,
    .rank = widened_rank,
    .declines = widened_declines,
    .propose = mj_widened_propose,
    .configure = configure,
};

/* The Hopper loop with the rows as operand A, so that a thread needs few of their scales. The
 * hopper family proposes its configs, because one cost model ranks both. */
const mj_family mj_flipped = {
    .name = "flipped",
    .file = "gemm/families/hopper.cu",
    .knobs = KNOBS,
    .loop = MJ_LOOP_MMA,
    .declines = flipped_declines,
    .configure = configure,
};

const mj_family mj_hopper = {
    .name = "hopper",
    .file = "gemm/families/hopper.cu",
    .knobs = KNOBS,
    .loop = MJ_LOOP_MMA,
    .tier = 3,
    .rank = rank,
    .declines = declines,
    .propose = mj_hopper_propose,
    .configure = configure,
};
