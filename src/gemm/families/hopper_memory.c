/* The hopper family's shared memory, and the boxes that tensor copies move in and out of it. */
#include "gemm/families/hopper.h"

enum { MOST_DEPTH = 4, MOST_STAGES = 8, TILE_AND_BARRIER_BYTES = 64 };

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
    if (mj_hopper_maps_input(problem))
        step->input = (mj_box){k_block, c->rows > 64 ? mj_alignment_of(c->rows, 32) : c->step,
                               MJ_CU_TENSOR_MAP_SWIZZLE_128B};
    mj_define(&step->spec, "WEIGHT_BOX", path->weights.by_column ? MJ_STRIP : step->weights.lines);
    mj_define(&step->spec, "INPUT_BOX", step->input.lines);
}

/* Whether three stages leave little room for output. */
static bool is_tight(const mj_config *c)
{
    return c->rows > 144 && c->depth > 1;
}

/* The boxes in which a warp stages its output. There are none if it stores from registers. */
typedef struct store_buffers {
    uint32_t rows, line_bytes, in_tile, fewest;
} store_buffers;

static bool is_plain_16_bit(const mj_problem *problem)
{
    const mj_operand *o = &problem->path.output;
    return !problem->shape.fusion.gating && moejit_type_bits(o->type) == 16 && !o->by_column &&
           o->alignment == 16 && problem->shape.layout.n % 8 == 0;
}

static store_buffers choose_store_buffers(const mj_problem *problem, const mj_config *c)
{
    if (mj_is_flipped(c)) {
        const uint32_t bytes = 4 * MJ_STRIP * mj_type_bytes(problem->path.output.type) /
                               (problem->shape.layout.n / mj_outputs(&problem->shape));
        const uint32_t line = (uint32_t)mj_min(bytes, 128);
        return (store_buffers){16, line, c->rows / MJ_SLICE_ROWS * bytes / line, 1};
    }
    if (problem->shape.packed || !is_plain_16_bit(problem))
        return (store_buffers){0, 2 * MJ_STRIP};
    const uint32_t rows = mj_alignment_of(c->rows, is_tight(c) ? 16 : 32), sure = is_tight(c) ? 16
                                                                                  : c->rows > 128
                                                                                      ? 32
                                                                                      : 64;
    return (store_buffers){rows, 2 * MJ_STRIP, c->rows / rows,
                           (uint32_t)mj_max(mj_min(c->rows / 2, sure) / rows, 1)};
}

/* Staged output is sure of its fewest boxes, and then takes what the ring leaves. */
static moejit_status share_out_memory(const mj_problem *problem, mj_config *c, mj_step *step)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    const store_buffers box = choose_store_buffers(problem, c);
    const uint32_t strips = 4 * c->consumers, slot_bytes = strips * box.rows * box.line_bytes;
    /* Other blocks' parts of K, or each row's maximum in each strip. */
    const uint32_t parts_bytes =
        mj_scale_strips(&problem->shape)
            ? strips * c->rows * 4
            : (uint32_t)mj_ceil_div(strips, c->split) * (c->split - 1) * c->rows * 4 * MJ_STRIP;
    uint32_t slots = box.fewest;
    const bool is_ss = mj_hopper_is_ss(problem);
    const bool is_slow = is_ss && mj_has_short_spans(problem) && c->consumers > 1 && c->rows <= 96;
    const bool is_light = c->rows <= (mj_has_short_spans(problem) && c->consumers == 1 ? 64 : 32);
    /* The weights' scales, as gemm/families/hopper/flipped_scales.cuh stages them. */
    const uint32_t group_bytes =
        mj_is_flipped(c) ? 4 * 8 * c->consumers * mj_k_block_size(problem) / mj_span(problem) : 0;
    const mj_pipeline pipeline = {.strips = strips,
                                  .stage_extra = TILE_AND_BARRIER_BYTES,
                                  .extra = 16 + parts_bytes + slots * slot_bytes,
                                  .most_depth = problem->shape.packed            ? MOST_DEPTH
                                                : is_slow || (is_light && is_ss) ? 2
                                                                                 : 1,
                                  .most_stages = MOST_STAGES,
                                  .k_block_extra = group_bytes,
                                  .is_slow = is_slow};
    MJ_TRY(mj_configure_pipeline(problem, c, pipeline, step));
    for (; slots < box.in_tile &&
           step->spec.shared_bytes + slot_bytes <= mj_shared_per_block(problem->target, c->blocks);
         slots++)
        step->spec.shared_bytes += slot_bytes;

    if (box.rows && is_plain_16_bit(problem) && d->output_rows == MOEJIT_ROWS_POSITION &&
        d->grouping != MOEJIT_GROUPING_LISTS)
        step->output = (mj_box){box.line_bytes / 2, box.rows,
                                box.line_bytes == 128 ? MJ_CU_TENSOR_MAP_SWIZZLE_128B
                                                      : MJ_CU_TENSOR_MAP_SWIZZLE_64B};
    mj_define(&step->spec, "OUTPUT_BOX", box.rows);
    mj_define(&step->spec, "OUTPUT_LINE", box.line_bytes);
    mj_define(&step->spec, "STORE_BUFFERS", slots);
    mj_define(&step->spec, "OUTPUT_MAPPED", step->output.lines != 0);
    mj_define(&step->spec, "OPTIONAL_BYTES",
              slots * slot_bytes + parts_bytes +
                  c->stages * c->depth * (mj_row_scales_bytes(problem, c->rows) + group_bytes));
    return MOEJIT_OK;
}

moejit_status mj_hopper_lay_out(const mj_problem *problem, mj_config *c, mj_step *step)
{
    choose_input_boxes(problem, c, step);
    return share_out_memory(problem, c, step);
}
