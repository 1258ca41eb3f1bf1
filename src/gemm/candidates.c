/* Choosing the configs that a GEMM's bucket tries, and building a config into a candidate. */
#include "gemm/candidates.h"

#include "gemm/config.h"
#include "gemm/steps.h"
#include "util/hash.h"

#include <stdio.h>
#include <string.h>

static mj_load load_of(const mj_problem *problem, uint32_t tokens)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    const uint64_t rows = mj_rows_of(d, tokens);
    /* An unsorted GEMM runs only small batches, and gives each route a tile of its own. */
    if (problem->shape.fusion.unsorted)
        return (mj_load){1, (uint32_t)mj_min(rows, MOEJIT_MAX_EXPERTS)};
    mj_load load = {(double)rows / d->experts, (uint32_t)mj_min(rows, d->experts)};
    /* A tile never spans two blocks of a block-padded list, so each counts as an expert. */
    if (d->block_rows && load.rows_per_expert > d->block_rows) {
        load.rows_per_expert = d->block_rows;
        load.active_experts = (uint32_t)(rows / d->block_rows);
    }
    load.active_experts *= d->split_k;
    return load;
}

/* Completes the problem with the fields that depend on the family and the bucket. */
static mj_problem as_seen_by(const mj_family *family, const mj_problem *problem, uint32_t tokens)
{
    const moejit_gemm_desc *d = &problem->shape.desc;
    mj_problem seen = *problem;
    seen.path = mj_gemm_path_of(&problem->shape, family->loop);
    seen.k = (uint32_t)(d->rows ? mj_ceil_div(tokens, d->experts)
                                : mj_ceil_div(d->weights.k, d->split_k));
    return seen;
}

static bool takes(const mj_problem *problem, const mj_family *family)
{
    const mj_problem seen = as_seen_by(family, problem, 1);
    return !(problem->disabled & mj_family_bit(family)) && !family->declines(&seen);
}

/* The family of the highest tier that accepts the problem. The generic family accepts them all. */
static const mj_family *tiled_family(const mj_problem *problem)
{
    const mj_family *best = &mj_generic;
    for (const mj_family *const *family = mj_families; *family; family++)
        if ((*family)->tier > best->tier && takes(problem, *family))
            best = *family;
    return best;
}

static const char *declines(const mj_problem *seen, const mj_family *family)
{
    if (seen->disabled & mj_family_bit(family))
        return "the family is disabled";
    if (seen->shape.fusion.invariant && family != tiled_family(seen))
        return "batch invariance allows one family alone";
    return family->declines(seen);
}

static moejit_status build_main(const mj_problem *seen, mj_load load, mj_config *config,
                                mj_step *step)
{
    const char *reason = declines(seen, config->family);
    if (reason)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s", reason);
    MJ_TRY(config->family->configure(seen, load, config, step));
    mj_specialize_main(seen, config, step);
    mj_config_define(config, &step->spec);

    const uint32_t ctas = (uint32_t)mj_or(config->blocks, 1);
    if (ctas > 16 || ctas * step->spec.threads > mj_threads_per_multiprocessor(seen->target))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u CTAs of %u threads don't fit a multiprocessor",
                       ctas, step->spec.threads);
    if (step->spec.shared_bytes > mj_shared_per_block(seen->target, ctas))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "it needs %u bytes of shared memory, and each of %u CTAs can have %u",
                       step->spec.shared_bytes, ctas, mj_shared_per_block(seen->target, ctas));
    return MOEJIT_OK;
}

static moejit_status build_steps(const mj_problem *problem, uint32_t tokens, mj_config *config,
                                 mj_candidate *candidate)
{
    const mj_problem seen = as_seen_by(config->family, problem, tokens);
    *candidate = (mj_candidate){.loop = config->family->loop};
    mj_add_prepares(&seen, candidate);
    candidate->main = candidate->step_count++;
    MJ_TRY(build_main(&seen, load_of(problem, tokens), config, &candidate->steps[candidate->main]));
    mj_add_reduction(&seen, candidate);

    mj_config_write(config, candidate->config);
    return MOEJIT_OK;
}

moejit_status mj_gemm_build(const mj_problem *problem, uint32_t tokens, const char *config,
                            mj_candidate *candidate)
{
    mj_config knobs;
    moejit_status status = mj_config_parse(config, &knobs);
    if (status == MOEJIT_OK)
        status = build_steps(problem, tokens, &knobs, candidate);
    if (status != MOEJIT_OK)
        return mj_fail(status, "config \"%s\" can't run this GEMM on %s: %s", config,
                       problem->target->name, moejit_last_error());
    return MOEJIT_OK;
}

/* Adds the family's configs, leaving out duplicates and those that don't fit the target. */
static void add_family(const mj_problem *problem, uint32_t tokens, const mj_family *family,
                       mj_proposals *proposals)
{
    const mj_problem seen = as_seen_by(family, problem, tokens);
    const mj_load load = load_of(problem, tokens);
    mj_configs configs = {0};
    if (!declines(&seen, family))
        family->propose(&seen, load, &configs);
    for (size_t i = 0; i < configs.count && proposals->count < MJ_MAX_CANDIDATES; i++) {
        mj_step step = {0};
        configs.at[i].family = configs.at[i].family ? configs.at[i].family : family;
        if (build_main(&seen, load, &configs.at[i], &step) != MOEJIT_OK)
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
    const mj_family *tiled = tiled_family(problem);
    proposals->count = 0;
    for (mj_rank rank = 0; rank < (proposals->count ? MJ_RANK_FALLBACK : MJ_RANK_NONE); rank++)
        for (const mj_family *const *family = mj_families; *family; family++)
            if ((*family)->rank && (*family)->rank(problem, load, tiled) == rank)
                add_family(problem, tokens, *family, proposals);
}

void mj_gemm_identity(const mj_problem *problem, char *text, size_t size)
{
    const mj_gemm_shape *shape = &problem->shape;
    const moejit_gemm_desc *d = &shape->desc;
    snprintf(text, size,
             "gemm format=%s layout=%u experts=%u top_k=%u n=%u k=%u grouping=%s,%u,%u index=%s "
             "rows=%u,%u",
             mj_format_name(&d->weights.format).text, d->weights.layout, d->experts, d->top_k,
             d->weights.n, d->weights.k, mj_groupings[d->grouping].name, d->block_rows, d->rows,
             moejit_type_name(d->index_type), d->input_rows, d->output_rows);
    mj_operand_write(&shape->weights, "weights", text, size);
    mj_operand_write(&shape->input, "input", text, size);
    mj_operand_write(&shape->output, "output", text, size);
    mj_append(text, size,
              " bias=%s router_weights=%u fast=%u split_k=%u scatter_add=%s disabled=%u",
              moejit_type_name(d->bias_type), d->router_weights, d->fast_accumulation, d->split_k,
              moejit_type_name(d->scatter_add), problem->disabled);
    if (mj_rounds_input(shape))
        mj_append(text, size, " compute=%s", moejit_type_name(d->compute_type));

    const mj_fusion *f = &shape->fusion;
    char activation[17];
    if (!f->layer_type)
        return;
    mj_sha256 hash = mj_sha256_start();
    mj_sha256_add_text(&hash, f->activation.expression);
    mj_sha256_finish(&hash, activation, sizeof activation);
    mj_append(text, size, " layer=%s gating=%u activation=%s folds=%u invariant=%u most_blocks=%u",
              moejit_type_name(f->layer_type), f->gating, activation, f->fuses_combine,
              f->invariant, f->most_ctas);
    if (f->folds_shared)
        mj_append(text, size, " shared=1");
}
