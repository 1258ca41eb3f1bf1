/* Checking a layer's descriptor, and deriving the descriptors of its GEMMs and quantizers. */
#include "desc/layer.h"

#include "desc/quantize.h"

#include <math.h>
#include <string.h>

const char *mj_linear_name(int mlp, int linear)
{
    static const char *const names[MJ_LINEAR_SETS][MJ_LINEARS] = {
        {"routed.gate", "routed.up", "routed.down"},
        {"shared.gate", "shared.up", "shared.down"},
        {NULL, "latent.in", "latent.out"},
        {NULL, "router_linear"}};
    return names[mlp][linear];
}

uint64_t mj_linear_rows(const mj_layer_shape *s, int mlp, int linear, uint32_t tokens)
{
    if (mlp != MJ_ROUTED)
        return tokens;
    return (uint64_t)tokens * (s->desc.capacity    ? s->desc.experts
                               : linear == MJ_DOWN ? s->desc.top_k
                                                   : 1);
}

/* Whether a linear reads the caller's input, and not rows in the workspace. */
static bool reads_caller(const mj_layer_shape *s, int mlp, int linear)
{
    return linear != MJ_DOWN && (mlp != MJ_ROUTED || !mj_has_latent(s));
}

/* These two describe a linear's input before any quantization. */
static uint32_t input_alignment(const mj_layer_shape *s, int mlp, int linear)
{
    return reads_caller(s, mlp, linear) ? s->desc.alignment : 16;
}

static uint32_t input_type(const mj_layer_shape *s, int mlp, int linear)
{
    return reads_caller(s, mlp, linear) ? s->desc.type : s->desc.compute_type;
}

/* With 4-bit weights, fast accumulation makes the GEMM about a third faster. The error that it adds
 * is about a tenth of that from rounding the input to E4M3, so a layer always turns it on. */
static bool always_accumulates_fast(const moejit_linear *l)
{
    return l->input_type == MOEJIT_TYPE_E4M3 && moejit_type_bits(l->weights.format.element) == 4 &&
           mj_is_packed(l->weights.layout);
}

moejit_gemm_desc mj_linear_desc(const mj_layer_shape *s, int mlp, int linear)
{
    const moejit_layer_desc *d = &s->desc;
    const moejit_linear *l = mj_linear_of(s, mlp, linear);
    const bool routed = mj_is_routed(s, mlp), down = linear == MJ_DOWN;
    const bool to_caller = down && (mlp == MJ_LATENT || d->unreduced || d->capacity);
    return (moejit_gemm_desc){
        .struct_size = sizeof(moejit_gemm_desc),
        .experts = mlp == MJ_ROUTED ? d->experts : 1,
        .weights = l->weights,
        .top_k = routed ? d->top_k : 1,
        .input_type = (uint32_t)mj_or(l->input_type, input_type(s, mlp, linear)),
        /* Rounding could change the router's choice, so its GEMM keeps all of an f32 input. */
        .compute_type = mlp == MJ_ROUTER ? 0 : (uint32_t)mj_or(l->input_type, d->compute_type),
        .output_type = mlp == MJ_ROUTER           ? MOEJIT_TYPE_F32
                       : to_caller                ? d->type
                       : down && mlp == MJ_SHARED ? mj_shared_output_type(s)
                                                  : d->compute_type,
        .bias_type = l->bias_type,
        .router_weights = routed && down != d->weights_input,
        .grouping = routed             ? MOEJIT_GROUPING_SORTED
                    : mlp == MJ_ROUTED ? MOEJIT_GROUPING_CAPACITY
                                       : MOEJIT_GROUPING_BATCHED,
        .input_rows = routed && !down ? MOEJIT_ROWS_TOKEN : MOEJIT_ROWS_POSITION,
        .output_rows = routed && down ? MOEJIT_ROWS_ROUTE : MOEJIT_ROWS_POSITION,
        .input_alignment = l->input_type ? 16 : input_alignment(s, mlp, linear),
        .output_alignment = to_caller ? d->alignment : 16,
        .weight_alignment = l->weight_alignment,
        .config = l->config,
        .input_scaling = {l->input_recipe},
        .weight_scaling = l->weight_scaling,
        .fast_accumulation = (uint32_t)mj_or(l->fast_accumulation, always_accumulates_fast(l))};
}

