/* Makes descriptors from the flags of a shape, or from a checkpoint's layer. */
#include "cli/shape.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/loading/loading.h"
#include "desc/gemm.h"
#include "util/numbers.h"

#include <string.h>

/* Names that --format takes for a pair of quantized operands, both of which are read in place. */
static const struct pairing {
    const char *name, *element, *weight_recipe, *recipe;
} pairings[] = {
    {"fp8-tensor", "e4m3", "expert", "tensor"}, {"fp8-row", "e4m3", "row", "row"},
    {"fp8-block", "e4m3", "128x128", "1x128"},  {"mxfp8-32x32", "e4m3", "32x32", "1x32"},
    {"mxfp8-1x32", "e4m3", "1x32", "1x32"},     {"mxfp4-1x32", "e2m1", "1x32", "1x32"},
    {"nvfp4-1x16", "e2m1", "1x16", "1x16"},
};

bool cli_shape_given(const cli_shape *s)
{
    return s->format || s->op || s->bias || s->layout || s->grouping || s->experts || s->n ||
           s->k || s->top_k || s->block_rows || s->recipe || s->weight_recipe || s->input_layout ||
           s->rows || s->split_k || s->fast_accumulation;
}

static void make_down(moejit_gemm_desc *desc)
{
    if (!mj_groupings[desc->grouping].has_routes)
        return;
    desc->input_rows = MOEJIT_ROWS_ROUTE;
    desc->router_weights = 1;
}

/* Expands such a name into the flags that it stands for. A flag that the user gave is kept. */
static cli_shape spell_out(cli_shape s)
{
    for (const struct pairing *p = pairings; p < pairings + MJ_COUNT(pairings); p++) {
        if (strcmp(s.format, p->name) != 0)
            continue;
        s.recipe = s.recipe || s.dtype ? s.recipe : p->recipe;
        s.weight_recipe = s.weight_recipe ? s.weight_recipe : p->weight_recipe;
        s.dtype = s.dtype ? s.dtype : p->element;
        s.format = p->element;
    }
    if (mj_is_wide_float(mj_type_named(cli_type_name(s.format))))
        s.format = cli_type_name(s.format);
    return s;
}

static void choose_input(const cli_shape *s, moejit_gemm_desc *desc)
{
    if (s->dtype) {
        desc->input_type = cli_type("dtype", s->dtype, "bf16|f16|f32|e4m3|e2m1|i8");
    } else if (mj_is_wide_float(desc->weights.format.element)) {
        desc->input_type = desc->weights.format.element;
    }
    const bool quantized = desc->input_type && !mj_is_wide_float(desc->input_type);
    desc->input_scaling.recipe = cli_named("recipe",
                                           s->recipe   ? s->recipe
                                           : quantized ? "row"
                                                       : "none",
                                           mj_name_recipe);
    if (s->input_layout && cli_choice("input-layout", s->input_layout, "row-major|column-major"))
        desc->input_layout = MOEJIT_LAYOUT_COLUMN_MAJOR;
}

static void choose_layout(const cli_shape *s, moejit_gemm_desc *desc)
{
    const bool is_8bit = desc->input_type && moejit_type_bits(desc->input_type) == 8;
    const bool bare = s->weight_recipe || mj_is_wide_float(desc->weights.format.element);
    const uint32_t layouts[] = {
        is_8bit ? mj_8bit_layout_for(&desc->weights.format) : MOEJIT_LAYOUT_PACKED_V1,
        MOEJIT_LAYOUT_ROW_MAJOR, MOEJIT_LAYOUT_COLUMN_MAJOR, MOEJIT_LAYOUT_PACKED_8BIT_V1};
    desc->weights.layout =
        layouts[s->layout ? cli_choice("layout", s->layout,
                                       "packed|row-major|column-major|packed-8bit-v1")
                          : bare];
    if (s->weight_recipe)
        desc->weight_scaling.recipe = cli_named("weight-recipe", s->weight_recipe, mj_name_recipe);
}

moejit_status cli_shape_desc(const cli_shape *given, moejit_gemm_desc *desc)
{
    const char *missing = !given->format              ? "format"
                          : !given->experts           ? "experts"
                          : !given->n                 ? "n"
                          : !given->k && !given->rows ? "k"
                                                      : NULL;
    if (missing)
        cli_usage_error("a shape needs --%s%s", missing, given->format ? ", above 0" : "");
    const cli_shape s = spell_out(*given);
    *desc = (moejit_gemm_desc){.struct_size = sizeof *desc,
                               .experts = s.experts,
                               .weights = {.n = s.n, .k = s.k},
                               .top_k = (uint32_t)mj_or(s.top_k, 1),
                               .bias_type = cli_float_type("bias", s.bias),
                               .compute_type = cli_float_type("compute-type", s.compute_type),
                               .config = s.config,
                               .block_rows = s.block_rows,
                               .rows = s.rows,
                               .fast_accumulation = s.fast_accumulation,
                               .split_k = s.split_k};
    MJ_TRY(moejit_format_parse(s.format, &desc->weights.format));
    choose_input(&s, desc);
    choose_layout(&s, desc);
    const char *usual = mj_is_packed(desc->weights.layout) ? "sorted" : "offsets";
    desc->grouping = cli_named("grouping", s.grouping ? s.grouping : usual, mj_name_grouping);
    if (mj_groupings[desc->grouping].is_batched && !s.top_k)
        /* Every expert gets every row, and the reported rates must count that. */
        desc->top_k = s.experts;
    if (s.op && cli_choice("op", s.op, "up|down"))
        make_down(desc);
    return MOEJIT_OK;
}

moejit_sort_desc cli_sort_desc(const moejit_gemm_desc *gemm)
{
    return (moejit_sort_desc){
        .struct_size = sizeof(moejit_sort_desc), .experts = gemm->experts, .top_k = gemm->top_k};
}

moejit_checkpoint_info cli_checkpoint_info(const moejit_checkpoint *checkpoint)
{
    moejit_checkpoint_info info = {.struct_size = sizeof info};
    moejit_checkpoint_query(checkpoint, &info);
    return info;
}

moejit_status cli_first_layer(const moejit_checkpoint *checkpoint, uint32_t *layer)
{
    const moejit_checkpoint_info info = cli_checkpoint_info(checkpoint);
    for (*layer = 0; *layer < info.layers; ++*layer)
        if (moejit_checkpoint_has_experts(checkpoint, *layer))
            return MOEJIT_OK;
    if (checkpoint->is_config_only)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the config makes all of its %u layers dense",
                       info.layers);
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "none of the %u layers has experts under a known name, such as "
                   "model.layers.0.mlp.experts.0.up_proj",
                   info.layers);
}

moejit_status cli_layer_desc(const moejit_checkpoint *checkpoint, mj_share share, uint32_t dtype,
                             const char *config, moejit_layer_desc *desc)
{
    share.experts.count =
        (uint32_t)mj_or(share.experts.count, cli_checkpoint_info(checkpoint).experts);
    MJ_TRY(mj_describe_layer(checkpoint, &share, desc));
    desc->type = (uint32_t)mj_or(dtype, desc->type);
    if (desc->router.scoring)
        MJ_TRY(mj_describe_router_linear(checkpoint, share.part.layer, desc));
    desc->routed.gate.config = desc->routed.up.config = desc->routed.down.config = config;
    return MOEJIT_OK;
}
