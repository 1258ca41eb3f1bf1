/* Launching a GEMM's steps. */
#include "gemm/candidates.h"

/* This many CTAs fill a GPU. More would add work, since each CTA scans all the destinations. */
enum { SCATTER_CTAS = 256 };

typedef struct run {
    const mj_gemm_shape *shape;
    mj_queue *queue;
    const moejit_gemm_args *args;
    const mj_gemm_params *given;
    mj_workspace layout;
    char *workspace;
} run;

/* The tiles that cover one block of a block-padded list. */
static uint64_t tiles_per_block(const moejit_gemm_desc *d, const mj_step *step)
{
    return mj_ceil_div(d->block_rows, step->grid.tile_rows) * step->grid.columns *
           mj_or(step->grid.k_parts, 1);
}

uint64_t mj_gemm_tiles(const mj_gemm_shape *shape, const mj_step *step, uint64_t rows)
{
    const moejit_gemm_desc *d = &shape->desc;
    const uint64_t tile_rows = step->grid.tile_rows,
                   across = step->grid.columns * mj_or(step->grid.k_parts, 1);
    if (shape->fusion.unsorted)
        return rows / mj_or(step->grid.tile_routes, 1) * across;
    if (d->block_rows)
        return mj_most_positions(d, rows) / d->block_rows * tiles_per_block(d, step);
    if (d->rows || mj_groupings[d->grouping].is_batched)
        return d->experts * mj_ceil_div(rows / d->experts, tile_rows) * across;
    return mj_most_tiles(rows, d->experts + (d->grouping == MOEJIT_GROUPING_SORTED), tile_rows) *
           across;
}

static moejit_status launch(const run *r, const mj_step *step, uint64_t ctas,
                            mj_gemm_params *params)
{
    params->blocks = (uint32_t)ctas;
    if (r->shape->desc.block_rows)
        params->tiles_per_block = (uint32_t)tiles_per_block(&r->shape->desc, step);
    return mj_enqueue(r->queue, step, ctas, params);
}

/* Launches the pass that copies `p.input` to the workspace at `at`, and describes the copy in
 * `*copy`. */
static moejit_status prepare(const run *r, const mj_step *step, mj_gemm_params p, uint32_t type,
                             uint64_t at, mj_strided *copy)
{
    const moejit_gemm_desc *d = &r->shape->desc;
    const uint64_t k = mj_prepared_k(r->shape, r->args->tokens), stride = k * mj_type_bytes(type);
    *copy = p.output =
        (mj_strided){r->workspace + at, stride,
                     mj_groupings[d->grouping].is_batched ? (uint64_t)p.batch_rows * stride : 0};
    return launch(r, step,
                  d->rows
                      ? mj_ceil_div((uint64_t)p.batch_rows, step->grid.tile_rows) * (k / MJ_K_UNIT)
                      : mj_gemm_tiles(r->shape, step, (uint64_t)p.rows),
                  &p);
}

static moejit_status copy_tokens(run r, const mj_step *step, uint32_t type, mj_strided *copy)
{
    const mj_gemm_shape dense = mj_shape_of_tokens(r.shape);
    mj_gemm_params p = *r.given;
    p.rows = p.batch_rows;
    p.min_rows = 0;
    r.shape = &dense;
    return prepare(&r, step, p, type, r.layout.input_at, copy);
}

static moejit_status prepare_operands(const run *r, const mj_candidate *candidate,
                                      const mj_gemm_path *path, mj_gemm_params *p)
{
    if (path->copies_tokens)
        return copy_tokens(*r, &candidate->steps[0], path->input.type, &p->input);
    if (path->prepares_input)
        MJ_TRY(prepare(r, &candidate->steps[0], *r->given, path->input.type, r->layout.input_at,
                       &p->input));
    if (!path->prepares_weights)
        return MOEJIT_OK;
    mj_gemm_params swapped = *r->given;
    swapped.input = swapped.weights;
    swapped.input_scales = swapped.weight_scales;
    swapped.batch_rows = (int32_t)r->shape->layout.n;
    return prepare(r, &candidate->steps[1], swapped, path->weights.type, r->layout.weights_at,
                   &p->weights);
}

