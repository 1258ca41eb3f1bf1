/* The scale recipes, and checking the pointers and strides of an operand in place. */
#include "desc/operand.h"

#include "desc/checks.h"

const mj_recipe mj_recipes[MJ_RECIPES] = {
    [MOEJIT_RECIPE_NONE] = {"none", "none"},
    [MOEJIT_RECIPE_TENSOR] = {"tensor", "matrix"},
    [MOEJIT_RECIPE_EXPERT] = {"expert", "matrix"},
    [MOEJIT_RECIPE_ROW] = {"row", "row"},
    [MOEJIT_RECIPE_1X128] = {"1x128", "none", MOEJIT_TYPE_F32, 1, 128},
    [MOEJIT_RECIPE_128X128] = {"128x128", "none", MOEJIT_TYPE_F32, 128, 128},
    [MOEJIT_RECIPE_1X32] = {"1x32", "none", MOEJIT_TYPE_E8M0, 1, 32},
    [MOEJIT_RECIPE_32X32] = {"32x32", "none", MOEJIT_TYPE_E8M0, 32, 32},
    [MOEJIT_RECIPE_1X16] = {"1x16", "matrix", MOEJIT_TYPE_E4M3, 1, 16},
};

moejit_status mj_operand_scale(mj_operand *o, moejit_scaling scaling, const char *name)
{
    if (scaling.recipe >= MJ_RECIPES || scaling.swizzled > 1)
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "%s has the recipe %u and swizzled is %u; they must be a moejit_recipe, and 0 or 1",
            name, scaling.recipe, scaling.swizzled);
    const mj_recipe *recipe = &mj_recipes[scaling.recipe];
    if (scaling.recipe && mj_is_wide_float(o->type))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s has the recipe %s, but %s takes no scales", name,
                       recipe->name, moejit_type_name(o->type));
    if (scaling.swizzled && scaling.recipe != MOEJIT_RECIPE_1X32 &&
        scaling.recipe != MOEJIT_RECIPE_1X16)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s is swizzled, but only 1x32 and 1x16 can be, not %s", name, recipe->name);
    o->recipe = scaling.recipe;
    o->swizzled = scaling.swizzled;
    o->has_blocks = recipe->type;
    return MOEJIT_OK;
}

void mj_define_matrix(mj_spec *spec, const char *name, const mj_operand *o)
{
    mj_append(spec->defines, sizeof spec->defines, "#define MJ_%s Type::%s, %s, %u\n", name,
              moejit_type_name(o->type), o->by_column ? "true" : "false", o->alignment);
}

void mj_define_scales(mj_spec *spec, const char *name, const mj_operand *o)
{
    const mj_recipe *blocks = &mj_recipes[o->has_blocks ? o->recipe : MOEJIT_RECIPE_NONE];
    mj_append(spec->defines, sizeof spec->defines,
              "#define MJ_%s Outer::%s, Type::%s, %u, %u, %s\n", name, mj_recipes[o->recipe].outer,
              moejit_type_name(blocks->type), (uint32_t)mj_or(blocks->block_rows, 128),
              (uint32_t)mj_or(blocks->block_k, 128),
              o->has_blocks && o->swizzled ? "true" : "false");
}

void mj_operand_write(const mj_operand *o, const char *name, char *text, size_t size)
{
    mj_append(text, size, " %s=%s,%u%s%s%s%s", name, moejit_type_name(o->type), o->alignment,
              o->by_column ? ",column-major" : "", o->recipe ? "," : "",
              o->recipe ? mj_recipes[o->recipe].name : "", o->swizzled ? ",swizzled" : "");
}

moejit_status mj_bind_matrix(const mj_operand *o, const mj_extent *e, const mj_names *names,
                             mj_strided *m)
{
    MJ_TRY(mj_check_pointer(m->data, names->data, o->alignment));
    MJ_TRY(mj_resolve_stride(m->stride, e->line_bytes, o->alignment, names->stride, &m->stride));
    if (!e->matrices && m->expert_stride)
        return mj_fail(MOEJIT_ERR_INVALID, "%s is set, but under this grouping `%s` is one matrix",
                       names->expert_stride, names->data);
    /* An expert's stride may be as short as one line, because experts may be interleaved, as in a
     * [n, experts, k] tensor. */
    return e->matrices
               ? mj_resolve_stride(mj_or(m->expert_stride, e->lines * m->stride), e->line_bytes,
                                   o->alignment, names->expert_stride, &m->expert_stride)
               : MOEJIT_OK;
}

