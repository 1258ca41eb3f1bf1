/* Deciding which operands a main loop reads in place, and laying out the GEMM's workspace. */
#include "gemm/path.h"

static bool has_short_blocks(const mj_operand *o, uint32_t up_to)
{
    return o->has_blocks && mj_scale_block_k(o) <= up_to;
}

/* Whether quantized input must be widened to bf16, because 8-bit MMAs can't take its type or its
 * scale blocks. Codes times 8-bit scales are exact in bf16. */
static bool widens_input(const mj_gemm_shape *s, bool has_mma)
{
    if (s->packed || mj_is_wide_float(s->input.type) || (!has_mma && !s->desc.rows))
        return false;
    /* One 8-bit MMA covers 32 columns of K, so its scale blocks can't be shorter. Under K_OFFSETS,
     * the main loop can only locate scale blocks of at least MJ_K_UNIT columns. */
    const uint32_t too_short = s->desc.rows ? MJ_K_UNIT - 1 : 16;
    return s->input.type == MOEJIT_TYPE_E2M1 || s->weights.type == MOEJIT_TYPE_E2M1 ||
           has_short_blocks(&s->input, too_short) || has_short_blocks(&s->weights, too_short);
}

/* Whether the input needs a copy. The MMA families read it in place only as aligned runs of 16
 * bytes along K. */
static bool is_awkward(const mj_gemm_shape *s)
{
    return s->input.by_column || s->input.alignment < 16 ||
           (uint64_t)s->layout.k * moejit_type_bits(s->input.type) % 128;
}

/* Whether a layer's tokens are better copied into sorted order, from where TMA loads them.
 * Gathering slows a GEMM of 16-bit weights in place by up to a tenth, which costs more than the
 * copy only if the GEMM is very wide. */
static bool repays_sorted_copy(const mj_gemm_shape *s)
{
    return s->fusion.layer_type && !s->packed && s->desc.input_rows == MOEJIT_ROWS_TOKEN &&
           s->input.type == s->weights.type && moejit_type_bits(s->input.type) == 16 &&
           s->layout.n >= 8192;
}

static void prepare(mj_operand *o, bool to_bf16)
{
    o->type = to_bf16 ? MOEJIT_TYPE_BF16 : o->type;
    o->has_blocks = o->has_blocks && !to_bf16;
    o->alignment = 16;
    o->by_column = false;
}

bool mj_may_widen(const mj_gemm_shape *s)
{
    return !s->packed && !widens_input(s, true) && mj_scales_type(&s->input) == MOEJIT_TYPE_E8M0 &&
           mj_scales_type(&s->weights) == MOEJIT_TYPE_E8M0;
}

mj_gemm_path mj_gemm_path_of(const mj_gemm_shape *s, mj_loop loop)
{
    const bool has_mma = loop != MJ_LOOP_SCALAR,
               widen = loop == MJ_LOOP_WIDE_MMA || widens_input(s, has_mma);
    mj_gemm_path path = {s->weights, s->input, s->output, .prepares_weights = s->desc.rows};
    const uint32_t input = widen ? MOEJIT_TYPE_BF16 : s->input.type;
    path.mma_type = input == MOEJIT_TYPE_F32 ? MOEJIT_TYPE_BF16 : input;
    if (path.prepares_weights)
        prepare(&path.weights, widen);
    path.widens_weights = has_mma && !s->packed &&
                          moejit_type_bits(path.weights.type) < moejit_type_bits(path.mma_type);
    const bool rounds = mj_rounds_input(s), permutes = path.widens_weights || s->layout.columns_at;
    path.prepares_input = path.prepares_weights || permutes || (has_mma && is_awkward(s)) ||
                          (rounds && has_mma && loop != MJ_LOOP_ROUNDING_MMA) ||
                          (loop == MJ_LOOP_MMA && repays_sorted_copy(s));
    path.copies_tokens =
        path.prepares_input && rounds && !permutes && s->desc.input_rows == MOEJIT_ROWS_TOKEN;
    if (path.prepares_input)
        prepare(&path.input, widen || rounds);
    if (mj_has_partials(s))
        path.output = (mj_operand){.type = MOEJIT_TYPE_F32, .alignment = 16};
    return path;
}

mj_gemm_shape mj_shape_of_tokens(const mj_gemm_shape *shape)
{
    mj_gemm_shape dense = *shape;
    dense.desc.grouping = MOEJIT_GROUPING_BATCHED;
    dense.desc.input_rows = dense.desc.output_rows = MOEJIT_ROWS_POSITION;
    dense.desc.experts = dense.desc.top_k = 1;
    dense.desc.block_rows = 0;
    dense.fusion.unsorted = dense.fusion.mixed = false;
    return dense;
}

uint64_t mj_prepared_k(const mj_gemm_shape *s, uint32_t tokens)
{
    return mj_round_up(s->desc.rows ? tokens + (uint64_t)MJ_K_UNIT * s->desc.experts : s->layout.k,
                       MJ_K_UNIT);
}

static uint64_t place(mj_workspace *w, uint64_t bytes)
{
    const uint64_t at = w->bytes;
    w->bytes += mj_round_up(bytes, 128);
    return at;
}

mj_workspace mj_workspace_of(const mj_gemm_shape *s, uint32_t tokens)
{
    const moejit_gemm_desc *d = &s->desc;
    /* The workspace must serve every candidate, so it is sized for the path that needs the most. */
    const mj_gemm_path path = mj_gemm_path_of(s, mj_may_widen(s) ? MJ_LOOP_WIDE_MMA : MJ_LOOP_MMA);
    const uint64_t rows = mj_min(mj_rows_of(d, tokens), MOEJIT_MAX_ROUTES),
                   k = mj_prepared_k(s, tokens);
    mj_workspace w = {0};
    if (path.prepares_input)
        w.input_at = place(&w, (path.copies_tokens ? rows / d->top_k : mj_or(d->rows, rows)) * k *
                                   mj_type_bytes(path.input.type));
    if (path.prepares_weights)
        w.weights_at = place(&w, d->weights.n * k * mj_type_bytes(path.weights.type));
    if (mj_has_partials(s)) {
        w.partial_stride = mj_round_up(4ul * d->weights.n, 16);
        w.slice_stride = rows * w.partial_stride;
        w.partials_at = place(&w, d->split_k * w.slice_stride);
    }
    if (d->scatter_add) {
        w.written_at = place(&w, rows);
        w.next_at = place(&w, 4 * rows);
    }
    return w;
}
