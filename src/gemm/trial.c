/* Checking a GEMM's candidates against the generic kernel, and timing those that agree with it. */
#include "gemm/trial.h"

#include "gemm/candidates.h"
#include "gemm/passes/compare.h"
#include "gemm/workload.h"
#include "util/numbers.h"

#include <math.h>
#include <stdio.h>

enum {
    REFERENCE_TILES = 2048, /* the generic family is slow, so it computes a sample */
    COMPARE_THREADS = 256,
    COMPARE_CTAS = 256,
    COMPARE_WARPS = COMPARE_CTAS * COMPARE_THREADS / 32,
    POISON = 0xff, /* NaN in every output type */
};

/* Beyond so many rows an expert, or so many bytes of weights, the launches are long. Their overlap
 * then matters too little to repay the partner's memory and time. */
enum { MOST_PAIRED_ROWS = 64, MOST_PAIRED_BYTES = 1536 << 20 };

/* A GEMM with its operands. */
typedef struct entrant {
    const mj_candidate *candidate;
    mj_gemm_shape shape;
    mj_workload workload;
} entrant;

typedef struct trial {
    const moejit_context *context;
    const mj_device *device;
    const mj_kernel *compare;
    mj_timer timer;
    entrant own, partner;
    /* Those two in the order of their launches. Without a partner, `second` is NULL. */
    entrant *first, *second;
    mj_compare_params compared;
    void *reference, *sums;
} trial;

bool mj_trial_pairs(const mj_pairing *pairing, uint32_t tokens)
{
    if (!pairing->up)
        return false;
    const uint64_t rows = mj_rows_of(&pairing->up->desc, tokens),
                   experts = pairing->up->desc.experts,
                   each = pairing->up->layout.expert_bytes + pairing->down->layout.expert_bytes;
    return rows <= MOST_PAIRED_ROWS * experts && mj_min(rows, experts) * each <= MOST_PAIRED_BYTES;
}

moejit_status mj_trial_helpers(const mj_problem *problem, uint32_t tokens,
                               mj_candidate helpers[MJ_HELPERS])
{
    const mj_gemm_shape *shape = &problem->shape;
    const char *type = moejit_type_name(
        mj_or(shape->fusion.sum_type, mj_gemm_path_of(shape, MJ_LOOP_SCALAR).output.type));
    helpers[MJ_COMPARER] = (mj_candidate){
        .step_count = 1,
        .steps = {{.spec = {.file = "gemm/passes/compare.cu", .threads = COMPARE_THREADS}}}};
    mj_spec *compare = &helpers[MJ_COMPARER].steps[0].spec;
    snprintf(compare->name, sizeof compare->name, "moejit_compare_%s", type);
    mj_define_text(compare, "OUTPUT", type);
    mj_problem any_order = *problem;
    any_order.shape.fusion.invariant = false;
    return mj_gemm_build(&any_order, tokens, "generic", &helpers[MJ_REFERENCE]);
}

static moejit_status launch(const entrant *e, size_t index, uint64_t tile_step, mj_queue *queue)
{
    const mj_workload *w = &e->workload;
    const moejit_gemm_args args = mj_workload_args(w, index % w->launches, queue->stream);
    mj_gemm_params params;
    MJ_TRY(mj_gemm_params_init(w->shape, &args, &params));
    queue->most_ctas = e->candidate->loop != MJ_LOOP_SCALAR ? w->shape->fusion.most_ctas : 0;
    params.tile_step = (int32_t)tile_step;
    params.links = w->links;
    /* The first expert stands in for a shared one. */
    params.links.shared = (mj_shared_linear){params.weights, params.weight_scales, params.bias};
    return mj_gemm_launch(w->shape, e->candidate, &args, &params, queue);
}

static moejit_status enqueue(void *data, size_t index, mj_stream stream)
{
    const trial *t = data;
    mj_queue queue = mj_queue_of(&t->context->jit, stream);
    MJ_TRY(launch(t->first, index, 1, &queue));
    return t->second ? launch(t->second, index, 1, &queue) : MOEJIT_OK;
}

/* Fills the output and the workspace with NaNs first, so that whatever a candidate leaves unwritten
 * is noticed. */
