/* A family is a main loop in kernel_templates/gemm/, and one file here that says what it takes,
 * which configs are worth trying, and how to launch it. */
#pragma once

#include "kernels/candidate.h"
#include "kernels/descriptor.h"
#include "util/numbers.h"

/* A shape on a target. */
typedef struct mj_problem {
    mj_gemm_shape shape;
    const mj_target *target;
    uint32_t disabled; /* a bit for each family that is switched off */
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
    uint32_t split;     /* warps that share a strip along K */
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

typedef struct mj_family {
    const char *name, *file;
    uint32_t knobs; /* of MJ_KNOB() */
    /* Why it can't take the problem; NULL if it can. */
    const char *(*declines)(const mj_problem *problem);
    /* Adds the configs worth timing, its best guess first. Those that don't fit are dropped later.
     */
    void (*propose)(const mj_problem *problem, mj_load load, mj_configs *configs);
    /* Chooses the knobs that are 0, checks them all, and sets the step's geometry and own defines.
     */
    moejit_status (*configure)(const mj_problem *problem, mj_load load, mj_config *config,
                               mj_step *step);
} mj_family;

extern const mj_family mj_skinny, mj_hopper, mj_ampere, mj_generic;

/* Checks that a knob is a multiple of `multiple` from there up to `most`. */
moejit_status mj_check_knob(const char *name, uint32_t value, uint32_t multiple, uint32_t most);

/* Why the MMA families can't take the problem, with `staged` for those that copy weights through
 * shared memory; NULL if they can. */
const char *mj_mma_declines(const mj_problem *problem, bool staged);

/* Whether the decoded weights may be scaled in the activations' own type. */
bool mj_can_scale_fragments(const mj_problem *problem);

bool mj_has_offsets(const mj_problem *problem);

/* One chunk of one strip, with its scales. */
uint32_t mj_strip_chunk_bytes(const mj_problem *problem);

/* What one chunk takes in a ring's stage: its rows, and its weights for `strips` strips. */
uint32_t mj_ring_chunk_bytes(const mj_problem *problem, uint32_t rows, uint32_t strips);

/* For the families with a ring: chooses `depth` and `stages` if they are 0, checks them, and sets
 * the step's shared memory. `extra` is a stage's bytes beside its rows and `strips` strips. */
moejit_status mj_configure_ring(const mj_problem *problem, mj_config *config, uint32_t strips,
                                uint32_t extra, uint32_t most_depth, uint32_t most_stages,
                                mj_step *step);

/* Defines what the operand decodes to, and where its scales apply. */
void mj_define_arithmetic(mj_spec *spec, uint32_t decoded_type, bool scale_sums);

/* What the MMAs multiply: f32 goes through bf16. */
static inline uint32_t mj_mma_type(const mj_problem *problem)
{
    return problem->shape.desc.input_type == MOEJIT_TYPE_F16 ? MOEJIT_TYPE_F16 : MOEJIT_TYPE_BF16;
}

static inline uint32_t mj_rows_chunk_bytes(const mj_problem *problem, uint32_t rows)
{
    return rows * MJ_CHUNK * mj_type_bytes(problem->shape.desc.input_type);
}

static inline uint32_t mj_chunks(const mj_problem *problem)
{
    return (uint32_t)mj_ceil_div(problem->shape.layout.k, MJ_CHUNK);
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
