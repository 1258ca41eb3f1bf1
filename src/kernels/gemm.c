#include "kernels/gemm.h"

#include "kernels/config.h"
#include "kernels/sorted.h"

#include <stdio.h>
#include <string.h>

enum { PREPARE_THREADS = 256 };

/* In rows per expert: skinny is the default up to the first, and is tried up to the second. */
static const double skinny_default = 4, skinny_tried = 16, tiled_tried = 4;

static const char *const row_names[] = {"default", "token", "route", "position"};
static const char *const zero_names[] = {"none", "integer", "fraction", "offset"};

/* Main loops read activations in place only as aligned runs of 8 numbers, in the weights' order. */
static bool needs_prepare(const mj_gemm_shape *shape)
{
    const moejit_gemm_desc *d = &shape->desc;
    return shape->layout.columns_at || d->input_alignment < 16 || d->weights.k % 8;
}

static uint64_t prepared_stride(const mj_gemm_shape *shape)
{
    return mj_round_up(shape->layout.k, 8) * mj_type_bytes(shape->desc.input_type);
}

uint64_t mj_gemm_workspace_bytes(const mj_gemm_shape *shape, uint32_t tokens)
{
    return needs_prepare(shape)
               ? prepared_stride(shape) *
                     mj_most_positions(&shape->desc, mj_min((uint64_t)tokens * shape->desc.top_k,
                                                            MOEJIT_MAX_ROUTES))
               : 0;
}

static void define_problem(const mj_gemm_shape *shape, uint32_t input_rows, mj_spec *spec)
{
    const moejit_gemm_desc *d = &shape->desc;
    mj_define(spec, "EXPERTS", d->experts);
    mj_define(spec, "TOP_K", input_rows == MOEJIT_ROWS_TOKEN ? d->top_k : 1);
    mj_define(spec, "N", d->weights.n);
    mj_define(spec, "K", d->weights.k);
    mj_define_text(spec, "GROUPING", mj_groupings[d->grouping].name);
    mj_define(spec, "BLOCK_ROWS", d->block_rows);
    mj_define_text(spec, "INDEX", moejit_type_name(d->index_type));
    mj_define_text(spec, "INPUT", moejit_type_name(d->input_type));
    mj_define_text(spec, "INPUT_ROWS", row_names[input_rows]);
    mj_define_text(spec, "OUTPUT", moejit_type_name(d->output_type));
    mj_define_text(spec, "OUTPUT_ROWS", row_names[d->output_rows]);
    mj_define(spec, "OUTPUT_ALIGNMENT", d->output_alignment);
    mj_define_text(spec, "BIAS", moejit_type_name(d->bias_type));
    mj_define(spec, "ROUTER_WEIGHTS", d->router_weights);
}

static void define_weights(const mj_gemm_shape *shape, mj_spec *spec)
{
    const moejit_format *f = &shape->desc.weights.format;
    const mj_layout *l = &shape->layout;
    mj_define_text(spec, "ELEMENT", moejit_type_name(f->element));
    mj_define_text(spec, "SCALE", moejit_type_name(f->scale));
    mj_define_text(spec, "ZERO", zero_names[f->zero]);
    mj_define_text(spec, "ZERO_TYPE", moejit_type_name(mj_zero_type(f)));
    mj_define(spec, "SPAN", l->span);
    mj_define(spec, "PACKED", shape->desc.weights.layout != MOEJIT_LAYOUT_ROW_MAJOR);
    mj_define(spec, "WEIGHT_ALIGNMENT", shape->desc.weight_alignment);
    mj_define(spec, "UNIT_K", l->unit_k);
    mj_define(spec, "UNIT_BYTES", l->unit_bytes);
    mj_define(spec, "SCALES_AT", l->scales_at);
    mj_define(spec, "ZEROS_AT", l->zeros_at);
    mj_define(spec, "SUPER_SCALES_AT", l->super_scales_at);
    mj_define(spec, "SUPER_ZEROS_AT", l->super_zeros_at);
    mj_define(spec, "FACTORS_AT", l->factors_at);
}