uint32_t mj_scales_type(const mj_operand *o)
{
    return (uint32_t)mj_or(mj_recipes[o->recipe].type, MOEJIT_TYPE_F32);
}

/* The shape of an operand's scales. `matrices` is 0 if all the experts share one matrix. */
typedef struct grid {
    uint64_t matrices, rows, columns;
} grid;

static grid grid_of(const mj_operand *o, const mj_extent *e, mj_cut cut)
{
    const mj_recipe *r = &mj_recipes[o->recipe];
    switch (o->recipe) {
    case MOEJIT_RECIPE_NONE: return (grid){0, 0, 0};
    case MOEJIT_RECIPE_TENSOR: return (grid){0, 1, 1};
    case MOEJIT_RECIPE_EXPERT: return (grid){cut.experts, 1, 1};
    case MOEJIT_RECIPE_ROW: return (grid){cut.k ? cut.experts : e->matrices, e->rows, 1};
    default:
        return (grid){e->matrices, mj_ceil_div(e->rows, r->block_rows),
                      mj_ceil_div(e->columns, r->block_k)};
    }
}

uint64_t mj_scales_bytes(const mj_operand *o, const mj_extent *e, mj_cut cut)
{
    const grid g = grid_of(o, e, cut);
    if (!o->swizzled)
        return mj_or(g.matrices, 1) * g.rows * g.columns * mj_type_bytes(mj_scales_type(o));
    return mj_or(g.matrices, 1) *
           mj_swizzled_bytes((uint32_t)g.rows + (cut.rows ? 128 * cut.experts : 0),
                             (uint32_t)g.columns + (cut.k ? 4 * cut.experts : 0));
}

static moejit_status check_unused(const mj_operand *o, grid g, const moejit_scales *given)
{
    const bool plain_blocks = o->has_blocks && !o->swizzled;
    const char *unused = given->row_stride && !plain_blocks     ? "row_stride"
                         : given->block_stride && !plain_blocks ? "block_stride"
                         : given->expert_stride && !g.matrices  ? "expert_stride"
                         : given->bytes && !o->swizzled         ? "bytes"
                                                                : NULL;
    return unused ? mj_fail(MOEJIT_ERR_INVALID, "%s is set, but the descriptor has no use for it",
                            unused)
                  : MOEJIT_OK;
}

static moejit_status bind_scales(const mj_operand *o, grid g, const moejit_scales *given,
                                 mj_scales *s)
{
    const uint32_t size = mj_type_bytes(mj_scales_type(o));
    MJ_TRY(mj_check_optional(given->data, o->recipe, "data", size));
    MJ_TRY(mj_check_optional(given->global, o->recipe == MOEJIT_RECIPE_1X16, "global", 4));
    MJ_TRY(check_unused(o, g, given));
    if (!o->recipe)
        return MOEJIT_OK;

    *s = (mj_scales){
        .rows = (uint32_t)g.rows, .columns = (uint32_t)g.columns, .bytes = given->bytes};
    MJ_TRY(mj_resolve_stride(given->block_stride, size, size, "block_stride", &s->block_stride));
    MJ_TRY(mj_resolve_stride(mj_or(given->row_stride, g.columns * s->block_stride), size, size,
                             "row_stride", &s->row_stride));
    const uint64_t one = o->swizzled ? mj_swizzled_bytes(s->rows, s->columns)
                                     : mj_max(g.rows * s->row_stride, g.columns * s->block_stride);
    if (g.matrices)
        MJ_TRY(mj_resolve_stride(mj_or(given->expert_stride, one), size, size, "expert_stride",
                                 &s->expert_stride));
    const uint64_t least = (mj_or(g.matrices, 1) - 1) * s->expert_stride + (g.matrices ? one : 512);
    if (o->swizzled && given->bytes < least)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "bytes is %zu, but these swizzled scales take at least %zu",
                       (size_t)given->bytes, (size_t)least);

    s->blocks = given->data;
    s->outer = o->has_blocks ? (const char *)given->global : given->data;
    s->outer_expert_stride = o->has_blocks ? 4 : s->expert_stride;
    return MOEJIT_OK;
}

moejit_status mj_bind_scales(const mj_operand *o, const mj_extent *e, mj_cut cut,
                             const moejit_scales *given, const char *name, mj_scales *scales)
{
    if (!o->recipe && mj_all_zero(given, sizeof *given))
        return MOEJIT_OK;
    const moejit_status status = bind_scales(o, grid_of(o, e, cut), given, scales);
    return status == MOEJIT_OK ? status : mj_fail(status, "%s: %s", name, moejit_last_error());
}
