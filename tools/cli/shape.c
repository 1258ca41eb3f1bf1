#include "shape.h"

#include "kernels/descriptor.h"
#include "util/numbers.h"

bool cli_shape_given(const cli_shape *s)
{
    return s->format || s->op || s->bias || s->layout || s->grouping || s->experts || s->n ||
           s->k || s->top_k || s->block_rows;
}

static void make_down(moejit_gemm_desc *desc)
{
    if (!mj_groupings[desc->grouping].has_routes)
        return;
    desc->input_rows = MOEJIT_ROWS_ROUTE;
    desc->router_weights = 1;
}

moejit_status cli_shape_desc(const cli_shape *s, moejit_gemm_desc *desc)
{
    const char *missing = !s->format    ? "format"
                          : !s->experts ? "experts"
                          : !s->n       ? "n"
                          : !s->k       ? "k"
                                        : NULL;
    if (missing)
        cli_usage_error("a shape needs --%s%s", missing, s->format ? ", above 0" : "");
    *desc = (moejit_gemm_desc){.struct_size = sizeof *desc,
                               .experts = s->experts,
                               .weights = {.n = s->n, .k = s->k},
                               .top_k = (uint32_t)mj_or(s->top_k, 1),
                               .input_type = cli_float_type("dtype", s->dtype),
                               .bias_type = cli_float_type("bias", s->bias),
                               .block_rows = s->block_rows,
                               .config = s->config};
    MJ_TRY(moejit_format_parse(s->format, &desc->weights.format));

    const uint32_t element = desc->weights.format.element;
    const bool row_major = s->layout ? cli_choice("layout", s->layout, "packed|row-major")
                                     : moejit_type_bits(element) == 16;
    desc->weights.layout = row_major ? MOEJIT_LAYOUT_ROW_MAJOR : MOEJIT_LAYOUT_PACKED_V1;
    desc->grouping = cli_choice("grouping",
                                s->grouping ? s->grouping
                                : row_major ? "offsets"
                                            : "sorted",
                                CLI_GROUPINGS);
    if (!s->dtype && element == MOEJIT_TYPE_F16)
        desc->input_type = MOEJIT_TYPE_F16;
    if (mj_groupings[desc->grouping].is_batched && !s->top_k)
        desc->top_k = s->experts; /* so that rates count every row */
    if (s->op && cli_choice("op", s->op, "up|down"))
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
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "none of the %u layers has experts under a known name, such as "
                   "model.layers.0.mlp.experts.0.up_proj",
                   info.layers);
}

static moejit_status add_projection(const moejit_checkpoint *checkpoint, uint32_t index,
                                    uint32_t which, uint32_t dtype, cli_layer *layer)
{
    static const char *const names[] = {"gate+up", "down", "gate", "up"};
    const moejit_checkpoint_info info = cli_checkpoint_info(checkpoint);
    struct cli_projection *p = &layer->projections[layer->count];
    *p = (struct cli_projection){names[which],
                                 which,
                                 {.struct_size = sizeof p->desc,
                                  .experts = info.experts,
                                  .top_k = info.top_k,
                                  .input_type = (uint32_t)mj_or(dtype, info.activation_type)}};
    MJ_TRY(moejit_checkpoint_matrix(checkpoint, index, which, &p->desc.weights));
    MJ_TRY(moejit_checkpoint_bias(checkpoint, index, which, &p->bias));
    p->desc.bias_type = p->bias.type;
    if (which == MOEJIT_DOWN)
        make_down(&p->desc);
    layer->count++;
    return MOEJIT_OK;
}

moejit_status cli_layer_of(const moejit_checkpoint *checkpoint, uint32_t index, uint32_t dtype,
                           cli_layer *layer)
{
    layer->count = 0;
    const moejit_status together = add_projection(checkpoint, index, MOEJIT_GATE_UP, dtype, layer);
    if (together == MOEJIT_ERR_UNSUPPORTED) {
        char reason[1024] = "";
        mj_append(reason, sizeof reason, "%s", moejit_last_error());
        if (add_projection(checkpoint, index, MOEJIT_GATE, dtype, layer) ||
            add_projection(checkpoint, index, MOEJIT_UP, dtype, layer))
            return mj_fail(together, "%s", reason);
    } else {
        MJ_TRY(together);
    }
    return add_projection(checkpoint, index, MOEJIT_DOWN, dtype, layer);
}
