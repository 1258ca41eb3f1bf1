/* A candidate is one way to run an op: a list of steps. Running, tuning, warming and dumping all
 * walk that list. */
#pragma once

#include "jit/jit.h"
#include "tune/race.h"

/* A step's grid follows from the run's rows: a block for each tile of rows and each column. */
typedef struct mj_grid {
    uint32_t tile_rows;
    uint32_t columns;
    uint32_t
        resident; /* if not 0, only so many blocks per multiprocessor, which loop over the tiles */
    uint32_t k_parts;   /* tiles for each of those, along K; 0 for one */
    uint32_t tile_ctas; /* blocks that share a tile; 0 for one */
    /* Whether it has a block for every tile of a block-padded list, however little is in use. That
     * is for clusters, whose barriers serve once, and for kernels with no registers for a loop. */
    bool spans_list;
} mj_grid;

/* A box of a tensor map: elements along a line, by lines. No lines mean no map. */
typedef struct mj_box {
    uint32_t along, lines;
    uint32_t swizzle; /* the driver's constant */
} mj_box;

typedef struct mj_step {
    mj_spec spec;
    mj_grid grid;
    uint32_t cluster; /* blocks; 0 or 1 for none */
    mj_box weights, input, output;
    mj_kernel *kernel;
} mj_step;

/* What a main loop multiplies with. A scalar one reads any operand in place. */
typedef enum mj_loop { MJ_LOOP_SCALAR, MJ_LOOP_MMA, MJ_LOOP_WIDE_MMA } mj_loop;

enum { MJ_MAX_STEPS = 3 };

typedef struct mj_candidate {
    char config[MOEJIT_CONFIG_SIZE];
    moejit_choice choice;
    mj_loop loop;              /* of a GEMM, whose path follows from this */
    uint32_t step_count, main; /* `main` is the step that the config describes */
    mj_step steps[MJ_MAX_STEPS];
} mj_candidate;

/* Configs as text; the first is the default. */
typedef struct mj_proposals {
    size_t count;
    char configs[MJ_MAX_CANDIDATES][MOEJIT_CONFIG_SIZE];
} mj_proposals;
