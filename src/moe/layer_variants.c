/* The variants in which an MLP runs its linears, and the GEMMs that each variant makes of them. */
#include "moe/layer_variants.h"

#include "gemm/path.h"

#include <stddef.h>
#include <string.h>

/* The features that up must have, for each copy of a token beyond the first, to repay the copies
 * that mj_sorts_input() asks for. */
enum { SORTED_FROM_FEATURES = 1536 };

/* Gathering slows a GEMM with weights in place by about a tenth, which in a wide GEMM costs more
 * than writing a token top_k times. Under expert parallelism sorting doesn't pay, as most routes
 * belong to other ranks. */
bool mj_sorts_input(const mj_layer_shape *s, int mlp, int linear)
{
    const moejit_layer_desc *d = &s->desc;
    const moejit_linear *up = &d->routed.up;
    return mj_is_routed(s, mlp) && linear != MJ_DOWN && up->input_type &&
           !mj_is_packed(up->weights.layout) && !d->global_experts &&
           up->weights.n >= (uint64_t)SORTED_FROM_FEATURES * (d->top_k - 1);
}

static bool can_quantize_on_load(const mj_layer_shape *s, int mlp, int linear)
{
    const moejit_gemm_desc desc = mj_linear_desc(s, mlp, linear);
    const moejit_quantize_desc quantizer = mj_linear_quantizer(s, mlp, linear);
    mj_gemm_shape shape;
    return mj_gemm_shape_init(&shape, &desc) == MOEJIT_OK && shape.input.has_blocks &&
           !mj_gemm_path_of(&shape, MJ_LOOP_MMA).prepares_input &&
           quantizer.input_alignment == 16 && quantizer.input_type == s->desc.compute_type;
}

/* Every CTA quantizes its rows anew, so this pays only where a tile has one row. The gate and up
 * share a quantizer, and so both do without it or neither. */
bool mj_quantizes_on_load(const mj_layer_shape *s, int mlp, int linear, const mj_variant *variant)
{
    if (!variant->unsorted)
        return false;
    if (linear == MJ_DOWN)
        return can_quantize_on_load(s, mlp, MJ_DOWN);
    return can_quantize_on_load(s, mlp, MJ_UP) &&
           (!mj_has_linear(s, mlp, MJ_GATE) || can_quantize_on_load(s, mlp, MJ_GATE));
}

static bool are_alike(const moejit_linear *a, const moejit_linear *b)
{
    return !memcmp(a, b, offsetof(moejit_linear, config)) &&
           !strcmp(a->config ? a->config : "", b->config ? b->config : "");
}

/* Whether a linear's unsorted GEMM is a single kernel. A quantizer or a prepare pass before it
 * would have to know of the shared expert's slot too. */
static bool reads_input_directly(const mj_layer_shape *s, int linear)
{
    const moejit_gemm_desc desc = mj_linear_desc(s, MJ_ROUTED, linear);
    mj_gemm_shape shape;
    if (mj_linear_of(s, MJ_ROUTED, linear)->input_type)
        return mj_quantizes_on_load(s, MJ_ROUTED, linear, &(mj_variant){.unsorted = true});
    return mj_gemm_shape_init(&shape, &desc) == MOEJIT_OK &&
           !mj_gemm_path_of(&shape, MJ_LOOP_ROUNDING_MMA).prepares_input;
}

/* Whether the routed experts' unsorted kernels can also run the shared expert. Its gate takes the
 * place of a router weight in down, which under `weights_input` applies none. */
static bool can_fold_shared(const mj_layer_shape *s)
{
    const moejit_layer_desc *d = &s->desc;
    bool can = s->widths[MJ_SHARED] && !mj_has_latent(s) && d->shared.gating == d->routed.gating &&
               s->activations[MJ_SHARED].limit == s->activations[MJ_ROUTED].limit &&
               !(d->shared_gate && d->weights_input);
    for (int linear = 0; linear < MJ_LINEARS && can; linear++)
        can = !mj_has_linear(s, MJ_ROUTED, linear) ||
              (are_alike(mj_linear_of(s, MJ_ROUTED, linear), mj_linear_of(s, MJ_SHARED, linear)) &&
               reads_input_directly(s, linear));
    return can;
}