static void name_kernel(const mj_gemm_shape *shape, const char *kind, mj_spec *spec)
{
    const moejit_gemm_desc *d = &shape->desc;
    snprintf(spec->name, sizeof spec->name, "moejit_%s_%s_%s_n%u_k%u", kind,
             mj_format_name(&d->weights.format).text, moejit_type_name(d->input_type), d->weights.n,
             d->weights.k);
    for (char *dash = spec->name; (dash = strchr(dash, '-'));)
        *dash = '_';
}

static void build_prepare(const mj_gemm_shape *shape, mj_step *step)
{
    step->spec.file = "gemm/prepare.cu";
    step->spec.threads = PREPARE_THREADS;
    step->grid = (mj_grid){.tile_rows = 8,
                           .columns = (uint32_t)mj_ceil_div(shape->layout.k, PREPARE_THREADS)};
    name_kernel(shape, "prepare", &step->spec);
    define_problem(shape, shape->desc.input_rows, &step->spec);
    mj_define_text(&step->spec, "DECODED", "none");
    mj_define(&step->spec, "COLUMNS_AT", shape->layout.columns_at);
}

static mj_load load_of(const mj_problem *problem, uint32_t tokens)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    const uint64_t rows = (uint64_t)tokens * d->top_k;
    mj_load load = {(double)rows / d->experts, (uint32_t)mj_min(rows, d->experts)};
    if (d->block_rows && load.rows_per_expert > d->block_rows) { /* each block stands alone */
        load.rows_per_expert = d->block_rows;
        load.active_experts = (uint32_t)(rows / d->block_rows);
    }
    return load;
}

static const char *declines(const mj_problem *problem, const mj_family *family)
{
    return problem->disabled & mj_family_bit(family) ? "the family is disabled"
                                                     : family->declines(problem);
}

static moejit_status build_main(const mj_problem *problem, mj_load load, mj_config *config,
                                mj_step *step)
{
    const mj_gemm_shape *shape = &problem->shape;
    const char *reason = declines(problem, config->family);
    if (reason)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s", reason);
    step->spec.file = config->family->file;
    name_kernel(shape, config->family->name, &step->spec);
    define_problem(shape, needs_prepare(shape) ? MOEJIT_ROWS_POSITION : shape->desc.input_rows,
                   &step->spec);
    define_weights(shape, &step->spec);
    MJ_TRY(config->family->configure(problem, load, config, step));
    mj_config_define(config, &step->spec);

    const uint32_t blocks = (uint32_t)mj_or(config->blocks, 1);
    if (blocks > 16 || blocks * step->spec.threads > mj_threads_per_multiprocessor(problem->target))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u blocks of %u threads don't fit a multiprocessor",
                       blocks, step->spec.threads);
    if (step->spec.shared_bytes > mj_shared_per_block(problem->target, blocks))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "it needs %u bytes of shared memory, and each of %u blocks can have %u",
                       step->spec.shared_bytes, blocks,
                       mj_shared_per_block(problem->target, blocks));
    return MOEJIT_OK;
}

moejit_status mj_gemm_build(const mj_problem *problem, uint32_t tokens, const char *config,
                            mj_candidate *candidate)
{
    mj_config knobs;
    *candidate = (mj_candidate){0};
    if (needs_prepare(&problem->shape))
        build_prepare(&problem->shape, &candidate->steps[candidate->step_count++]);
    moejit_status status = mj_config_parse(config, &knobs);
    if (status == MOEJIT_OK)
        status = build_main(problem, load_of(problem, tokens), &knobs,
                            &candidate->steps[candidate->step_count++]);
    if (status != MOEJIT_OK)
        return mj_fail(status, "config \"%s\" can't run this GEMM on %s: %s", config,
                       problem->target->name, moejit_last_error());
    mj_config_write(&knobs, candidate->config);
    return MOEJIT_OK;
}