/* The shape of a tensor map. Dimensions run from the innermost out, and the innermost has no
 * stride. */
typedef struct view {
    uint32_t rank, box[5];
    uint64_t sides[5], strides[4];
} view;

static view plain_view(mj_box box, const mj_operand *operand, mj_extent extent, const mj_strided *m)
{
    return (view){
        3,
        {box.along, box.lines, 1},
        {extent.line_bytes / mj_type_bytes(operand->type), extent.lines, mj_or(extent.matrices, 1)},
        {m->stride, mj_or(m->expert_stride, m->stride)}};
}

/* For gate and up stored in halves. With this view, TMA loads 8 rows of the gate, then the same 8
 * rows of up, and so on, so that each half-strip holds matching rows of both. */
static view in_halves(view v)
{
    const uint32_t each = 8;
    const uint64_t half = v.sides[1] / 2, row = v.strides[0];
    return (view){5,
                  {v.box[0], each, 2, v.box[1] / (2 * each), 1},
                  {v.sides[0], each, 2, half / each, v.sides[2]},
                  {row, half * row, each * row, v.strides[1]}};
}

static moejit_status encode_map(const run *r, mj_box box, const mj_operand *operand, view v,
                                void *data, mj_tensor_map *map)
{
    static const uint32_t steps[] = {1, 1, 1, 1, 1};
    if (!box.lines)
        return MOEJIT_OK;
    return MJ_CU(r->queue->device->cu, cuTensorMapEncodeTiled, (mj_cuda_tensor_map *)map,
                 mj_type_bytes(operand->type) == 2 ? MJ_CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                   : MJ_CU_TENSOR_MAP_DATA_TYPE_UINT8,
                 v.rank, data, v.sides, v.strides, v.box, steps, 0, box.swizzle,
                 MJ_CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 0);
}

static moejit_status encode_maps(const run *r, const mj_step *step, const mj_gemm_path *path,
                                 mj_mapped_params *p)
{
    const moejit_gemm_desc *d = &r->shape->desc;
    mj_extents e = mj_extents_of(r->shape, r->args->tokens);
    const uint64_t k = mj_prepared_k(r->shape, r->args->tokens);
    const uint64_t rows = e.input.matrices || d->rows ? e.input.rows : (uint64_t)p->gemm.rows;
    if (path->prepares_input)
        e.input = mj_extent_of(&path->input, e.input.matrices, rows, k);
    if (path->prepares_weights)
        e.weights = mj_extent_of(&path->weights, 0, e.weights.rows, k);
    const mj_gemm_params *g = &p->gemm;
    const view weights = plain_view(step->weights, &path->weights, e.weights, &g->weights);
    MJ_TRY(encode_map(r, step->weights, &path->weights,
                      r->shape->fusion.gating == MJ_GATE_HALVES ? in_halves(weights) : weights,
                      g->weights.data, &p->weights));
    MJ_TRY(encode_map(r, step->input, &path->input,
                      plain_view(step->input, &path->input, e.input, &g->input), g->input.data,
                      &p->input));
    return encode_map(r, step->output, &path->output,
                      plain_view(step->output, &path->output, e.output, &g->output), g->output.data,
                      &p->output);
}

/* Whether to load the weights with `evict_first`, which leaves L2 to the rows that several tiles
 * read. That needs weights that are read once, as they are if an average expert's rows fit one
 * tile. The kernel must also use each 256-byte fetch at once, or L2 would evict the rest and fetch
 * it again. Pairing stages for that purpose slows the kernel a little, which pays only in a layer
 * whose terms then stay in L2 until the combine. */
static bool streams_weights(const mj_gemm_shape *shape, const mj_step *step,
                            const mj_gemm_params *p)
{
    const bool is_aligned = ((uintptr_t)p->weights.data | p->weights.stride) % 256 == 0;
    const bool uses_fetches =
        step->grid.loads_whole_fetches || (step->grid.pairs_stages && p->links.terms_fit_l2);
    return uses_fetches && (shape->packed || is_aligned) &&
           (uint64_t)p->rows <= (uint64_t)shape->desc.experts * step->grid.tile_rows;
}

