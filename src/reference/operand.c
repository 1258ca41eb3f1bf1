/* Reads the rows of an operand that is not packed, with their scales applied. */
#include "reference/operand.h"

static double code_at(const mj_view *v, size_t row, size_t k)
{
    const mj_operand *o = v->operand;
    const size_t along = o->by_column ? row : k;
    const char *line = v->matrix->data + v->expert * v->matrix->expert_stride +
                       (o->by_column ? k : row) * v->matrix->stride;
    if (o->type != MOEJIT_TYPE_E2M1)
        return mj_load_number(line, o->type, along);
    const uint8_t code = (uint8_t)((uint8_t)line[along / 2] >> along % 2 * 4);
    return mj_load_number(&code, o->type, 0);
}

static uint32_t blocks_in(const mj_view *v)
{
    return (uint32_t)mj_ceil_div(v->k, mj_recipes[v->operand->recipe].block_k);
}

static double block_scale(const mj_view *v, size_t row, size_t k)
{
    const mj_recipe *r = &mj_recipes[v->operand->recipe];
    const mj_scales *s = v->scales;
    size_t at = v->expert * s->expert_stride;
    if (v->operand->swizzled) {
        at += v->swizzled_before + mj_swizzled_at((uint32_t)(row - v->first_row),
                                                  (uint32_t)((k - v->first_k) / r->block_k),
                                                  blocks_in(v));
        at = mj_min(at, s->bytes - 1);
    } else {
        at += row / r->block_rows * s->row_stride + k / r->block_k * s->block_stride;
    }
    return mj_load_number(s->blocks + at, r->type, 0);
}

void mj_read_row(const mj_view *v, size_t row, double *numbers)
{
    const mj_scales *s = v->scales;
    const double outer =
        s->outer ? mj_load_number(s->outer + v->expert * s->outer_expert_stride, MOEJIT_TYPE_F32,
                                  v->operand->recipe == MOEJIT_RECIPE_ROW ? row : 0)
                 : 1;
    for (size_t i = 0; i < v->k; i++)
        numbers[i] = code_at(v, row, v->first_k + i) * outer *
                     (v->operand->has_blocks ? block_scale(v, row, v->first_k + i) : 1);
}

void mj_view_next_rows(mj_view *v, size_t rows_before, size_t first_row)
{
    if (v->operand->swizzled)
        v->swizzled_before += mj_swizzled_bytes((uint32_t)rows_before, blocks_in(v));
    v->first_row = first_row;
}

void mj_view_next_columns(mj_view *v, size_t first_k, size_t k)
{
    if (v->operand->swizzled)
        v->swizzled_before += mj_swizzled_bytes(v->scales->rows, blocks_in(v));
    v->first_k = first_k;
    v->k = k;
}
