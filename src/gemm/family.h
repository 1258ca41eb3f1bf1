/* What a kernel family gives the planner, and the helpers that families share. A family is a main
 * loop in kernel_templates/gemm/families/, with host code in families/ here that says which
 * problems it accepts, which configs are worth timing, and how to launch them. */
#pragma once

#include "gemm/path.h"
#include "plan/candidate.h"
#include "util/numbers.h"

#include <math.h>

/* A GEMM to be run on one target. */
typedef struct mj_problem {
    mj_gemm_shape shape;
    const mj_target *target;
    uint32_t disabled; /* a bit for each family that is switched off */

    /* These depend on the family that is being asked, and on the bucket. */
    mj_gemm_path path;
    uint32_t k; /* the K that one tile covers, before a config splits it further */
} mj_problem;

/* The SMs of an H100 or an H200. Defaults assume so many, so that a cache can be warmed with no
 * GPU. */
enum { MJ_MULTIPROCESSORS = 132 };

/* Whether every expert has the same number of rows. */
static inline bool mj_has_even_experts(const mj_problem *problem)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    return d->rows || d->grouping == MOEJIT_GROUPING_BATCHED;
}

/* The work in a bucket, assuming that its rows are spread evenly over the experts. */
typedef struct mj_load {
    double rows_per_expert;
    uint32_t active_experts;
} mj_load;

/* A family and its knobs. Each family has only some of the knobs, and chooses a value for any that
 * is 0. Their names are public, as the text of a config. */
typedef struct mj_config {
    const struct mj_family *family;
    uint32_t rows;      /* of a tile */
    uint32_t step;      /* the MMA's N is compiled for each multiple of this, up to `rows` */
    uint32_t warps;     /* of a CTA */
    uint32_t split;     /* split-K among warps (skinny), or a cluster's CTAs (hopper) */
    uint32_t share;     /* the CTAs of a cluster to which the weights are multicast */
    uint32_t cluster;   /* skinny's split-K among a cluster's CTAs, on top of `split` */
    uint32_t consumers; /* warpgroups */
    uint32_t depth;     /* the K blocks in a stage, or in flight in a warp */
    uint32_t stages;
    uint32_t blocks; /* the CTAs that are resident on one SM */
} mj_config;

#define MJ_KNOB(name)                                                                              \
    (1u << (offsetof(mj_config, name) - offsetof(mj_config, rows)) / sizeof(uint32_t))

typedef struct mj_configs {
    size_t count;
    mj_config at[2 * MJ_MAX_CANDIDATES];
} mj_configs;

static inline void mj_propose(mj_configs *configs, mj_config config)
{
    if (configs->count < MJ_COUNT(configs->at))
        configs->at[configs->count++] = config;
}

/* Where a family's configs stand among a bucket's candidates, from first to last. The first
 * candidate is the default, which runs when nothing is tuned. */
typedef enum mj_rank {
    MJ_RANK_SPECIALIST,  /* expected to beat the tiled family on this load */
    MJ_RANK_TILED,       /* the problem's tiled family */
    MJ_RANK_VARIANT,     /* another way to run the tiled family's main loop */
    MJ_RANK_OUTSIDER,    /* worth timing, but unlikely to win */
    MJ_RANK_FALLBACK,    /* tried only if no config of an earlier rank fits */
    MJ_RANK_LAST_RESORT, /* likewise, after the fallbacks */
    MJ_RANK_NONE,        /* not tried */
} mj_rank;

typedef struct mj_family {
    const char *name, *file;
    uint32_t knobs; /* of MJ_KNOB() */
    mj_loop loop;
    /* Non-zero for a tiled family: one that sums K in the same order whatever its config. Of those
     * that accept a problem, the one with the highest tier is the problem's tiled family, and the
     * only family that may run it under batch invariance. */
    uint32_t tier;
    /* Ranks the family for one bucket, given the problem's tiled family. It is NULL for a variant
     * whose configs another family proposes. */
    mj_rank (*rank)(const mj_problem *problem, mj_load load, const struct mj_family *tiled);
    /* Returns why the family can't run the problem, or NULL if it can. */
    const char *(*declines)(const mj_problem *problem);
    /* Adds the configs that are worth timing, with the best guess first. The planner drops those
     * that don't fit. A config may name a variant of the family, which then needs no such function
     * of its own. */
    void (*propose)(const mj_problem *problem, mj_load load, mj_configs *configs);
    /* Chooses the knobs that are 0 and checks them all. Then sets the step's threads, smem, grid
     * and the family's own defines. */
    moejit_status (*configure)(const mj_problem *problem, mj_load load, mj_config *config,
                               mj_step *step);
} mj_family;

/* Every family. Stored winners depend on the order, so a new family goes at the end. */
#define MJ_FAMILIES(X)                                                                             \
    X(skinny)                                                                                      \
    X(hopper)                                                                                      \
    X(ampere)                                                                                      \
    X(generic)                                                                                     \
    X(widened)                                                                                     \
    X(flipped)                                                                                     \
    X(token)