mj_fusion mj_variant_fusion(const mj_layer_shape *s, int mlp, int linear, const mj_variant *variant)
{
    static const mj_gating gatings[] = {[MOEJIT_GATING_CONCATENATED] = MJ_GATE_HALVES,
                                        [MOEJIT_GATING_INTERLEAVED] = MJ_GATE_PAIRS,
                                        [MOEJIT_GATING_SEPARATE] = MJ_GATE_APART,
                                        [MOEJIT_GATING_NONE] = MJ_NO_GATE};
    const moejit_layer_desc *d = &s->desc;
    const bool for_caller = linear == MJ_DOWN && d->unreduced;
    mj_fusion f = {.layer_type = d->compute_type,
                   .weight_first = d->weights_input && mj_is_routed(s, mlp) && linear != MJ_DOWN,
                   .unsorted = variant->unsorted,
                   .skips_unrouted = !for_caller,
                   .fuses_combine = variant->unsorted && linear == MJ_DOWN && !for_caller,
                   .folds_shared = variant->folds_shared,
                   .mixed = mj_is_mixed(s, mlp, linear),
                   .keeps_weights = mlp == MJ_ROUTER,
                   .invariant = d->batch_invariant,
                   .most_ctas = d->max_multiprocessors};
    f.sum_type = f.fuses_combine ? mj_routed_sum_type(s) : MOEJIT_TYPE_NONE;
    f.logits_type = f.fuses_combine ? d->router.logits_type : MOEJIT_TYPE_NONE;
    if (mj_quantizes_on_load(s, mlp, linear, variant))
        f.routes_per_unquantized_row = linear == MJ_DOWN ? 1 : d->top_k + variant->folds_shared;
    if (linear == MJ_UP && mlp < MJ_MLPS) {
        const moejit_mlp *m = mj_mlp_of(s, mlp);
        f.gating = m->up.weights.interleaved ? MJ_GATE_PAIRS : gatings[m->gating];
        f.bias_in_halves = m->up.weights.interleaved && m->up.bias_type;
        f.output_recipe = variant->quantizes ? m->down.input_recipe : MOEJIT_RECIPE_NONE;
        f.activation = s->activations[mlp];
    }
    return f;
}

/* TMA can load and store rows that are in sorted order, so the GEMM keeps that order wherever the
 * quantizer before it or the combine after it can do the reordering. */
moejit_gemm_desc mj_variant_desc(const mj_layer_shape *s, int mlp, int linear, bool is_second,
                                 const mj_variant *variant)
{
    moejit_gemm_desc desc = mj_linear_desc(s, mlp, linear);
    desc.top_k += variant->folds_shared;
    if (is_second)
        desc.weights.format = mj_second_of(s, linear)->format;
    if (mj_sorts_input(s, mlp, linear))
        desc.input_rows = MOEJIT_ROWS_POSITION;
    if (!s->desc.unreduced)
        desc.output_rows = MOEJIT_ROWS_POSITION;
    return desc;
}

bool mj_has_gemm(const mj_layer_shape *s, int mlp, int linear, bool is_second)
{
    return is_second ? mj_is_mixed(s, mlp, linear) : mj_has_linear(s, mlp, linear);
}

/* Adds a variant, unless the earlier ones already serve all its token counts. It fails, and adds
 * nothing, if one of the MLP's GEMMs can't run that way. */
static moejit_status add_variant(mj_layer_plan *plan, int mlp, mj_variant variant)
{
    struct mj_variants *v = &plan->variants[mlp];
    if (variant.last_tokens <= (v->count ? v->at[v->count - 1].last_tokens : 0))
        return MOEJIT_OK;
    for (int i = 0; i < 2 * MJ_LINEARS; i++) {
        const int linear = i / 2;
        const bool is_second = i % 2;
        if (!mj_has_gemm(&plan->shape, mlp, linear, is_second))
            continue;
        const moejit_gemm_desc desc =
            mj_variant_desc(&plan->shape, mlp, linear, is_second, &variant);
        const mj_fusion fusion = mj_variant_fusion(&plan->shape, mlp, linear, &variant);
        MJ_TRY(mj_blame(mj_gemm_check_fused(plan->base.context, &desc, &fusion), mlp, linear));
    }
    v->at[v->count++] = variant;
    return MOEJIT_OK;
}

