/* Divides the Hopper loop's smem between the pipeline and the store buffers, and chooses the boxes
 * that TMA moves in and out of it. The layout itself is in smem_layout.h. */
#include "gemm/families/hopper.h"

enum { MOST_DEPTH = 4, MOST_STAGES = 8 };

static void choose_input_boxes(const mj_problem *problem, const mj_config *c, mj_step *step)
{
    const mj_gemm_path *path = &problem->path;
    const uint32_t features = (c->consumers == 2 ? 256 : 128) / c->share,
                   k_block = mj_k_block_size(problem);
    if (path->weights.by_column)
        step->weights = (mj_box){MJ_STRIP, k_block, MJ_CU_TENSOR_MAP_SWIZZLE_64B};
    else if (path->widens_weights)
        step->weights = (mj_box){k_block * moejit_type_bits(path->weights.type) / 8, features};
    else if (!problem->shape.packed)
        step->weights = (mj_box){k_block, features, MJ_CU_TENSOR_MAP_SWIZZLE_128B};
    /* One thread starts every box, and with more than two for a K block it falls behind. */
    if (mj_hopper_maps_input(problem))
        step->input =
            (mj_box){k_block, c->rows % 16 ? c->rows : c->rows / 2, MJ_CU_TENSOR_MAP_SWIZZLE_128B};
    mj_define(&step->spec, "WEIGHT_BOX", path->weights.by_column ? MJ_STRIP : step->weights.lines);
    mj_define(&step->spec, "INPUT_BOX", step->input.lines);
}

static mj_hopper_optional optional_parts(const mj_problem *problem, const mj_config *c,
                                         mj_store_buffers box, uint32_t buffers)
{
    return mj_hopper_optional_of(
        (mj_hopper_sizes){.rows = c->rows,
                          .consumers = c->consumers,
                          .split_k = c->split,
                          .store_buffers = buffers,
                          .box_bytes = box.rows * box.line_bytes,
                          .row_scale_bytes = mj_row_scales_bytes(problem, c->rows),
                          .spans = mj_k_block_size(problem) / mj_span(problem),
                          .has_maxima = mj_scale_strips(&problem->shape) != 0,
                          .stages_weight_scales = !mj_hopper_policy_of(c)->swaps_ab});
}

static moejit_status choose_pipeline(const mj_problem *problem, mj_config *c,
                                     mj_hopper_optional optional, mj_step *step)
{
    const bool is_ss = mj_hopper_is_ss(problem);
    const bool is_slow = is_ss && mj_has_short_spans(problem) && c->consumers > 1 && c->rows <= 96;
    const bool is_light = c->rows <= (mj_has_short_spans(problem) && c->consumers == 1 ? 64 : 32);
    const mj_pipeline pipeline = {.strips = MJ_CONSUMER_STRIPS * c->consumers,
                                  .stage_extra = MJ_HOPPER_STAGE_CONTROL_BYTES,
                                  .extra = MJ_HOPPER_CONTROL_BYTES + optional.scales_at,
                                  .most_depth = problem->shape.packed            ? MOST_DEPTH
                                                : is_slow || (is_light && is_ss) ? 2
                                                                                 : 1,
                                  .most_stages = MOST_STAGES,
                                  /* Every pipeline counts the rows' scales itself. */
                                  .k_block_extra =
                                      optional.scale_bytes - mj_row_scales_bytes(problem, c->rows),
                                  .is_slow = is_slow};
    return mj_configure_pipeline(problem, c, pipeline, step);
}

/* Reserves the minimum of store buffers, sizes the pipeline, then spends leftover smem on more
 * buffers. */
static moejit_status divide_smem(const mj_problem *problem, mj_config *c, mj_step *step)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    const mj_store_buffers box = mj_hopper_policy_of(c)->store_buffers(problem, c);
    MJ_TRY(choose_pipeline(problem, c, optional_parts(problem, c, box, box.fewest), step));

    const uint32_t limit = mj_shared_per_block(problem->target, c->blocks);
    const uint32_t one_more = optional_parts(problem, c, box, 1).maxima_at; /* for every warp */
    uint32_t buffers = box.fewest;
    for (; buffers < box.most && step->spec.shared_bytes + one_more <= limit; buffers++)
        step->spec.shared_bytes += one_more;

    if (box.rows && mj_is_plain_16_bit_output(problem) && d->output_rows == MOEJIT_ROWS_POSITION &&
        d->grouping != MOEJIT_GROUPING_LISTS)
        step->output = (mj_box){box.line_bytes / 2, box.rows,
                                box.line_bytes == 128 ? MJ_CU_TENSOR_MAP_SWIZZLE_128B
                                                      : MJ_CU_TENSOR_MAP_SWIZZLE_64B};
    mj_define(&step->spec, "OUTPUT_BOX", box.rows);
    mj_define(&step->spec, "OUTPUT_LINE", box.line_bytes);
    mj_define(&step->spec, "STORE_BUFFERS", buffers);
    mj_define(&step->spec, "OUTPUT_MAPPED", step->output.lines != 0);
    return MOEJIT_OK;
}

moejit_status mj_hopper_lay_out(const mj_problem *problem, mj_config *c, mj_step *step)
{
    choose_input_boxes(problem, c, step);
    return divide_smem(problem, c, step);
}
