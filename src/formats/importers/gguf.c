/* Imports a GGUF tensor, as its row in formats/ggml_types.h describes it. */
#include "formats/import.h"

#include "formats/ggml_types.h"

/* Extends a field of one GGUF block to the whole tensor. */
static mj_field field_of(const mj_ggml_field *in_block, const void *data, uint64_t block_bits,
                         uint64_t row_bits)
{
    mj_field field = mj_strided_field(in_block->bits ? data : NULL, in_block->bits, row_bits, 0);
    field.first_bit = in_block->first_bit;
    field.flip = in_block->flip;
    size_t digit = 0;
    for (; digit < MJ_COUNT(in_block->digits) && in_block->digits[digit].radix; digit++)
        field.column.digits[digit] = in_block->digits[digit];
    field.column.digits[digit] = (mj_digit){block_bits, 0};
    return field;
}

moejit_status mj_check_ggml_type(const moejit_source *source)
{
    const mj_ggml_type type = mj_ggml_type_of(source->ggml_type);
    if (type.format)
        return MOEJIT_OK;
    return mj_fail(
        MOEJIT_ERR_UNSUPPORTED, "tensor %s has GGUF type %s (%u), which is not supported",
        source->codes.name ? source->codes.name : "weight", type.name, source->ggml_type);
}

moejit_status mj_import_gguf(mj_import *import)
{
    const moejit_source *s = &import->source;
    const mj_ggml_type type = mj_ggml_type_of(s->ggml_type);
    if (!type.weights || s->k % type.weights)
        return mj_fail(MOEJIT_ERR_INVALID, "k is %u, but %s blocks hold %u weights", s->k,
                       type.name, type.weights);

    const uint64_t block_bits = 8ul * type.bytes, row_bits = import->k / type.weights * block_bits;
    /* Rows are raw bytes, but those of F32 may also come as what they are. */
    const bool is_f32 = type.codes[0].bits == 32 && s->codes.type == MOEJIT_TYPE_F32;
    MJ_TRY(mj_expect(&s->codes, "weight", is_f32 ? MJ_TYPE_SET(F32) : MJ_TYPE_SET(U8), import->n,
                     row_bits / (is_f32 ? 32 : 8)));
    mj_part *part = &import->part;
    part->coding = type.coding;
    for (int i = 0; i < MJ_CODE_FIELDS; i++)
        part->codes[i] = field_of(&type.codes[i], s->codes.data, block_bits, row_bits);
    for (int i = 0; i < 2; i++) {
        part->scales[i] = field_of(&type.scales[i], s->codes.data, block_bits, row_bits);
        part->zeros[i] = field_of(&type.zeros[i], s->codes.data, block_bits, row_bits);
    }
    part->super_scale = field_of(&type.super_scale, s->codes.data, block_bits, row_bits);
    part->super_zero = field_of(&type.super_zero, s->codes.data, block_bits, row_bits);
    MJ_TRY(moejit_format_parse(type.format, &import->format));
    /* llama.cpp multiplies a linear's output by its `.scale` tensor, if it has one. */
    return s->global_scale.data ? mj_set_global_scale(import, MJ_FACTOR_F32) : MOEJIT_OK;
}