/* Adds the family's proposals that fit and are new. */
static void add_family(const mj_problem *problem, mj_load load, const mj_family *family,
                       mj_proposals *proposals)
{
    mj_configs configs = {0};
    if (!declines(problem, family))
        family->propose(problem, load, &configs);
    for (size_t i = 0; i < configs.count && proposals->count < MJ_MAX_CANDIDATES; i++) {
        mj_step step = {0};
        configs.at[i].family = family;
        if (build_main(problem, load, &configs.at[i], &step) != MOEJIT_OK)
            continue;
        mj_config_write(&configs.at[i], proposals->configs[proposals->count]);
        size_t same = 0;
        while (strcmp(proposals->configs[same], proposals->configs[proposals->count]) != 0)
            same++;
        proposals->count += same == proposals->count;
    }
}

void mj_gemm_propose(const mj_problem *problem, uint32_t tokens, mj_proposals *proposals)
{
    const mj_load load = load_of(problem, tokens);
    const mj_family *tiled = declines(problem, &mj_hopper) ? &mj_ampere : &mj_hopper;
    /* Skinny reads row-major weights 4 bytes at a time, where the others copy whole lines. */
    const bool packed = problem->shape.desc.weights.layout != MOEJIT_LAYOUT_ROW_MAJOR;
    proposals->count = 0;
    if (load.rows_per_expert <= skinny_default && packed)
        add_family(problem, load, &mj_skinny, proposals);
    if (load.rows_per_expert >= tiled_tried || !proposals->count)
        add_family(problem, load, tiled, proposals);
    if (load.rows_per_expert <= skinny_tried || !proposals->count)
        add_family(problem, load, &mj_skinny, proposals);
    if (!proposals->count)
        add_family(problem, load, &mj_generic, proposals);
}

uint64_t mj_gemm_tiles(const mj_gemm_shape *shape, const mj_step *step, uint64_t rows)
{
    const uint32_t block_rows = shape->desc.block_rows;
    if (block_rows)
        return mj_most_positions(&shape->desc, rows) / block_rows *
               mj_ceil_div(block_rows, step->grid.tile_rows) * step->grid.columns;
    const uint64_t groups = shape->desc.experts + (shape->desc.grouping == MOEJIT_GROUPING_SORTED);
    return mj_most_tiles(rows, groups, step->grid.tile_rows) * step->grid.columns;
}

moejit_status mj_gemm_launch(const mj_gemm_shape *shape, const mj_candidate *candidate,
                             const mj_device *device, mj_gemm_params params, void *workspace,
                             mj_stream stream)
{
    const mj_step *step = candidate->steps;
    if (candidate->step_count > 1) {
        mj_gemm_params prepare = params;
        params.input = prepare.output = workspace;
        params.input_stride = prepare.output_stride = prepared_stride(shape);
        MJ_TRY(mj_launch(device, step->kernel, mj_gemm_tiles(shape, step, (uint64_t)params.rows),
                         &prepare, stream));
        step++;
    }
    uint64_t blocks =
        mj_ceil_div(mj_gemm_tiles(shape, step, (uint64_t)params.rows), (uint64_t)params.tile_step);
    if (step->grid.resident)
        blocks = mj_min(blocks, (uint64_t)step->grid.resident * device->multiprocessors);
    return mj_launch(device, step->kernel, blocks, &params, stream);
}

void mj_gemm_identity(const mj_problem *problem, char *text, size_t size)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    snprintf(text, size,
             "gemm format=%s layout=%u experts=%u top_k=%u n=%u k=%u grouping=%s,%u index=%s "
             "input=%s,%s,%u output=%s,%s,%u "
             "weight_alignment=%u bias=%s router_weights=%u disabled=%u",
             mj_format_name(&d->weights.format).text, d->weights.layout, d->experts, d->top_k,
             d->weights.n, d->weights.k, mj_groupings[d->grouping].name, d->block_rows,
             moejit_type_name(d->index_type), moejit_type_name(d->input_type),
             row_names[d->input_rows], d->input_alignment, moejit_type_name(d->output_type),
             row_names[d->output_rows], d->output_alignment, d->weight_alignment,
             moejit_type_name(d->bias_type), d->router_weights, problem->disabled);
}
