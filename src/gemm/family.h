/* A family is a main loop in kernel_templates/gemm/, and one file here that says what it takes,
 * which configs are worth trying, and how to launch it. */
#pragma once

#include "gemm/path.h"
#include "plan/candidate.h"
#include "util/numbers.h"

/* A shape on a target. */
typedef struct mj_problem {
    mj_gemm_shape shape;
    const mj_target *target;
    uint32_t disabled; /* a bit for each family that is switched off */

    /* For the family in hand, and the bucket. */
    mj_gemm_path path;
    uint32_t k; /* of a tile, before a config splits it */
} mj_problem;

/* What a bucket brings, if its rows fall evenly. */
typedef struct mj_load {
    double rows_per_expert;
    uint32_t active_experts;
} mj_load;

/* Knobs. Each family has some of them; 0 leaves one for the family to choose. */
typedef struct mj_config {
    const struct mj_family *family;
    uint32_t rows;      /* of a tile */
    uint32_t step;      /* between the MMA widths that are compiled, up to `rows` */
    uint32_t warps;     /* of a block */
    uint32_t split;     /* warps, or blocks of a cluster, that share a strip along K */
    uint32_t share;     /* blocks of a cluster that share one copy of the weights */
    uint32_t cluster;   /* blocks that share a strip along K, beside those warps */
    uint32_t consumers; /* warpgroups */
    uint32_t depth;     /* chunks of K in a stage, or in flight in a warp */
    uint32_t stages;
    uint32_t blocks; /* resident on a multiprocessor */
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
    /* Why it can't take the problem; NULL if it can. */
    const char *(*declines)(const mj_problem *problem);
    /* Adds the configs worth timing, its best guess first. Those that don't fit are dropped later.
     * They may name a variant of the family, which then needs no such function. */
    void (*propose)(const mj_problem *problem, mj_load load, mj_configs *configs);
    /* Chooses the knobs that are 0, checks them all, and sets the step's geometry and own defines.
     */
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
    X(flipped)

#define MJ_DECLARE_FAMILY(name) extern const mj_family mj_##name;
MJ_FAMILIES(MJ_DECLARE_FAMILY)

/* The same list as an array, which ends with NULL. */
extern const mj_family *const mj_families[];

/* The usual rank of `family`, a tiled family of MMAs. */
mj_rank mj_tiled_rank(const mj_family *family, const mj_problem *problem, mj_load load,
                      const mj_family *tiled);

/* Checks that a knob is a multiple of `multiple` from there up to `most`. */
moejit_status mj_check_knob(const char *name, uint32_t value, uint32_t multiple, uint32_t most);

/* Why the MMA families can't take the problem; NULL if they can. */
const char *mj_mma_declines(const mj_problem *problem);

/* Checks that a tile of so many strips has whole blocks of a quantized output. */
moejit_status mj_check_scale_strips(const mj_problem *problem, uint32_t strips);

/* The most blocks of a cluster that may share K. */
uint32_t mj_most_cluster_split(const mj_problem *problem);

/* Whether the MMAs may keep one set of sums: any scales apply to the decoded weights. */
bool mj_can_scale_fragments(const mj_problem *problem);

bool mj_has_offsets(const mj_problem *problem);

/* The run of K in which neither operand's scale changes, as far as the sums see it. */
uint32_t mj_span(const mj_problem *problem);

/* One chunk of one strip, with its scales. */
uint32_t mj_strip_k_block_bytes(const mj_problem *problem);

/* What one chunk takes in a ring's stage: its rows, and its weights for `strips` strips. */
uint32_t mj_pipeline_k_block_bytes(const mj_problem *problem, uint32_t rows, uint32_t strips);

/* For the families with a ring: chooses `depth` and `stages` if they are 0, checks them, and sets
 * the step's shared memory. */
typedef struct mj_pipeline {
    uint32_t strips;
    uint32_t stage_extra, extra; /* bytes beside the operands: in each stage, and once */
    uint32_t most_depth, most_stages;
    uint32_t k_block_extra;
    bool is_slow; /* whether a stage takes longer to multiply than the next to load */
} mj_pipeline;

moejit_status mj_configure_pipeline(const mj_problem *problem, mj_config *config,
                                    mj_pipeline pipeline, mj_step *step);

/* Defines what the operand decodes to, and where its scales apply. */
void mj_define_arithmetic(mj_spec *spec, uint32_t mma_type, bool promotes);

/* Whether the MMAs are of 8-bit numbers. */
static inline bool mj_is_8bit_mma(const mj_problem *problem)
{
    return moejit_type_bits(problem->path.mma_type) == 8;
}

static inline uint32_t mj_k_block_size(const mj_problem *problem)
{
    return mj_is_8bit_mma(problem) ? 2 * MJ_CHUNK : MJ_CHUNK;
}

static inline uint32_t mj_k_blocks(const mj_problem *problem)
{
    return (uint32_t)mj_ceil_div(problem->k, mj_k_block_size(problem));
}

/* A stage holds a whole number of these. */
static inline uint32_t mj_unit_k_blocks(const mj_problem *problem)
{
    return problem->shape.packed ? problem->shape.layout.unit_k / mj_k_block_size(problem) : 1;
}

/* One chunk of the input's block scales, as gemm/operands/row_scales.cuh stages them. */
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

static inline uint32_t mj_columns(const mj_problem *problem, uint32_t tile_strips)
{
    return (uint32_t)mj_ceil_div(problem->shape.layout.strips, tile_strips);
}

/* Sets a knob that was left at 0. */
static inline void mj_choose(uint32_t *knob, uint64_t value)
{
    *knob = (uint32_t)mj_or(*knob, value);
}
