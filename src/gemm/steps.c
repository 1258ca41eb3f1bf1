/* Writing the defines that specialize the templates of a GEMM's main loop and of its passes. */
#include "gemm/steps.h"

#include <stdio.h>
#include <string.h>

enum { THREADS = 256, PREPARE_COLUMNS = 16, REDUCE_STRIPS = 8 };

static const char *const row_names[] = {"default", "token", "route", "position"};
static const char *const gating_names[] = {"no_activation", "no_gate", "pairs", "halves", "apart"};
static const char *const zero_names[] = {"none", "integer", "fraction", "offset"};

/* The part of the problem that differs between the main loop and the passes around it. */
typedef struct view {
    mj_operand input, output;
    bool prepared; /* whether `input` is the workspace's copy, with a row for each route */
    uint32_t k_parts;
} view;

static void define_problem(const mj_gemm_shape *shape, const view *v, mj_spec *spec)
{
    const moejit_gemm_desc *d = &shape->desc;
    mj_define(spec, "EXPERTS", d->experts);
    mj_define(spec, "TOP_K",
              d->input_rows == MOEJIT_ROWS_TOKEN || shape->fusion.unsorted ? d->top_k : 1);
    mj_define(spec, "IN_LAYER", shape->fusion.layer_type != 0);
    mj_define(spec, "MIXED", shape->fusion.mixed);
    mj_define(spec, "FOLDS_SHARED", shape->fusion.folds_shared);
    mj_define(spec, "CAPPED", shape->fusion.most_ctas != 0);
    mj_define_text(spec, "GATING", gating_names[shape->fusion.gating]);
    mj_define(spec, "N", d->weights.n);
    /* Under K_OFFSETS each run gives K, so the kernel gets a bound that no padded K reaches. */
    mj_define(spec, "K", d->rows ? 2ul * MJ_MAX_DIMENSION : d->weights.k);
    mj_define(spec, "K_PARTS", v->k_parts);
    mj_define(spec, "K_GRAIN", d->rows ? mj_k_grain(shape) : 1);
    mj_define(spec, "SLICES", d->split_k);
    mj_define_text(spec, "GROUPING", mj_groupings[d->grouping].name);
    mj_define(spec, "BLOCK_ROWS", d->block_rows);
    mj_define_text(spec, "INDEX", moejit_type_name(d->index_type));
    mj_define_matrix(spec, "INPUT_MATRIX", &v->input);
    mj_define_scales(spec, "INPUT_SCALES", &v->input);
    mj_define_text(spec, "INPUT_ROWS", row_names[d->input_rows]);
    mj_define(spec, "PREPARED", v->prepared);
    mj_define(spec, "ROUNDS_INPUT", mj_rounds_input(shape));
    mj_define_matrix(spec, "OUTPUT_MATRIX", &v->output);
    mj_define_text(spec, "OUTPUT_ROWS", row_names[d->output_rows]);
    mj_define_text(spec, "BIAS", moejit_type_name(d->bias_type));
}

static void define_packed(const mj_gemm_shape *shape, mj_spec *spec)
{
    const moejit_format *f = &shape->desc.weights.format;
    const mj_layout *l = &shape->layout;
    mj_define_text(spec, "SCALE", moejit_type_name(f->scale));
    mj_define_text(spec, "ZERO", zero_names[f->zero]);
    mj_define_text(spec, "ZERO_TYPE", moejit_type_name(mj_zero_type(f)));
    mj_define(spec, "STORED_SPAN", l->span);
    mj_define(spec, "UNIT_K", l->unit_k);
    mj_define(spec, "UNIT_BYTES", l->unit_bytes);
    mj_define(spec, "SCALES_AT", l->scales_at);
    mj_define(spec, "ZEROS_AT", l->zeros_at);
    mj_define(spec, "SUPER_SCALES_AT", l->super_scales_at);
    mj_define(spec, "SUPER_ZEROS_AT", l->super_zeros_at);
    mj_define(spec, "FACTORS_AT", l->factors_at);
}

