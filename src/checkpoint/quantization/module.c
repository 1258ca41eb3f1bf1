/* One linear module of a folder: from its tensors and the quantization config to a source. */
#include "checkpoint/quantization/quantization.h"

#include "checkpoint/files/read.h"
#include "checkpoint/quantization/contents.h"
#include "checkpoint/quantization/roles.h"
#include "checkpoint/quantization/scheme.h"
#include "formats/types.h"
#include "util/numbers.h"

#include <stdio.h>
#include <string.h>

typedef struct module {
    const mj_tensors *tensors;
    const mj_quantization *quantization;
    const char *name;
    moejit_source *source;
    mj_arena *arena;            /* for the tensors whose contents are checked */
    bool is_checked;            /* an earlier call has checked those contents */
    const mj_stack_form *stack; /* NULL unless the source is one expert's part of a stack */
} module;

static moejit_status assign_tensors(const module *m)
{
    const mj_tensors *tensors = m->tensors;
    char prefix[MJ_NAME_SIZE + 1];
    moejit_tensor *role;
    const size_t length = (size_t)snprintf(prefix, sizeof prefix, "%s.", m->name);
    for (const mj_stored *s = mj_tensors_from(tensors, prefix);
         s < mj_tensors_end(tensors) && !strncmp(s->tensor.name, prefix, length); s++)
        MJ_TRY(mj_assign_role(s, s->tensor.name + length, m->source, &role));
    return m->source->codes.data
               ? MOEJIT_OK
               : mj_fail(MOEJIT_ERR_CORRUPT, "the weights of %s are missing", m->name);
}

/* Reads an element of one of the module's small integer tensors, if it is there. */
static moejit_status read_setting(const module *m, const char *suffix, size_t index, int64_t *value)
{
    const mj_stored *stored = mj_tensors_find(m->tensors, "%s.%s", m->name, suffix);
    const size_t size = stored ? moejit_type_bits(stored->tensor.type) / 8 : 0;
    if (!size || (index + 1) * size > stored->bytes)
        return MOEJIT_OK;
    moejit_tensor tensor = stored->tensor;
    MJ_TRY(mj_tensor_read(m->tensors, &tensor, m->arena));
    *value = 0;
    memcpy(value, (const char *)tensor.data + index * size, size);
    return MOEJIT_OK;
}

static moejit_status check_stated_shape(const module *m, const char *suffix)
{
    int64_t n = m->source->n, k = m->source->k;
    const size_t first = m->stack ? 1 : 0; /* a stack's shape starts with the experts */
    if (m->is_checked)
        return MOEJIT_OK;
    MJ_TRY(read_setting(m, suffix, first, &n));
    MJ_TRY(read_setting(m, suffix, first + 1, &k));
    if (n != m->source->n || k != m->source->k)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "tensor %s.%s says [%lld, %lld]; config.json gives [%u, %u]", m->name,
                       suffix, (long long)n, (long long)k, m->source->n, m->source->k);
    return MOEJIT_OK;
}

/* Only the ternary width, 1.58, is stored as a float. Its codes are packed in 2 bits. */
static moejit_status read_hqq_bits(const module *m, int64_t *bits)
{
    const mj_stored *stored = mj_tensors_find(m->tensors, "%s.nbits", m->name);
    float real;
    MJ_TRY(read_setting(m, "nbits", 0, bits));
    if (!stored || stored->tensor.type != MOEJIT_TYPE_F32)
        return MOEJIT_OK;
    memcpy(&real, bits, sizeof real);
    *bits = 2;
    return real == 1.58f ? MOEJIT_OK
                         : mj_fail(MOEJIT_ERR_UNSUPPORTED,
                                   "tensor %s says %g bits, which is not "
                                   "supported",
                                   stored->tensor.name, (double)real);
}

static moejit_status read_hqq_settings(const module *m)
{
    static const char *const refused[] = {"view_as_float", "quant_scale", "quant_zero"};
    for (size_t i = 0; i < MJ_COUNT(refused) && !m->is_checked; i++) {
        int64_t is_set = 0;
        MJ_TRY(read_setting(m, refused[i], 0, &is_set));
        if (is_set)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "HQQ's option %s is not supported (%s)",
                           refused[i], m->name);
    }
    int64_t bits = 0, group = 0, axis = 1;
    MJ_TRY(read_hqq_bits(m, &bits));
    MJ_TRY(read_setting(m, "group_size", 0, &group));
    MJ_TRY(read_setting(m, "axis", 0, &axis));
    m->source->bits = (uint32_t)bits;
    m->source->group = (uint32_t)group;
    m->source->hqq_axis0 = axis == 0;
    return check_stated_shape(m, "shape");
}

