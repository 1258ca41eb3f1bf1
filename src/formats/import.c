/* Chooses the importer for a source's origin, and has the helpers that importers share. */
#include "formats/import.h"

#include "util/buffer.h"
#include "util/numbers.h"

enum {
    BITS = 1,
    GROUP = 2,
    BLOCK_ROWS = 4,
    SWIZZLED = 8,
    GGML_TYPE = 16,
    HQQ_AXIS0 = 32,
    SCALES = 64,
    ZEROS = 128,
    GROUP_INDEX = 256,
    GLOBAL_SCALE = 512,
    TRANSPOSED = 1024,
    INTEGERS = BITS | GROUP | SCALES | ZEROS,
    FP8 = GROUP | BLOCK_ROWS | SCALES | TRANSPOSED,
    FP4 = SCALES | TRANSPOSED
};

enum {
    ANY_WIDTH = 0x1fe,
    WHOLE_BYTES = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 8, /* the widths whose codes fill a byte */
    AWQ_WIDTHS = 1 << 4 | 1 << 5 | 1 << 6 | 1 << 7
};

static const struct origin {
    const char *name;
    moejit_status (*run)(mj_import *);
    uint32_t takes;  /* the options and tensors that it accepts, as the flags above */
    uint32_t widths; /* bit b is set if it has integers of b bits */
} origins[] = {
    [MOEJIT_ORIGIN_COMPRESSED_TENSORS] = {"compressed-tensors", mj_import_compressed_tensors,
                                          INTEGERS | GROUP_INDEX, ANY_WIDTH},
    [MOEJIT_ORIGIN_UNQUANTIZED] = {"unquantized", mj_import_unquantized, 0},
    [MOEJIT_ORIGIN_UNQUANTIZED_KN] = {"unquantized", mj_import_unquantized, 0},
    [MOEJIT_ORIGIN_GPTQ_V1] = {"GPTQ", mj_import_gptq, INTEGERS | GROUP_INDEX, ANY_WIDTH},
    [MOEJIT_ORIGIN_GPTQ_V2] = {"GPTQ", mj_import_gptq, INTEGERS | GROUP_INDEX, ANY_WIDTH},
    [MOEJIT_ORIGIN_AWQ] = {"AWQ", mj_import_awq, INTEGERS, AWQ_WIDTHS},
    [MOEJIT_ORIGIN_HQQ] = {"HQQ", mj_import_hqq, INTEGERS | HQQ_AXIS0, ANY_WIDTH},
    [MOEJIT_ORIGIN_ONNX_MATMUL_NBITS] = {"MatMulNBits", mj_import_onnx, INTEGERS, WHOLE_BYTES},
    [MOEJIT_ORIGIN_ONNX_QMOE] = {"QMoE", mj_import_onnx, INTEGERS, WHOLE_BYTES},
    [MOEJIT_ORIGIN_FP8] = {"FP8", mj_import_fp8, FP8 | SWIZZLED},
    [MOEJIT_ORIGIN_MXFP4] = {"MXFP4", mj_import_mxfp4, FP4},
    [MOEJIT_ORIGIN_NVFP4_MODELOPT] = {"NVFP4", mj_import_nvfp4, FP4 | GLOBAL_SCALE},
    [MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS] = {"NVFP4", mj_import_nvfp4, FP4 | GLOBAL_SCALE},
    [MOEJIT_ORIGIN_GGUF] = {"GGUF", mj_import_gguf, GGML_TYPE | GLOBAL_SCALE},
    [MOEJIT_ORIGIN_FP8_DIVIDED] = {"FP8", mj_import_divided_fp8, FP8},
    [MOEJIT_ORIGIN_GPTQ_PLANES] = {"GPTQ", mj_import_gptq_planes, INTEGERS | GROUP_INDEX,
                                   ANY_WIDTH},
};