static moejit_status launch_poisoned(const trial *t, uint64_t tile_step)
{
    const mj_workload *w = &t->own.workload;
    MJ_TRY(mj_fill(t->device, w->args.output, POISON, w->output_bytes, t->timer.stream));
    MJ_TRY(mj_fill(t->device, w->args.workspace, POISON, w->args.workspace_bytes, t->timer.stream));
    const mj_strided *sums = &w->links.terms.output;
    MJ_TRY(mj_fill(t->device, sums->data, POISON, w->tokens * sums->stride, t->timer.stream));
    mj_queue queue = mj_queue_of(&t->context->jit, t->timer.stream);
    return launch(&t->own, 0, tile_step, &queue);
}

/* What the main loop writes: the output, each token's sum if it combines, or the f32 partial
 * results that a later pass adds up. */
static mj_compare_params written_by_main(const mj_workload *w)
{
    const moejit_gemm_desc *d = &w->shape->desc;
    const mj_workspace layout = mj_workspace_of(w->shape, w->tokens);
    if (w->shape->fusion.fuses_combine)
        return (mj_compare_params){.candidate = w->links.terms.output.data,
                                   .rows = w->tokens,
                                   .columns = d->weights.n,
                                   .stride = w->links.terms.output.stride};
    if (mj_has_partials(w->shape))
        return (mj_compare_params){.candidate = (char *)w->args.workspace + layout.partials_at,
                                   .rows = d->split_k * mj_rows_of(d, w->tokens),
                                   .columns = d->weights.n,
                                   .stride = layout.partial_stride};
    return (mj_compare_params){.candidate = w->args.output,
                               .rows = w->output_bytes / w->args.output_stride,
                               .columns = w->extents.output.length,
                               .stride = w->args.output_stride};
}

static moejit_status run_reference(trial *t, const mj_candidate *generic)
{
    const mj_workload *w = &t->own.workload;
    const uint64_t tiles = mj_gemm_tiles(w->shape, &generic->steps[generic->main],
                                         mj_rows_of(&w->shape->desc, w->tokens));
    t->compared = written_by_main(w);
    const uint64_t bytes = t->compared.rows * t->compared.stride;
    MJ_TRY(mj_context_borrow(w->context, bytes, &t->reference));
    MJ_TRY(mj_context_borrow(w->context, COMPARE_WARPS * sizeof(mj_compare_sums), &t->sums));
    t->compared.reference = t->reference;
    t->compared.sums = t->sums;
    t->own.candidate = generic;
    /* The sample takes every n-th tile. An odd n reaches every column of tiles when their count is
     * a power of two. A token's sum needs all of its tiles. */
    MJ_TRY(launch_poisoned(t, w->shape->fusion.fuses_combine ? 1 : tiles / REFERENCE_TILES | 1));
    return mj_copy(t->device, t->reference, t->compared.candidate, bytes, t->timer.stream);
}

/* The candidate's relative error; infinite if it left a number unwritten or not finite. */
static moejit_status measure_error(trial *t, double *error)
{
    const uint64_t ctas = mj_min(COMPARE_CTAS, mj_ceil_div(t->compared.rows, COMPARE_THREADS / 32));
    mj_compare_sums sums[COMPARE_WARPS];
    MJ_TRY(launch_poisoned(t, 1));
    MJ_TRY(mj_launch(t->device, t->compare, ctas, &t->compared, t->timer.stream));
    MJ_TRY(mj_copy_now(t->device, sums, t->sums, ctas * COMPARE_THREADS / 32 * sizeof *sums,
                       t->timer.stream));

    double squares = 0, reference = 0, not_finite = 0;
    for (size_t i = 0; i < ctas * COMPARE_THREADS / 32; i++) {
        squares += sums[i].error;
        reference += sums[i].reference;
        not_finite += sums[i].not_finite;
    }
    *error = not_finite > 0 ? INFINITY : squares > 0 ? sqrt(squares / reference) : 0;
    return MOEJIT_OK;
}