moejit_quantize_desc mj_linear_quantizer(const mj_layer_shape *s, int mlp, int linear)
{
    const moejit_linear *l = mj_linear_of(s, mlp, linear);
    return (moejit_quantize_desc){sizeof(moejit_quantize_desc),
                                  l->weights.k,
                                  input_type(s, mlp, linear),
                                  l->input_type,
                                  l->input_recipe,
                                  .given_scale = l->input_recipe == MOEJIT_RECIPE_TENSOR,
                                  .input_alignment = input_alignment(s, mlp, linear),
                                  .output_alignment = 16};
}

static moejit_status check_linear(const mj_layer_shape *s, int mlp, int linear, uint32_t n,
                                  uint32_t k)
{
    const moejit_linear *l = mj_linear_of(s, mlp, linear);
    if (!mj_has_linear(s, mlp, linear))
        return l->weights.n
                   ? mj_fail(MOEJIT_ERR_INVALID, "it has weights, but the gating is not SEPARATE")
                   : MOEJIT_OK;
    if (l->weights.n != n || l->weights.k != k)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "its weights are %u by %u, but with %s they must be %u by %u", l->weights.n,
                       l->weights.k,
                       mlp == MJ_LATENT ? "the k of latent.in and the n of routed.down"
                       : mlp == MJ_SHARED && mj_has_latent(s) ? "this gating and the k of latent.in"
                                                              : "this gating and routed.down",
                       n, k);
    if (!mj_all_zero(l->reserved, sizeof l->reserved))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its reserved fields are not zero");
    if (!l->input_type != !l->input_recipe)
        return mj_fail(
            MOEJIT_ERR_INVALID,
            "input_type is %u and input_recipe is %u; set both to quantize its input, or neither",
            l->input_type, l->input_recipe);
    mj_quantize_shape quantizer;
    const moejit_quantize_desc quantize = mj_linear_quantizer(s, mlp, linear);
    if (l->input_type)
        MJ_TRY(mj_quantize_shape_init(&quantizer, &quantize));

    const bool wanted = linear == MJ_UP && mlp < MJ_MLPS &&
                        mj_mlp_of(s, mlp)->gating == MOEJIT_GATING_CONCATENATED &&
                        mj_is_packed(l->weights.layout);
    if (l->weights.interleaved != wanted)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "weights.interleaved is %u; pack with it set exactly where gate and up are "
                       "CONCATENATED",
                       l->weights.interleaved);
    mj_gemm_shape gemm;
    const moejit_gemm_desc desc = mj_linear_desc(s, mlp, linear);
    return mj_gemm_shape_init(&gemm, &desc);
}

static moejit_status check_mlp(mj_layer_shape *s, int mlp)
{
    const moejit_mlp *m = mj_mlp_of(s, mlp);
    const uint32_t width = s->widths[mlp] = m->down.weights.k, size = mj_mlp_size(s, mlp);
    if (m->gating > MOEJIT_GATING_NONE || m->reserved || !width)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the %s MLP has the gating %u, reserved %u and a down of k = %u; they must "
                       "be a moejit_gating, 0, and above 0",
                       mlp == MJ_ROUTED ? "routed" : "shared", m->gating, m->reserved, width);
    if ((m->gating == MOEJIT_GATING_NONE) != (s->desc.routed.gating == MOEJIT_GATING_NONE))
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "the routed and shared experts have one activation, so both have a gate or neither");
    if (m->gating == MOEJIT_GATING_SEPARATE &&
        (m->gate.input_type != m->up.input_type || m->gate.input_recipe != m->up.input_recipe))
        return mj_blame(
            mj_fail(MOEJIT_ERR_UNSUPPORTED, "its input must be quantized as that of up is"), mlp,
            MJ_GATE);
    MJ_TRY(mj_blame(check_linear(s, mlp, MJ_DOWN, size, width), mlp, MJ_DOWN));
    MJ_TRY(mj_blame(check_linear(s, mlp, MJ_GATE, width, size), mlp, MJ_GATE));
    return mj_blame(check_linear(s, mlp, MJ_UP,
                                 m->gating <= MOEJIT_GATING_INTERLEAVED ? 2 * width : width, size),
                    mlp, MJ_UP);
}