static moejit_status refuse_extras(const moejit_source *s, const struct origin *origin)
{
    const struct {
        uint32_t flag;
        bool given;
        const char *name;
    } fields[] = {
        {BITS, s->bits, "bits"},
        {GROUP, s->group, "group"},
        {BLOCK_ROWS, s->block_rows, "block_rows"},
        {SWIZZLED, s->swizzled, "swizzled"},
        {GGML_TYPE, s->ggml_type, "ggml_type"},
        {HQQ_AXIS0, s->hqq_axis0, "hqq_axis0"},
        {TRANSPOSED, s->transposed, "transposed"},
        {SCALES, s->scales.data, "scales"},
        {ZEROS, s->zeros.data, "zeros"},
        {GROUP_INDEX, s->group_index.data, "group_index"},
        {GLOBAL_SCALE, s->global_scale.data, "global_scale"},
    };
    for (size_t i = 0; i < MJ_COUNT(fields); i++)
        if (fields[i].given && !(origin->takes & fields[i].flag))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s weights take no `%s`", origin->name,
                           fields[i].name);
    return MOEJIT_OK;
}

static moejit_status refuse_width(uint32_t bits, const struct origin *origin)
{
    char known[32] = "";
    for (uint32_t width = 1; width <= 8; width++)
        if (origin->widths >> width & 1)
            mj_append(known, sizeof known, " %u", width);
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u-bit %s weights are not supported; known widths:%s",
                   bits, origin->name, known);
}

moejit_status mj_import_source(mj_import *import)
{
    const moejit_source *s = &import->source;
    if (s->origin >= MJ_COUNT(origins) || !origins[s->origin].run)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "origin %u is not a moejit_origin", s->origin);
    const struct origin *origin = &origins[s->origin];
    if (s->origin == MOEJIT_ORIGIN_GGUF) /* no other fault matters if the type is unsupported */
        MJ_TRY(mj_check_ggml_type(s));
    MJ_TRY(refuse_extras(s, origin));
    if (!s->n || !s->k || s->n > MJ_MAX_DIMENSION || s->k > MJ_MAX_DIMENSION)
        return mj_fail(MOEJIT_ERR_INVALID, "n is %u and k is %u; each must be 1 to %d", s->n, s->k,
                       MJ_MAX_DIMENSION);
    if (origin->takes & BITS && !(s->bits < 32 && origin->widths >> s->bits & 1))
        return refuse_width(s->bits, origin);

    import->n = s->n;
    import->k = s->k;
    import->bits = s->bits;
    import->format = (moejit_format){.element = mj_integer_code_type(s->bits),
                                     .group = s->group < s->k ? s->group : 0};
    import->groups = import->format.group ? mj_ceil_div(s->k, s->group) : 1;
    import->part = (mj_part){.rows = s->n};
    MJ_TRY(origin->run(import));
    if (s->group_index.data) {
        MJ_TRY(mj_expect(&s->group_index, "group_index", MJ_TYPE_SET(I32), 1, s->k));
        import->format.flags |= import->format.group ? MOEJIT_FORMAT_ACT_ORDER : 0;
    }
    return mj_format_check(&import->format);
}

bool mj_has_shape(const moejit_tensor *tensor, uint64_t rows, uint64_t columns)
{
    if (tensor->rank > MJ_COUNT(tensor->shape))
        return false;
    uint64_t count = 1;
    bool rows_seen = rows == 1;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        if (__builtin_mul_overflow(count, tensor->shape[i], &count))
            return false;
        rows_seen = rows_seen || count == rows;
    }
    return rows_seen && count == rows * columns;
}

