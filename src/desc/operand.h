/* A matrix that is read or written where it lies, and its scales. */
#pragma once

#include "formats/types.h"
#include "formats/views.h"
#include "jit/spec.h"
#include "util/numbers.h"

#include <moejit/scales.h>

typedef struct mj_recipe {
    const char *name;
    const char *outer; /* as formats/strided.cuh names it */
    uint32_t type;     /* of its block scales, if it has them */
    uint32_t block_rows, block_k;
} mj_recipe;

enum { MJ_RECIPES = MOEJIT_RECIPE_1X16 + 1 };
extern const mj_recipe mj_recipes[MJ_RECIPES];

typedef struct mj_operand {
    uint32_t type, alignment;
    bool by_column;
    uint32_t recipe;
    bool swizzled;
    bool has_blocks; /* scales along K that are still to be applied */
} mj_operand;

/* Checks the scaling, and sets the operand's. */
moejit_status mj_operand_scale(mj_operand *operand, moejit_scaling scaling, const char *name);

/* The run of K under one of its block scales; 0 without them. */
static inline uint32_t mj_scale_block_k(const mj_operand *operand)
{
    return operand->has_blocks ? mj_recipes[operand->recipe].block_k : 0;
}

/* The template arguments of Strided and Scales, as MJ_name. */
void mj_define_matrix(mj_spec *spec, const char *name, const mj_operand *operand);
void mj_define_scales(mj_spec *spec, const char *name, const mj_operand *operand);

/* Appends all that is in the operand, for a winner's identity. */
void mj_operand_write(const mj_operand *operand, const char *name, char *text, size_t size);

/* An operand's size in one run. */
typedef struct mj_extent {
    uint64_t matrices; /* 0 for one that all the experts share */
    uint64_t rows, columns;
    uint64_t lines, length, line_bytes; /* of one matrix as it is stored */
} mj_extent;

static inline mj_extent mj_extent_of(const mj_operand *o, uint64_t matrices, uint64_t rows,
                                     uint64_t columns)
{
    const uint64_t length = o->by_column ? rows : columns;
    return (mj_extent){matrices, rows,
                       columns,  o->by_column ? columns : rows,
                       length,   mj_ceil_div(length * moejit_type_bits(o->type), 8)};
}

/* The names of a matrix's arguments, for messages. */
typedef struct mj_names {
    const char *data, *stride, *expert_stride, *scales;
} mj_names;

/* Checks the pointer and strides in `matrix`, and fills in their defaults. */
moejit_status mj_bind_matrix(const mj_operand *operand, const mj_extent *extent,
                             const mj_names *names, mj_strided *matrix);

/* What the grouping does to an operand's scales. */
typedef struct mj_cut {
    uint32_t experts;
    bool rows, k; /* whether it cuts the one matrix into groups, that way */
} mj_cut;

moejit_status mj_bind_scales(const mj_operand *operand, const mj_extent *extent, mj_cut cut,
                             const moejit_scales *given, const char *name, mj_scales *scales);

/* The most that dense scales can take: moejit_scales' `data`, and the type of what is in it. */
uint64_t mj_scales_bytes(const mj_operand *operand, const mj_extent *extent, mj_cut cut);
uint32_t mj_scales_type(const mj_operand *operand);