/* ModelOpt's "weight_scale_2" multiplies, and compressed-tensors' "weight_global_scale" divides. */
static moejit_status check_global_scale(const moejit_source *s)
{
    if (!s->global_scale.data)
        return MOEJIT_OK;
    const bool multiplies = strstr(s->global_scale.name, "_scale_2");
    if (s->origin ==
        (multiplies ? MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS : MOEJIT_ORIGIN_NVFP4_MODELOPT))
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "tensor %s is named as by another tool than the config's, so it is unclear "
                       "whether it multiplies or divides",
                       s->global_scale.name);
    return MOEJIT_OK;
}

/* Transposed scales have the outputs last. With one for each row, some tools keep them first. */
static uint64_t rows_of_scales(const moejit_source *s)
{
    return s->scales.shape[s->transposed && s->scales.rank ? s->scales.rank - 1 : 0];
}

/* Returns whether there is one scale in all, or one for gate and one for up. A config's "tensor"
 * or "channel" does not settle that for a stack: ModelOpt takes the experts for its channels. */
static bool note_coarse_scales(const module *m)
{
    moejit_source *s = m->source;
    const uint64_t count = mj_element_count(&s->scales);
    const bool by_half = count == 2 && rows_of_scales(s) == 2 && m->stack && m->stack->has_halves;
    if (count != 1 && !by_half)
        return false;
    s->block_rows = by_half ? s->n / 2 : MOEJIT_ALL_ROWS;
    return true;
}

/* Finer scales are one for each row, or else one for each block of Transformers' default size. */
static void infer_fp8_block(const module *m)
{
    moejit_source *s = m->source;
    const bool by_row = mj_element_count(&s->scales) == s->n &&
                        (rows_of_scales(s) == s->n || s->scales.shape[0] == s->n);
    if (!note_coarse_scales(m) && !by_row)
        s->block_rows = s->group = 128;
}

/* With the inputs first, a tool that knows nothing of that makes its groups along the outputs. The
 * importer refuses most such scales by their shape. These are the shapes that it would misread. */
static moejit_status check_transposed_scales(const module *m)
{
    const moejit_source *s = m->source;
    const uint64_t *shape = s->scales.shape;
    if (s->scales.rank != 2 || shape[0] == 1 || (s->group && s->group < s->k))
        return MOEJIT_OK;
    /* FBGEMM and ModelOpt are known to store the scales of a transposed matrix's rows as [n, 1]. */
    const mj_method *method = m->quantization->reader;
    if (shape[1] == 1 && shape[0] == s->n &&
        (s->n != s->k || method == &mj_fbgemm_method || method == &mj_modelopt_method))
        return MOEJIT_OK;
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "tensor %s has the inputs first, and %s may have a scale for each input; only "
                   "scales for outputs, or for groups of inputs, are supported",
                   s->codes.name, s->scales.name);
}

/* GPTQ, AWQ and HQQ quantize only linear modules, so nothing says how their stacks would lie. */
static moejit_status orient_stack(const module *m)
{
    moejit_source *s = m->source;
    const bool is_integer = s->bits || s->origin == MOEJIT_ORIGIN_HQQ;
    if (is_integer && (s->origin != MOEJIT_ORIGIN_COMPRESSED_TENSORS || m->stack->inputs_first))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "tensor %s is not supported: stacked integers must be in the layout of "
                       "compressed-tensors, with the outputs first",
                       s->codes.name);
    s->transposed = m->stack->inputs_first;
    return MOEJIT_OK;
}

static bool is_signed(uint32_t type)
{
    return mj_is_wide_float(type) || type == MOEJIT_TYPE_I32 || type == MOEJIT_TYPE_I64;
}

/* Group indices that are in order are dropped, for a faster format. */
static moejit_status settle_group_index(const module *m, const mj_scheme *scheme)
{
    moejit_source *s = m->source;
    if (scheme->act_order)
        return s->group_index.data
                   ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_CORRUPT,
                             "the config calls for group indices, but %s has none", m->name);
    if (!m->is_checked)
        MJ_TRY(mj_check_no_act_order(m->tensors, s, m->arena));
    s->group_index = (moejit_tensor){0};
    return MOEJIT_OK;
}