/* Up to this many tokens, few routes share an expert, so sorting them would save little. Only
 * the sorted GEMMs can leave out the experts of another format. */
static uint32_t unsorted_tokens(const mj_layer_shape *s, int mlp)
{
    const moejit_layer_desc *d = &s->desc;
    if (!mj_is_routed(s, mlp) || d->batch_invariant || d->max_multiprocessors ||
        d->top_k > MJ_MOST_UNSORTED_ROUTES || !mj_all_zero(&d->mixed, sizeof d->mixed))
        return 0;
    return mj_power_of_two_in(
        mj_min(mj_or(d->global_experts, d->experts) / 4, MJ_MOST_UNSORTED_ROUTES) / d->top_k);
}

/* Whether the Hopper loop streams the weights of up faster than the skinny family even at one row
 * an expert. It does if they are in place, in rows that are whole fetches of L2. */
static bool streams_up(const mj_layer_plan *plan, int mlp)
{
    const moejit_matrix *up = &mj_linear_of(&plan->shape, mlp, MJ_UP)->weights;
    return plan->base.context->jit.target.has_wgmma && mj_is_routed(&plan->shape, mlp) &&
           up->layout == MOEJIT_LAYOUT_ROW_MAJOR && up->k % 256 == 0;
}

/* Above this many tokens, up quantizes its own output by blocks. Its tiles must then span a whole
 * scale block, which rules out the skinny family, and split-K. If there are too few such tiles to
 * fill a GPU, that pays only above 32 rows an expert. */
static uint32_t unfused_tokens(const mj_layer_plan *plan, int mlp)
{
    const mj_layer_shape *s = &plan->shape;
    const uint64_t experts = mlp == MJ_ROUTED ? s->desc.experts : 1,
                   for_one_row = mj_is_routed(s, mlp) ? mj_ceil_div(experts, s->desc.top_k) : 1;
    if (experts * s->widths[mlp] / 128 < 128)
        return mj_power_of_two_in(32 * for_one_row);
    return streams_up(plan, mlp) ? mj_power_of_two_in(for_one_row) / 2
                                 : mj_power_of_two_in(4 * for_one_row);
}

/* The unsorted variants and the one that quantizes by blocks are only faster ways to run the MLP,
 * so each is left out if an explicit config can't run it. */
moejit_status mj_choose_variants(mj_layer_plan *plan, int mlp)
{
    const mj_layer_shape *s = &plan->shape;
    if (!s->widths[mlp])
        return MOEJIT_OK;
    if (mlp >= MJ_MLPS) /* no linear of theirs reads another's rows, so nothing can be fused */
        return add_variant(plan, mlp, (mj_variant){UINT32_MAX});

    const moejit_linear *down = mj_linear_of(s, mlp, MJ_DOWN);
    const bool is_e4m3 = down->input_type == MOEJIT_TYPE_E4M3,
               has_given_scale = is_e4m3 && down->input_recipe == MOEJIT_RECIPE_TENSOR;
    const uint32_t few = unsorted_tokens(s, mlp);
    if (few && can_fold_shared(s) &&
        add_variant(plan, mlp, (mj_variant){few, true, .folds_shared = true}) == MOEJIT_OK)
        plan->variants[MJ_SHARED].absorbed_tokens = few;
    moejit_status status = add_variant(plan, mlp, (mj_variant){few, true, has_given_scale});
    MJ_TRY(status == MOEJIT_ERR_UNSUPPORTED ? MOEJIT_OK : status);
    if (!is_e4m3 || !mj_recipes[down->input_recipe].type || s->desc.batch_invariant)
        return add_variant(plan, mlp, (mj_variant){UINT32_MAX, .quantizes = has_given_scale});

    MJ_TRY(add_variant(plan, mlp, (mj_variant){unfused_tokens(plan, mlp)}));
    status = add_variant(plan, mlp, (mj_variant){UINT32_MAX, .quantizes = true});
    return status == MOEJIT_ERR_UNSUPPORTED ? add_variant(plan, mlp, (mj_variant){UINT32_MAX})
                                            : status;
}