static bool sets_latent(const moejit_latent *l)
{
    return l->in.weights.n || l->in.weights.k || l->out.weights.n || l->out.weights.k ||
           l->norm_epsilon != 0 || l->reserved;
}

static moejit_status resolve_latent(mj_layer_shape *s)
{
    const moejit_layer_desc *d = &s->desc;
    const moejit_latent *l = &d->latent;
    s->hidden = l->in.weights.k;
    s->widths[MJ_LATENT] = d->routed.down.weights.n;
    if (l->reserved)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "latent.reserved is not 0");
    if (!s->hidden || !s->widths[MJ_LATENT])
        return mj_fail(MOEJIT_ERR_INVALID, "latent is set, but %s has no weights",
                       s->hidden ? "routed.down" : "latent.in");
    if (!isfinite(l->norm_epsilon) || l->norm_epsilon < 0)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "latent.norm_epsilon is %g; it must be above 0, or 0 for no norm",
                       l->norm_epsilon);
    if (d->unreduced || d->capacity)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "with %s there is no sum for latent.out to project",
                       d->capacity ? "capacity" : "unreduced");
    if (mj_has_norm(s) && d->global_experts)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the latent norm needs the sum over all of a token's experts, but with "
                       "global_experts only a part of that sum is here");
    return MOEJIT_OK;
}

static moejit_status check_latent_linears(const mj_layer_shape *s)
{
    const uint32_t size = s->widths[MJ_LATENT];
    MJ_TRY(mj_blame(check_linear(s, MJ_LATENT, MJ_UP, size, s->hidden), MJ_LATENT, MJ_UP));
    return mj_blame(check_linear(s, MJ_LATENT, MJ_DOWN, s->hidden, size), MJ_LATENT, MJ_DOWN);
}

static moejit_status check_router_linear(mj_layer_shape *s)
{
    const moejit_layer_desc *d = &s->desc;
    const moejit_linear *l = &d->router_linear;
    const uint32_t rows = s->widths[MJ_ROUTER] = s->route.experts + d->shared_gate;
    if (!d->router.scoring || d->router.logits_type != MOEJIT_TYPE_F32)
        return mj_fail(MOEJIT_ERR_INVALID, "it needs a router with a scoring, and logits of f32");
    if (l->input_type)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its input can't be quantized");
    if (l->weights.n != rows || l->weights.k != s->hidden)
        return mj_fail(MOEJIT_ERR_INVALID, "its weights are %u by %u, but must be %u by %u%s",
                       l->weights.n, l->weights.k, rows, s->hidden,
                       d->shared_gate ? ", with the shared expert's gate as the last row" : "");
    return check_linear(s, MJ_ROUTER, MJ_UP, rows, s->hidden);
}

static moejit_status check_second_format(const mj_layer_shape *s, int linear)
{
    const moejit_second_format *second = mj_second_of(s, linear);
    if (mj_all_zero(second, sizeof *second))
        return MOEJIT_OK;
    if (!second->experts || second->experts >= s->desc.experts || second->reserved)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "its second format has %u experts and reserved %u; they must be 1 to %u, "
                       "and 0",
                       second->experts, second->reserved, s->desc.experts - 1);
    moejit_gemm_desc desc = mj_linear_desc(s, MJ_ROUTED, linear);
    if (!mj_has_linear(s, MJ_ROUTED, linear) || !mj_is_packed(desc.weights.layout))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "only packed weights can have a second format");
    if (s->desc.capacity)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "with capacity it can't have a second format");
    mj_gemm_shape gemm;
    desc.weights.format = second->format;
    return mj_gemm_shape_init(&gemm, &desc);
}

static moejit_status check_options(const moejit_layer_desc *d, bool has_shared)
{
#define FLAG(name) MJ_TRY(mj_check_flag(d->name, #name))
    FLAG(weights_input);
    FLAG(shared_gate);
    FLAG(unreduced);
    FLAG(capacity);
    FLAG(batch_invariant);
    FLAG(dependent_launch);
    if (d->shared_gate && !has_shared)
        return mj_fail(MOEJIT_ERR_INVALID, "shared_gate is set, but there is no shared expert");
    if (has_shared && (d->unreduced || d->capacity))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "with %s there is no sum to add a shared expert to",
                       d->capacity ? "capacity" : "unreduced");
    if (d->capacity && (d->top_k > 1 || d->router.scoring || d->id_type || d->weights_input ||
                        d->unreduced || d->global_experts))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "with capacity the host has routed, so top_k, router, id_type, "
                       "weights_input, unreduced and global_experts have no use");
    if (d->global_experts > MOEJIT_MAX_EXPERTS)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "global_experts is %u, over %d", d->global_experts,
                       MOEJIT_MAX_EXPERTS);
    return MOEJIT_OK;
}

