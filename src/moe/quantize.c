/* The op that quantizes activations to 8 bits. */
#include "moe/ops.h"

#include <stdio.h>

enum { THREADS = 256, THREAD_COLUMNS = 16 };

typedef struct quantize_plan {
    moejit_plan base;
    mj_quantize_shape shape;
} quantize_plan;

const mj_quantize_shape *mj_quantize_shape_of(const moejit_plan *plan)
{
    return &((const quantize_plan *)plan)->shape;
}

/* A scale for the whole tensor takes a first launch to find its largest magnitude, unless the
 * caller gives the scale. */
static bool needs_maxima(const moejit_quantize_desc *d)
{
    return d->recipe == MOEJIT_RECIPE_TENSOR && !d->given_scale;
}

/* Without block scales, each thread takes up to two runs of a row's columns, if the row allows. */
static uint32_t row_threads(const moejit_quantize_desc *d)
{
    return mj_power_of_two_in(mj_min(mj_max((d->k - 1) / THREAD_COLUMNS, 1), THREADS));
}

static void add_step(const moejit_plan *plan, const char *job, mj_candidate *candidate)
{
    const mj_quantize_shape *shape = mj_quantize_shape_of(plan);
    const moejit_quantize_desc *d = &shape->desc;
    candidate->main = candidate->step_count++;
    mj_step *step = &candidate->steps[candidate->main];

    step->spec =
        (mj_spec){.file = "moe/quantize.cu", .threads = THREADS, .shared_bytes = THREADS / 32 * 4};
    snprintf(step->spec.name, sizeof step->spec.name, "moejit_quantize_%s_%s_%s_%s_k%u", job,
             moejit_type_name(d->input_type), moejit_type_name(d->output_type),
             mj_recipes[d->recipe].name, d->k);
    mj_define_text(&step->spec, "JOB", job);
    mj_define(&step->spec, "K", d->k);
    mj_define(&step->spec, "COLUMNS", THREAD_COLUMNS);
    mj_define(&step->spec, "ROW_THREADS", row_threads(d));
    mj_define(&step->spec, "BLOCK_K", mj_or(mj_scale_block_k(&shape->output), THREAD_COLUMNS));
    mj_define_text(&step->spec, "SCALE", moejit_type_name(mj_scales_type(&shape->output)));
    mj_define_matrix(&step->spec, "INPUT_MATRIX", &shape->input);
    mj_define_matrix(&step->spec, "OUTPUT_MATRIX", &shape->output);
}

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    const mj_quantize_shape *shape = mj_quantize_shape_of(plan);
    (void)tokens;
    *candidate = (mj_candidate){0};
    snprintf(candidate->config, sizeof candidate->config, "%s", config);
    if (needs_maxima(&shape->desc))
        add_step(plan, "maxima", candidate);
    add_step(plan,
             shape->output.has_blocks     ? "blocks"
             : shape->desc.given_scale    ? "given"
             : needs_maxima(&shape->desc) ? "tensor"
                                          : "rows",
             candidate);
    return MOEJIT_OK;
}

static uint64_t workspace_bytes(const moejit_plan *plan, uint32_t tokens)
{
    return tokens && needs_maxima(&mj_quantize_shape_of(plan)->desc) ? 4 * MJ_MOST_MAXIMA : 0;
}

static const mj_op quantize_op = {.name = "quantize",
                                  .propose = mj_propose_only,
                                  .build = build,
                                  .workspace_bytes = workspace_bytes};

moejit_status mj_plan_quantize(moejit_context *context, const moejit_quantize_desc *desc,
                               moejit_plan **plan)
{
    mj_quantize_shape shape;
    MJ_TRY(mj_quantize_shape_init(&shape, desc));
    MJ_TRY(mj_plan_create(context, &quantize_op, sizeof(quantize_plan), plan));
    ((quantize_plan *)*plan)->shape = shape;
    return MOEJIT_OK;
}

moejit_status mj_quantize_enqueue(moejit_plan *plan, mj_quantize_params params, mj_queue *queue)
{
    const mj_quantize_shape *shape = mj_quantize_shape_of(plan);
    const uint64_t block_k = mj_scale_block_k(&shape->output);
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_candidate(plan, params.rows, queue->stream, &candidate));
    params.ctas = params.maxima_count;
    if (candidate->main)
        MJ_TRY(mj_enqueue(queue, candidate->steps, params.ctas, &params));
    const uint64_t ctas = block_k ? mj_ceil_div(params.rows * mj_round_up(shape->desc.k, block_k),
                                                (uint64_t)THREADS * THREAD_COLUMNS)
                                  : mj_ceil_div(params.rows, THREADS / row_threads(&shape->desc));
    params.ctas = (uint32_t)ctas;
    return mj_enqueue(queue, &candidate->steps[candidate->main], ctas, &params);
}

moejit_status moejit_quantize(moejit_plan *plan, const moejit_quantize_args *args)
{
    moejit_quantize_args a;
    mj_quantize_params params;
    MJ_TRY(mj_plan_expect(plan, &quantize_op));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_quantize_args"));
    const mj_quantize_shape *shape = mj_quantize_shape_of(plan);
    MJ_TRY(mj_quantize_params_init(shape, &a, &params));
    if (!a.rows)
        return MOEJIT_OK;
    MJ_TRY(
        mj_check_workspace(a.workspace, a.workspace_bytes, workspace_bytes(plan, a.rows), a.rows));
    mj_queue queue = mj_queue_of(&plan->context->jit, a.stream);
    return mj_quantize_enqueue(plan, params, &queue);
}
