/* A candidate is one way to run an op: a list of steps. Running, tuning, warming and dumping all
 * walk that list. */
#pragma once

#include "jit/jit.h"
#include "tune/race.h"

/* The rule that gives a step's grid from the rows of a run. By default there is one CTA for each
 * tile: for every `tile_rows` rows, `columns` tiles across N. */
typedef struct mj_grid {
    uint32_t tile_rows;
    /* An unsorted GEMM has a row of tiles for every so many routes. 0 means 1. */
    uint32_t tile_routes;
    uint32_t columns;
    /* If not 0, the kernel is persistent: it has only this many CTAs per SM, which loop over the
     * tiles. */
    uint32_t resident;
    uint32_t k_parts;   /* the pieces of a split-K, each a tile of its own; 0 means 1 */
    uint32_t tile_ctas; /* the CTAs that share a tile; 0 means 1 */
    /* Whether the grid covers the whole of a block-padded list, however little of it is in use, so
     * that no CTA takes a second tile. Split-K clusters need that, as their barriers work only
     * once, and so do kernels that have no registers to spare for a loop. */
    bool spans_list;
    /* Whether the kernel, as a layer's up GEMM, hands its first experts over to down. That pays
     * only if it has finished them well before its last wave. */
    bool hands_over;
    /* L2 fetches weights from DRAM 256 bytes at a time. These say whether one stage of the kernel's
     * pipeline uses all of those bytes, and if not, whether it can load two stages together. With
     * either, L2 need not keep the weights: see streams_weights() in gemm/launch.c. */
    bool loads_whole_fetches, pairs_stages;
} mj_grid;

/* The box that one TMA copy moves: `lines` lines of `along` contiguous elements. If `lines` is 0,
 * the operand has no tensor map. */
typedef struct mj_box {
    uint32_t along, lines;
    uint32_t swizzle; /* a CUtensorMapSwizzle */
} mj_box;

typedef struct mj_step {
    mj_spec spec;
    mj_grid grid;
    uint32_t cluster; /* in CTAs; 0 or 1 for no cluster */
    mj_box weights, input, output;
    mj_kernel *kernel;
} mj_step;

/* What a main loop multiplies with, which decides what must be done to its operands first. */
typedef enum mj_loop {
    MJ_LOOP_SCALAR,       /* scalar instructions, which can read any operand in place */
    MJ_LOOP_MMA,          /* MMAs of the compute type */
    MJ_LOOP_ROUNDING_MMA, /* likewise, but it rounds f32 input to bf16 itself as it reads it */
    MJ_LOOP_WIDE_MMA,     /* bf16 MMAs on 8-bit operands that are widened first */
} mj_loop;

enum { MJ_MAX_STEPS = 3 };

typedef struct mj_candidate {
    char config[MOEJIT_CONFIG_SIZE];
    moejit_choice choice;
    mj_loop loop;              /* for a GEMM, this decides its mj_gemm_path */
    uint32_t step_count, main; /* `main` is the step that the config describes */
    mj_step steps[MJ_MAX_STEPS];
} mj_candidate;

/* Configs as text; the first is the default. */
typedef struct mj_proposals {
    size_t count;
    char configs[MJ_MAX_CANDIDATES][MOEJIT_CONFIG_SIZE];
} mj_proposals;