moejit_status mj_expect(const moejit_tensor *tensor, const char *role, uint32_t types,
                        uint64_t rows, uint64_t columns)
{
    if (tensor->data && tensor->type < 32 && types >> tensor->type & 1 &&
        mj_has_shape(tensor, rows, columns))
        return MOEJIT_OK;

    char found[160] = "", expected[96] = "";
    mj_append(found, sizeof found, "%s [", moejit_type_name(tensor->type));
    for (uint32_t i = 0; i < mj_min(tensor->rank, MJ_COUNT(tensor->shape)); i++)
        mj_append(found, sizeof found, "%s%zu", i ? ", " : "", (size_t)tensor->shape[i]);
    mj_append(found, sizeof found, "]");
    for (uint32_t type = 0; type < 32; type++)
        if (types >> type & 1)
            mj_append(expected, sizeof expected, "%s%s", expected[0] ? " or " : "",
                      moejit_type_name(type));
    return mj_fail(MOEJIT_ERR_INVALID, "tensor %s is %s; expected %s [%zu, %zu]",
                   tensor->name ? tensor->name : role, tensor->data ? found : "missing", expected,
                   (size_t)rows, (size_t)columns);
}

mj_field mj_strided_field(const void *data, uint64_t bits, uint64_t row_stride,
                          uint64_t column_stride)
{
    return (mj_field){.data = data,
                      .bits = (uint32_t)bits,
                      .row = {{{row_stride, 0}}},
                      .column = {{{column_stride, 0}}}};
}

moejit_status mj_dense_field(const moejit_tensor *tensor, const char *role, uint32_t types,
                             uint64_t rows, uint64_t columns, bool transposed, mj_field *field)
{
    const uint64_t bits = moejit_type_bits(tensor->type);
    *field = mj_strided_field(tensor->data, bits, (transposed ? 1 : columns) * bits,
                              (transposed ? rows : 1) * bits);
    return mj_expect(tensor, role, types, transposed ? columns : rows, transposed ? rows : columns);
}

void mj_set_scales(mj_import *import, mj_field field, uint32_t type)
{
    if (import->format.group || !mj_is_wide_float(type) ||
        import->format.zero == MOEJIT_ZERO_FLOAT) {
        import->format.scale = type;
        import->part.scales[0] = field;
        return;
    }
    import->format.flags |= MOEJIT_FORMAT_FACTOR;
    import->part.factor = field;
    import->part.factor_kind = type == MOEJIT_TYPE_F16    ? MJ_FACTOR_F16
                               : type == MOEJIT_TYPE_BF16 ? MJ_FACTOR_BF16
                                                          : MJ_FACTOR_F32;
}

moejit_status mj_set_float_scales(mj_import *import, bool transposed)
{
    const moejit_tensor *scales = &import->source.scales;
    mj_field field;
    MJ_TRY(
        mj_dense_field(scales, "scales", MJ_FLOATS, import->n, import->groups, transposed, &field));
    mj_set_scales(import, field, scales->type);
    return MOEJIT_OK;
}

moejit_status mj_set_global_scale(mj_import *import, mj_factor_kind kind)
{
    const moejit_tensor *scale = &import->source.global_scale;
    import->format.flags |= MOEJIT_FORMAT_FACTOR;
    import->part.factor = mj_strided_field(scale->data, 32, 0, 0);
    import->part.factor_kind = kind;
    return mj_expect(scale, "global_scale", MJ_TYPE_SET(F32), 1, 1);
}

moejit_status mj_set_float_zeros(mj_import *import)
{
    const moejit_tensor *zeros = &import->source.zeros;
    MJ_TRY(mj_expect(zeros, "zeros", 1u << import->format.scale, import->n, import->groups));
    import->part.zeros[0] = import->part.scales[0];
    import->part.zeros[0].data = zeros->data;
    return MOEJIT_OK;
}

void mj_reshape(moejit_tensor *tensor, uint64_t rows, uint64_t columns)
{
    tensor->rank = 2;
    tensor->shape[0] = rows;
    tensor->shape[1] = columns;
}

void mj_unflatten(moejit_tensor *tensor, uint64_t rows, uint64_t columns)
{
    if (tensor->rank && tensor->shape[0] == rows * columns &&
        mj_has_shape(tensor, rows * columns, 1))
        mj_reshape(tensor, rows, columns);
}