static moejit_status enter_candidates(trial *t, const mj_candidate *candidates, mj_race *race)
{
    /* The reference's output is rounded too, so the two may differ by both their errors. */
    const double bound = 2 * mj_gemm_error_bound(t->own.workload.shape);
    size_t sound = 0;
    for (size_t i = 0; i < race->count; i++) {
        double error;
        t->own.candidate = &candidates[i];
        if (!t->own.candidate->step_count)
            continue;
        MJ_TRY(measure_error(t, &error));
        if (error <= bound) {
            MJ_TRY(mj_timer_capture(&t->timer, enqueue, t, t->own.workload.launches,
                                    &race->graphs[i]));
            sound++;
        } else {
            mj_log(&t->context->reporter, MOEJIT_LOG_WARNING,
                   "%s is wrong (relative error %.2g), and sits out", t->own.candidate->config,
                   error);
        }
    }
    return sound ? MOEJIT_OK
                 : mj_fail(MOEJIT_ERR_DRIVER, "no candidate agrees with the generic kernel");
}

static moejit_status make_operands(const trial *t, entrant *e, const mj_gemm_shape *shape,
                                   uint32_t tokens)
{
    const mj_rotation rotation = {.cold_bytes = 4ul * t->device->l2_bytes,
                                  .fewest_launches = 1,
                                  .most_launches = 64,
                                  .compacts = true};
    /* A bucket is tuned at its bound, which may be above the plan's max_tokens. */
    e->shape = *shape;
    e->shape.desc.max_tokens = 0;
    return mj_workload_create(&e->workload, t->context, &e->shape, tokens, rotation,
                              t->timer.stream);
}

/* Links the two GEMMs as their layer would. Each has operands of its own, as only their timing
 * matters. Without the memory for the partner's, the candidates race alone. */
static moejit_status add_partner(trial *t, const mj_pairing *pairing, bool is_up)
{
    const moejit_status status =
        make_operands(t, &t->partner, is_up ? pairing->down : pairing->up, t->own.workload.tokens);
    if (status != MOEJIT_OK)
        return status == MOEJIT_ERR_NO_MEMORY ? MOEJIT_OK : status;
    t->first = is_up ? &t->own : &t->partner;
    t->second = is_up ? &t->partner : &t->own;
    mj_gemm_links *up = &t->first->workload.links, *down = &t->second->workload.links;
    up->handover.given = pairing->handed_experts;
    up->terms_fit_l2 = down->terms_fit_l2 =
        t->second->workload.output_bytes <= MJ_RESIDENT_TERM_BYTES;
    down->early = true;
    return MOEJIT_OK;
}

static moejit_status run_trial(trial *t, const mj_gemm_shape *shape, const mj_pairing *pairing,
                               uint32_t tokens, const mj_candidate *candidates,
                               const mj_candidate *generic, mj_race *race)
{
    MJ_TRY(mj_timer_open(&t->timer, t->device));
    MJ_TRY(make_operands(t, &t->own, shape, tokens));
    MJ_TRY(run_reference(t, generic));
    if (t->partner.candidate->step_count)
        MJ_TRY(add_partner(t, pairing, shape == pairing->up));

    MJ_TRY(enter_candidates(t, candidates, race));
    /* With a partner, the times cover both GEMMs, so the same gain is a smaller share of them. */
    MJ_TRY(mj_race_run(&t->timer, t->second ? 1.005 : 1.01, race));
    for (size_t i = 0; i < race->count; i++)
        race->microseconds[i] /= t->own.workload.launches;
    return MOEJIT_OK;
}

moejit_status mj_trial_run(const moejit_context *context, const mj_gemm_shape *shape,
                           const mj_pairing *pairing, uint32_t tokens,
                           const mj_candidate *candidates, const mj_candidate helpers[MJ_HELPERS],
                           mj_race *race)
{
    trial t = {.context = context,
               .device = &context->device,
               .compare = helpers[MJ_COMPARER].steps[0].kernel,
               .partner.candidate = &helpers[MJ_PARTNER],
               .first = &t.own};
    const moejit_status status =
        run_trial(&t, shape, pairing, tokens, candidates, &helpers[MJ_REFERENCE], race);
    for (size_t i = 0; i < race->count; i++)
        mj_timer_discard(&t.timer, race->graphs[i]);
    mj_timer_close(&t.timer); /* waits for the stream, so the memory can be freed */
    mj_context_return(context, t.sums);
    mj_context_return(context, t.reference);
    mj_workload_destroy(&t.partner.workload);
    mj_workload_destroy(&t.own.workload);
    return status;
}
