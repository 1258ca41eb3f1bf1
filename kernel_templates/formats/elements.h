/* The table of elements: one row for each type of number that moejit stores. The library's names
 * and sizes, the kernels' `Type`, the packed layout's bit planes and the integer dequantizer all
 * follow from it. "Adding a format" in docs/formats.md says how to add a row.
 *
 *     name    how format names and messages spell the type; kernels write Type::name
 *     id      the moejit_type, which users may store. It is the row's index, so add rows at
 *             the end. NAMED() takes the type's constant in moejit/core.h. UNNAMED() takes the
 *             bare number of a type that has no constant, which programs reach by
 *             moejit_format_parse()
 *     kind    an mj_kind, without its prefix
 *     bits    the width of one number
 *     low     how many low bits of each code the packed layout stores as its first plane
 *     high    how many bits its second plane holds. Both are 0 for a type that is never packed
 */
#pragma once

#include "portable.h"

typedef enum mj_kind {
    MJ_KIND_WIDE_FLOAT,  /* activations, outputs, biases, scales and unquantized weights */
    MJ_KIND_SMALL_FLOAT, /* quantized weights; each has a dequantizer of its own */
    MJ_KIND_CODE,  /* quantized weights: unsigned integers, from which a zero point is taken */
    MJ_KIND_OTHER, /* never weights: scales, zero points, indices and integer activations */
} mj_kind;

// clang-format off
#define MJ_ELEMENTS(ROW) \
    /*  name  id                       kind         bits low high */ \
    ROW(none, NAMED(MOEJIT_TYPE_NONE), OTHER,        0,   0,  0) \
    ROW(bf16, NAMED(MOEJIT_TYPE_BF16), WIDE_FLOAT,  16,  16,  0) \
    ROW(f16,  NAMED(MOEJIT_TYPE_F16),  WIDE_FLOAT,  16,  16,  0) \
    ROW(f32,  NAMED(MOEJIT_TYPE_F32),  WIDE_FLOAT,  32,   0,  0) \
    ROW(e4m3, NAMED(MOEJIT_TYPE_E4M3), SMALL_FLOAT,  8,   8,  0) \
    ROW(e2m1, NAMED(MOEJIT_TYPE_E2M1), SMALL_FLOAT,  4,   4,  0) \
    ROW(e8m0, NAMED(MOEJIT_TYPE_E8M0), OTHER,        8,   0,  0) \
    ROW(u8,   NAMED(MOEJIT_TYPE_U8),   OTHER,        8,   0,  0) \
    ROW(i8,   NAMED(MOEJIT_TYPE_I8),   OTHER,        8,   0,  0) \
    ROW(i32,  NAMED(MOEJIT_TYPE_I32),  OTHER,       32,   0,  0) \
    ROW(u32,  NAMED(MOEJIT_TYPE_U32),  OTHER,       32,   0,  0) \
    ROW(i64,  NAMED(MOEJIT_TYPE_I64),  OTHER,       64,   0,  0) \
    ROW(int1, NAMED(MOEJIT_TYPE_INT1), CODE,         1,   1,  0) \
    ROW(int2, NAMED(MOEJIT_TYPE_INT2), CODE,         2,   2,  0) \
    ROW(int4, NAMED(MOEJIT_TYPE_INT4), CODE,         4,   4,  0) \
    ROW(int5, NAMED(MOEJIT_TYPE_INT5), CODE,         5,   4,  1) \
    ROW(int6, NAMED(MOEJIT_TYPE_INT6), CODE,         6,   4,  2) \
    ROW(int8, NAMED(MOEJIT_TYPE_INT8), CODE,         8,   8,  0) \
    /* Add a row above this line. */
// clang-format on

/* Whether a plane of this many bits divides 16, or is absent. */
#define MJ_IS_PLANE(bits) ((bits) <= 16 && ((bits) & ((bits) - 1)) == 0)

/* These checks are the layout's limits. src/formats/types.c checks the ids. */
#define MJ_CHECK_ROW(name, id, kind, bits, low, high)                                              \
    MJ_STATIC_ASSERT(MJ_IS_PLANE(low) && MJ_IS_PLANE(high),                                        \
                     #name ": each plane must divide 16, so that its fields fill half a word");    \
    MJ_STATIC_ASSERT((low) + (high) ==                                                             \
                         (MJ_KIND_##kind == MJ_KIND_OTHER || (bits) > 16 ? 0 : (bits)),            \
                     #name ": the planes of a packed weight must add up to its bits");             \
    MJ_STATIC_ASSERT((high) == 0 || (low) > (high),                                                \
                     #name ": the low plane must be the wider, as a width has only one split");    \
    MJ_STATIC_ASSERT((high) == 0 || MJ_KIND_##kind == MJ_KIND_CODE,                                \
                     #name ": only the integer dequantizer joins two planes");                     \
    MJ_STATIC_ASSERT(MJ_KIND_##kind != MJ_KIND_CODE || ((bits) >= 1 && (bits) <= 8),               \
                     #name ": a code, like its zero point, must fit in a byte");
MJ_ELEMENTS(MJ_CHECK_ROW)
#undef MJ_CHECK_ROW
#undef MJ_IS_PLANE

/* The bits in the low plane of packed codes of this width. */
MJ_CONSTEXPR uint32_t mj_low_plane_bits(uint32_t width)
{
#define MJ_RETURN_IF_SPLIT(name, id, kind, bits, low, high)                                        \
    if ((high) > 0 && width == (bits))                                                             \
        return low;
    MJ_ELEMENTS(MJ_RETURN_IF_SPLIT)
#undef MJ_RETURN_IF_SPLIT
    return width;
}
