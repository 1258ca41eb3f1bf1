/* What the files of the hopper family and its variants share. */
#pragma once

#include "gemm/family.h"

/* Whether wgmma reads the weights from shared memory itself. */
static inline bool mj_hopper_is_ss(const mj_problem *problem)
{
    const mj_gemm_path *path = &problem->path;
    return !problem->shape.packed && path->weights.type == path->mma_type &&
           !path->weights.by_column;
}

/* Rows that follow each other come by tensor copies; others are gathered. */
static inline bool mj_hopper_maps_input(const mj_problem *problem)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    return (problem->path.prepares_input && !d->block_rows) ||
           d->input_rows == MOEJIT_ROWS_POSITION;
}

/* A flipped tile's rows are the MMA's M dimension. */
enum { MJ_SLICE_ROWS = 64 };

static inline bool mj_is_flipped(const mj_config *config)
{
    return config->family == &mj_flipped;
}

/* Whether blocks that would be idle in the last round take half the rows of others' tiles. Short
 * tiles cost about as much whatever their height. */
static inline bool mj_halves_last_wave(const mj_config *c)
{
    return c->split == 1 && c->rows > 48 && c->rows > c->step;
}

/* Whether every 8-bit MMA's sums must be scaled apart. More warps then hide more latency. */
static inline bool mj_has_short_spans(const mj_problem *problem)
{
    return mj_is_8bit_mma(problem) && mj_span(problem) == 32;
}

static inline bool mj_has_even_groups(const mj_problem *problem)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    return d->rows || d->grouping == MOEJIT_GROUPING_BATCHED;
}

/* What a consumer has left beside its sums, and whether that is enough for any second sums. */
int mj_hopper_spare_registers(const mj_problem *problem, const mj_config *config);
bool mj_hopper_fits(const mj_problem *problem, const mj_config *config);

/* The step between MMA widths that a tile of so many rows has by default. */
uint32_t mj_hopper_step(const mj_problem *problem, uint32_t rows);

/* For a tile and a cluster that are chosen: chooses the ring, and sets the step's boxes and shared
 * memory. */
moejit_status mj_hopper_lay_out(const mj_problem *problem, mj_config *config, mj_step *step);

void mj_widened_propose(const mj_problem *problem, mj_load load, mj_configs *configs);
void mj_hopper_propose(const mj_problem *problem, mj_load load, mj_configs *configs);
