/* An operand in place: a strided matrix in the caller's own layout, and its scales. */
#pragma once

#include "formats/types.h"
#include "formats/views.h"
#include "jit/spec.h"
#include "util/numbers.h"

#include <moejit/scales.h>

typedef struct mj_recipe {
    const char *name;
    const char *outer; /* its scales that are constant along K, as an Outer */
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

/* Checks a scaling, and stores it in the operand. */
moejit_status mj_operand_scale(mj_operand *operand, moejit_scaling scaling, const char *name);

/* The columns of K that one block scale covers; 0 if there are no block scales. */
static inline uint32_t mj_scale_block_k(const mj_operand *operand)
{
    return operand->has_blocks ? mj_recipes[operand->recipe].block_k : 0;
}

/* These define MJ_name as the template arguments of the kernels' Strided and Scales types. */
void mj_define_matrix(mj_spec *spec, const char *name, const mj_operand *operand);
void mj_define_scales(mj_spec *spec, const char *name, const mj_operand *operand);

/* Appends all that is in the operand, for a winner's identity. */
void mj_operand_write(const mj_operand *operand, const char *name, char *text, size_t size);

/* An operand's size in one run. */
typedef struct mj_extent {
    uint64_t matrices; /* 0 for one that all the experts share */
    uint64_t rows, columns;
    /* A line is a row of a row-major matrix, or a column of a column-major one. `length` counts the
     * elements in a line. */
    uint64_t lines, length, line_bytes;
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

/* How the grouping divides an operand among the experts, which decides the shape of its scales. */
typedef struct mj_cut {
    uint32_t experts;
    bool rows, k; /* whether it cuts one matrix along its rows, or along K */
} mj_cut;

moejit_status mj_bind_scales(const mj_operand *operand, const mj_extent *extent, mj_cut cut,
                             const moejit_scales *given, const char *name, mj_scales *scales);

/* The most bytes that moejit_scales' `data` needs with dense strides, and the type of its
 * elements. */
uint64_t mj_scales_bytes(const mj_operand *operand, const mj_extent *extent, mj_cut cut);
uint32_t mj_scales_type(const mj_operand *operand);