/* The zero points of symmetric weights are dropped too. */
static moejit_status settle_zeros(const module *m, const mj_scheme *scheme)
{
    moejit_source *s = m->source;
    const bool is_gptq = mj_is_gptq(s->origin),
               is_compressed = s->origin == MOEJIT_ORIGIN_COMPRESSED_TENSORS;
    if (!s->zeros.data && (is_gptq || (is_compressed && !scheme->symmetric)))
        return mj_fail(MOEJIT_ERR_CORRUPT, "the config calls for zero points, but %s has none",
                       m->name);
    /* Words that have the scales' shape hold one zero point each, unless there is only one row. */
    const bool is_packed = (s->zeros.type == MOEJIT_TYPE_I32 || s->zeros.type == MOEJIT_TYPE_U32) &&
                           (!is_compressed || s->n == 1 ||
                            mj_element_count(&s->zeros) != mj_element_count(&s->scales));
    if (scheme->symmetric && (is_gptq || !is_packed)) {
        if (!m->is_checked)
            MJ_TRY(mj_check_symmetric(m->tensors, s, m->arena));
        s->zeros = (moejit_tensor){0};
    } else if (is_compressed && !is_packed && is_signed(s->zeros.type)) {
        s->zeros.type = MOEJIT_TYPE_I8; /* mj_source_read() converts them */
    }
    return MOEJIT_OK;
}

static moejit_status apply_scheme(const module *m, const mj_scheme *scheme)
{
    moejit_source *s = m->source;
    s->origin = scheme->origin;
    s->bits = scheme->bits;
    s->group = scheme->group;
    s->block_rows = scheme->block_rows;
    if (m->stack)
        MJ_TRY(orient_stack(m));
    if (scheme->origin == MOEJIT_ORIGIN_HQQ)
        return read_hqq_settings(m);

    if (scheme->is_block_unstated && s->origin != MOEJIT_ORIGIN_COMPRESSED_TENSORS)
        infer_fp8_block(m);
    else if (m->stack && s->origin == MOEJIT_ORIGIN_FP8 && !s->group)
        note_coarse_scales(m);
    if (s->transposed && s->codes.type == MOEJIT_TYPE_E4M3)
        MJ_TRY(check_transposed_scales(m));
    if (!m->is_checked)
        MJ_TRY(mj_check_signed_bytes(m->tensors, s, m->arena));
    MJ_TRY(check_global_scale(s));
    MJ_TRY(settle_group_index(m, scheme));
    MJ_TRY(settle_zeros(m, scheme));
    return check_stated_shape(m, "weight_shape");
}

static moejit_status read_module(module m)
{
    const mj_quantization *q = m.quantization;
    const char *name = m.name;
    moejit_source *source = m.source;
    if (!m.stack)
        MJ_TRY(assign_tensors(&m));
    /* A module that the tool skipped keeps its plain weight, whatever the config's patterns
     * say. */
    if (!source->scales.data && mj_is_wide_float(source->codes.type)) {
        source->origin = m.stack && m.stack->inputs_first ? MOEJIT_ORIGIN_UNQUANTIZED_KN
                                                          : MOEJIT_ORIGIN_UNQUANTIZED;
        return MOEJIT_OK;
    }
    if (!q->config)
        return mj_fail(
            MOEJIT_ERR_CORRUPT,
            "tensor %s belongs to quantized weights, but config.json has no quantization_config",
            source->scales.data ? source->scales.name : source->codes.name);
    if (!source->scales.data)
        return mj_fail(MOEJIT_ERR_CORRUPT, "the scales of %s are missing", name);
    mj_scheme scheme;
    MJ_TRY(mj_quantization_scheme(&(mj_query){q, q->config, name, source->codes.type}, &scheme));
    if (m.stack) /* one expert's part says nothing of the others', so no check is remembered */
        return apply_scheme(&m, &scheme);
    mj_stored *codes = (mj_stored *)mj_tensors_find(m.tensors, "%s", source->codes.name);
    m.is_checked = source->k && __atomic_load_n(&codes->checked_k, __ATOMIC_RELAXED) == source->k;
    MJ_TRY(apply_scheme(&m, &scheme));
    __atomic_store_n(&codes->checked_k, source->k, __ATOMIC_RELAXED);
    return MOEJIT_OK;
}

moejit_status mj_module_source(const mj_tensors *tensors, const mj_quantization *quantization,
                               const char *name, moejit_source *source)
{
    mj_arena arena = {0};
    const moejit_status status = read_module((module){tensors, quantization, name, source, &arena});
    mj_arena_free(&arena);
    return status;
}

moejit_status mj_stack_source(const mj_tensors *tensors, const mj_quantization *quantization,
                              const char *name, mj_stack_form form, moejit_source *source)
{
    mj_arena arena = {0};
    const moejit_status status =
        read_module((module){tensors, quantization, name, source, &arena, .stack = &form});
    mj_arena_free(&arena);
    return status;
}