static moejit_status launch_main(const run *r, const mj_step *step, const mj_gemm_path *path,
                                 mj_mapped_params *p)
{
    const uint64_t each = mj_or(step->grid.tile_ctas, 1);
    uint64_t tiles = mj_ceil_div(mj_gemm_tiles(r->shape, step, (uint64_t)p->gemm.rows),
                                 (uint64_t)p->gemm.tile_step);
    const moejit_gemm_desc *d = &r->shape->desc;
    if (d->block_rows && step->grid.spans_list)
        tiles = mj_ceil_div((uint64_t)p->gemm.slots, d->block_rows) * tiles_per_block(d, step);
    if (step->grid.resident)
        tiles = mj_min(
            tiles,
            mj_max((uint64_t)step->grid.resident * r->queue->device->multiprocessors / each, 1));
    if (step->weights.lines || step->input.lines)
        MJ_TRY(encode_maps(r, step, path, p));
    p->gemm.streams_weights = streams_weights(r->shape, step, &p->gemm);
    mj_handover *handover = &p->gemm.links.handover;
    *handover = (mj_handover){step->grid.hands_over ? handover->given : 0, r->queue->handed_over};
    MJ_TRY(launch(r, step, tiles * each, &p->gemm));
    r->queue->handed_over = handover->given;
    return MOEJIT_OK;
}

static moejit_status scatter(const run *r, const mj_step *step, const mj_gemm_params *main)
{
    const uint64_t destinations = mj_or(r->args->destination_rows, r->args->tokens);
    const uint64_t cta_rows = mj_min(mj_ceil_div(destinations, SCATTER_CTAS), 32);
    mj_scatter_params p = {.partials = main->output.data,
                           .stride = main->output.stride,
                           .slice_stride = main->slice_stride,
                           .written = main->written,
                           .destinations = r->args->destinations,
                           .next = (int32_t *)(r->workspace + r->layout.next_at),
                           .output = r->given->output.data,
                           .output_stride = r->given->output.stride,
                           .rows = main->rows,
                           .output_rows = (int32_t)destinations,
                           .block_rows = (int32_t)cta_rows};
    return mj_enqueue(r->queue, step, mj_ceil_div(destinations, cta_rows), &p);
}

static moejit_status reduce(const run *r, const mj_step *step, const mj_gemm_params *main)
{
    mj_gemm_params p = *r->given;
    p.input = main->output;
    p.slice_stride = main->slice_stride;
    return launch(r, step, mj_gemm_tiles(r->shape, step, (uint64_t)p.rows), &p);
}

moejit_status mj_gemm_launch(const mj_gemm_shape *shape, const mj_candidate *candidate,
                             const moejit_gemm_args *args, const mj_gemm_params *params,
                             mj_queue *queue)
{
    const run r = {shape,          queue, args, params, mj_workspace_of(shape, args->tokens),
                   args->workspace};
    const mj_gemm_path path = mj_gemm_path_of(shape, candidate->loop);
    const mj_step *main = &candidate->steps[candidate->main];
    mj_mapped_params p;
    p.gemm = *params;
    if (mj_has_partials(shape)) {
        p.gemm.output = (mj_strided){r.workspace + r.layout.partials_at, r.layout.partial_stride,
                                     (uint64_t)params->batch_rows * r.layout.partial_stride};
        p.gemm.slice_stride = r.layout.slice_stride;
    }
    if (shape->desc.scatter_add) {
        p.gemm.written = (uint8_t *)r.workspace + r.layout.written_at;
        MJ_TRY(mj_fill(queue->device, p.gemm.written, 0, (uint64_t)params->rows, args->stream));
    }
    MJ_TRY(prepare_operands(&r, candidate, &path, &p.gemm));
    MJ_TRY(launch_main(&r, main, &path, &p));
    if (!mj_has_partials(shape))
        return MOEJIT_OK;
    return shape->desc.scatter_add ? scatter(&r, main + 1, &p.gemm) : reduce(&r, main + 1, &p.gemm);
}