static void define_epilogue(const mj_gemm_shape *shape, mj_spec *spec)
{
    const mj_fusion *f = &shape->fusion;
    mj_define(spec, "ROUTER_WEIGHTS", shape->desc.router_weights);
    mj_define(spec, "MARK_ROWS", shape->desc.scatter_add != 0);
    mj_define_text(spec, "LAYER_TYPE", moejit_type_name(mj_or(f->layer_type, MOEJIT_TYPE_F32)));
    mj_define_text(spec, "SUM_TYPE", moejit_type_name(mj_or(f->sum_type, MOEJIT_TYPE_F32)));
    mj_define_text(spec, "LOGITS", moejit_type_name(mj_or(f->logits_type, MOEJIT_TYPE_F32)));
    mj_define(spec, "BIAS_IN_HALVES", f->bias_in_halves);
    mj_define(spec, "WEIGHT_FIRST", f->weight_first);
    mj_define(spec, "CLEARS", !f->skips_unrouted);
    mj_define(spec, "FUSES_COMBINE", f->fuses_combine);
    mj_define(spec, "ROUTES_PER_UNQUANTIZED_ROW", f->routes_per_unquantized_row);
    mj_define(spec, "OUTPUT_BLOCK", mj_scale_block_k(&shape->output));
    mj_define_text(spec, "OUTPUT_SCALE", moejit_type_name(mj_scales_type(&shape->output)));
    mj_define_activation(spec, &f->activation);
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

void mj_specialize_main(const mj_problem *problem, const mj_config *config, mj_step *step)
{
    const mj_gemm_shape *shape = &problem->shape;
    const mj_gemm_path *path = &problem->path;
    mj_spec *spec = &step->spec;
    spec->file = config->family->file;
    name_kernel(shape, config->family->name, spec);
    step->grid.k_parts = shape->desc.split_k * (uint32_t)mj_or(step->grid.k_parts, 1);
    define_problem(shape,
                   &(view){path->input, path->output, path->prepares_input && !path->copies_tokens,
                           step->grid.k_parts},
                   spec);
    define_epilogue(shape, spec);
    mj_define(spec, "SPAN", mj_span(problem));
    mj_define_text(spec, "ELEMENT", moejit_type_name(path->weights.type));
    mj_define(spec, "PACKED", shape->packed);
    mj_define(spec, "LAYOUT_8BIT", shape->layout.is_8bit);
    mj_define(spec, "CODE_BITS", shape->layout.code_bits);
    if (shape->packed) {
        define_packed(shape, spec);
    } else {
        mj_define_matrix(spec, "WEIGHT_MATRIX", &path->weights);
        mj_define_scales(spec, "WEIGHT_SCALES", &path->weights);
    }
}

/* Appends a pass that walks the GEMM's tiles but multiplies nothing. */
static mj_step *add_mover(const mj_gemm_shape *shape, const char *kind, const view *v,
                          mj_candidate *candidate)
{
    mj_step *step = &candidate->steps[candidate->step_count++];
    step->spec.threads = THREADS;
    name_kernel(shape, kind, &step->spec);
    define_problem(shape, v, &step->spec);
    mj_define(&step->spec, "SPAN", MJ_LAYOUT_K_BLOCK);
    mj_define_arithmetic(&step->spec, MOEJIT_TYPE_NONE, false);
    return step;
}

static void add_prepare(const mj_problem *problem, mj_operand from, const mj_operand *to,
                        mj_candidate *candidate)
{
    const mj_gemm_shape dense = mj_shape_of_tokens(&problem->shape),
                        *shape = problem->path.copies_tokens ? &dense : &problem->shape;
    /* The pass applies the block scales only if the copy will have none. Otherwise the main loop
     * does. */
    from.has_blocks = from.has_blocks && !to->has_blocks;
    mj_step *step = add_mover(shape, "prepare", &(view){from, *to, .k_parts = 1}, candidate);
    const uint32_t rows =
        from.by_column || shape->desc.rows ? THREADS * PREPARE_COLUMNS / MJ_K_UNIT : 8;
    step->spec.file = "gemm/passes/prepare.cu";
    step->grid = (mj_grid){.tile_rows = rows,
                           .columns = (uint32_t)mj_ceil_div(mj_prepared_k(shape, 0),
                                                            THREADS * PREPARE_COLUMNS / rows)};
    mj_define(&step->spec, "ROWS", rows);
    mj_define(&step->spec, "INTERLEAVE", problem->path.widens_weights);
    mj_define(&step->spec, "COLUMNS_AT", shape->layout.columns_at);
}

void mj_add_prepares(const mj_problem *problem, mj_candidate *candidate)
{
    if (problem->path.prepares_input)
        add_prepare(problem, problem->shape.input, &problem->path.input, candidate);
    if (problem->path.prepares_weights)
        add_prepare(problem, problem->shape.weights, &problem->path.weights, candidate);
}

static void add_scatter(const moejit_gemm_desc *d, mj_candidate *candidate)
{
    mj_spec *spec = &candidate->steps[candidate->step_count++].spec;
    *spec = (mj_spec){
        .file = "gemm/passes/scatter.cu", .threads = THREADS, .shared_bytes = 4 * THREADS};
    snprintf(spec->name, sizeof spec->name, "moejit_scatter_%s_n%u",
             moejit_type_name(d->output_type), d->weights.n);
    mj_define(spec, "N", d->weights.n);
    mj_define(spec, "TOP_K", d->top_k);
    mj_define(spec, "SLICES", d->split_k);
    mj_define_text(spec, "INDEX", moejit_type_name(d->scatter_add));
    mj_define_text(spec, "OUTPUT", moejit_type_name(d->output_type));
}

void mj_add_reduction(const mj_problem *problem, mj_candidate *candidate)
{
    const mj_gemm_shape *shape = &problem->shape;
    if (shape->desc.scatter_add) {
        add_scatter(&shape->desc, candidate);
    } else if (shape->desc.split_k > 1) {
        mj_step *step = add_mover(
            shape, "reduce", &(view){problem->path.output, shape->output, .k_parts = 1}, candidate);
        step->spec.file = "gemm/passes/reduce.cu";
        step->grid = (mj_grid){.tile_rows = 8, .columns = mj_columns(problem, REDUCE_STRIPS)};
        mj_define(&step->spec, "STRIPS_IN_TILE", REDUCE_STRIPS);
    }
}