#define MJ_DECLARE_FAMILY(name) extern const mj_family mj_##name;
MJ_FAMILIES(MJ_DECLARE_FAMILY)

/* The same list as an array, which ends with NULL. */
extern const mj_family *const mj_families[];

/* The usual rank of `family`, a tiled family of MMAs. */
mj_rank mj_tiled_rank(const mj_family *family, const mj_problem *problem, mj_load load,
                      const mj_family *tiled);

/* Checks that a knob is a positive multiple of `multiple`, and at most `most`. */
moejit_status mj_check_knob(const char *name, uint32_t value, uint32_t multiple, uint32_t most);

/* Returns why no MMA family can run the problem, or NULL if they can. */
const char *mj_mma_declines(const mj_problem *problem);

/* If the epilogue quantizes by blocks, checks that a tile of `strips` strips holds whole scale
 * blocks. */
moejit_status mj_check_scale_strips(const mj_problem *problem, uint32_t strips);

/* The most CTAs of a cluster among which K may be split; 1 if it may not be. */
uint32_t mj_most_cluster_split(const mj_problem *problem);

/* Whether the main loop can do without promotion, because any scales may be applied to the
 * dequantized weights before the MMA. */
bool mj_can_scale_fragments(const mj_problem *problem);

bool mj_has_offsets(const mj_problem *problem);

/* The span: the length of K, at most a K block, over which the main loop sees no scale of either
 * operand change. */
uint32_t mj_span(const mj_problem *problem);

/* The bytes of one K block of one strip, with the scales that are packed in it. */
uint32_t mj_strip_k_block_bytes(const mj_problem *problem);

/* The bytes of one K block in a pipeline stage: `rows` rows of input and `strips` strips of
 * weights. */
uint32_t mj_pipeline_k_block_bytes(const mj_problem *problem, uint32_t rows, uint32_t strips);

/* What a family needs from its smem pipeline. */
typedef struct mj_pipeline {
    uint32_t strips;
    uint32_t stage_extra, extra; /* bytes beside the operands: in each stage, and once */
    uint32_t most_depth, most_stages;
    uint32_t k_block_extra;
    bool is_slow; /* whether a stage takes longer to multiply than the next to load */
} mj_pipeline;

/* Chooses `depth` and `stages` if they are 0, checks them, and sets the step's smem. */
moejit_status mj_configure_pipeline(const mj_problem *problem, mj_config *config,
                                    mj_pipeline pipeline, mj_step *step);

/* Defines the type of the MMA's operands, and whether the main loop promotes. */
void mj_define_arithmetic(mj_spec *spec, uint32_t mma_type, bool promotes);

/* Whether the MMAs are of 8-bit numbers. */
static inline bool mj_is_8bit_mma(const mj_problem *problem)
{
    return moejit_type_bits(problem->path.mma_type) == 8;
}

static inline uint32_t mj_k_block_size(const mj_problem *problem)
{
    return mj_is_8bit_mma(problem) ? 2 * MJ_LAYOUT_K_BLOCK : MJ_LAYOUT_K_BLOCK;
}

static inline uint32_t mj_k_blocks(const mj_problem *problem)
{
    return (uint32_t)mj_ceil_div(problem->k, mj_k_block_size(problem));
}

/* The K blocks in one packed unit. A stage holds whole units, so `depth` is a multiple of this. */
static inline uint32_t mj_unit_k_blocks(const mj_problem *problem)
{
    return problem->shape.packed ? problem->shape.layout.unit_k / mj_k_block_size(problem) : 1;
}

/* The smem for one K block of the input's block scales, as gemm/operands/row_scales.cuh stages
 * them. */
static inline uint32_t mj_row_scales_bytes(const mj_problem *problem, uint32_t rows)
{
    const uint32_t block = mj_scale_block_k(&problem->path.input);

    return block ? 4 * mj_k_block_size(problem) / block * (uint32_t)mj_round_up(rows, 16) : 0;
}

static inline uint32_t mj_rows_k_block_bytes(const mj_problem *problem, uint32_t rows)
{
    return rows * mj_k_block_size(problem) * mj_type_bytes(problem->path.input.type) +
           mj_row_scales_bytes(problem, rows);
}

/* The tiles across N. */
static inline uint32_t mj_columns(const mj_problem *problem, uint32_t tile_strips)
{
    return (uint32_t)mj_ceil_div(problem->shape.layout.strips, tile_strips);
}

/* The waves of CTAs that a bucket's tiles make, if an SM holds `sm_ctas` of them. */
static inline double mj_waves(mj_load load, const mj_grid *grid, uint32_t sm_ctas)
{
    return load.active_experts * ceil(load.rows_per_expert / grid->tile_rows) * grid->columns *
           (double)(mj_or(grid->k_parts, 1) * mj_or(grid->tile_ctas, 1)) /
           (sm_ctas * MJ_MULTIPROCESSORS);
}

/* Sets a knob that was left at 0. */
static inline void mj_choose(uint32_t *knob, uint64_t value)
{
    *knob = (uint32_t)mj_or(*knob, value);
}