static moejit_status resolve_routing(mj_layer_shape *s)
{
    moejit_layer_desc *d = &s->desc;
    moejit_sort_desc sort;
    MJ_TRY(mj_sort_desc_init(&sort,
                             &(moejit_sort_desc){sizeof sort, d->experts, d->top_k, d->id_type}));
    if (d->router.scoring && d->id_type)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "id_type is set, but with a router there are no ids to read");
    d->top_k = sort.top_k;
    d->id_type = sort.id_type;
    if (d->router.scoring) {
        const moejit_route_desc route = {
            sizeof route, (uint32_t)mj_or(d->global_experts, d->experts), d->top_k, d->router};
        MJ_TRY(mj_route_desc_init(&s->route, &route));
    } else if (d->router.normalize || d->router.factor != 0 || d->router.correction ||
               d->router.groups || d->router.top_groups || d->router.flags) {
        return mj_fail(MOEJIT_ERR_INVALID, "the router has options, but no scoring");
    }
    return mj_resolve_float(&d->router.logits_type, MOEJIT_TYPE_F32, "logits_type");
}

moejit_status mj_layer_shape_init(mj_layer_shape *s, const moejit_layer_desc *desc)
{
    moejit_layer_desc *d = &s->desc;
    *s = (mj_layer_shape){0};
    MJ_TRY(mj_read_struct(d, sizeof *d, desc, "moejit_layer_desc"));
    const bool has_shared = d->shared.up.weights.n || d->shared.down.weights.n;
    s->hidden = d->routed.down.weights.n;
    if (sets_latent(&d->latent))
        MJ_TRY(resolve_latent(s));
    MJ_TRY(check_options(d, has_shared));
    MJ_TRY(resolve_routing(s));
    /* With one route per token, no shared expert and no latent size, down's rows are already the
     * output, so the layer needs no combine. */
    d->unreduced |= d->top_k == 1 && !has_shared && !d->capacity && !mj_has_latent(s);
    MJ_TRY(mj_resolve_float(&d->type, MOEJIT_TYPE_BF16, "type"));
    MJ_TRY(mj_resolve_compute_type(&d->compute_type, d->type, d->reserved2));
    MJ_TRY(mj_resolve_alignment(&d->alignment, d->type, s->hidden, "alignment"));
    MJ_TRY(check_mlp(s, MJ_ROUTED));
    for (int linear = 0; linear < MJ_LINEARS; linear++)
        MJ_TRY(mj_blame(check_second_format(s, linear), MJ_ROUTED, linear));
    if (d->router_linear.weights.n || d->router_linear.weights.k)
        MJ_TRY(mj_blame(check_router_linear(s), MJ_ROUTER, MJ_UP));
    if (mj_has_latent(s))
        MJ_TRY(check_latent_linears(s));
    if (has_shared)
        MJ_TRY(check_mlp(s, MJ_SHARED));
    MJ_TRY(mj_activation_init(&s->activations[MJ_ROUTED], &d->activation,
                              d->routed.gating != MOEJIT_GATING_NONE));
    s->activations[MJ_SHARED] = s->activations[MJ_ROUTED];
    return mj_set_shared_limit(&s->activations[MJ_SHARED], d->shared_limit);
}

double mj_layer_error_bound(const moejit_layer_desc *d)
{
    if (d->routed.up.input_type || d->routed.down.input_type || d->shared.up.input_type ||
        d->shared.down.input_type || d->latent.in.input_type || d->latent.out.input_type)
        return 6e-2;
    const uint64_t type = mj_or(d->compute_type, d->type);
    return type == MOEJIT_TYPE_F32 ? 1e-4 : type == MOEJIT_TYPE_F16 ? 3e-3 : 1.5e-2;
}
