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
    /*  name  id                       kind         bits */ \
    ROW(none, NAMED(MOEJIT_TYPE_NONE), OTHER,        0) \
    ROW(bf16, NAMED(MOEJIT_TYPE_BF16), WIDE_FLOAT,  16) \
    ROW(f16,  NAMED(MOEJIT_TYPE_F16),  WIDE_FLOAT,  16) \
    ROW(f32,  NAMED(MOEJIT_TYPE_F32),  WIDE_FLOAT,  32) \
    ROW(e4m3, NAMED(MOEJIT_TYPE_E4M3), SMALL_FLOAT,  8) \
    ROW(e2m1, NAMED(MOEJIT_TYPE_E2M1), SMALL_FLOAT,  4) \
    ROW(e8m0, NAMED(MOEJIT_TYPE_E8M0), OTHER,        8) \
    ROW(u8,   NAMED(MOEJIT_TYPE_U8),   OTHER,        8) \
    ROW(i8,   NAMED(MOEJIT_TYPE_I8),   OTHER,        8) \
    ROW(i32,  NAMED(MOEJIT_TYPE_I32),  OTHER,       32) \
    ROW(u32,  NAMED(MOEJIT_TYPE_U32),  OTHER,       32) \
    ROW(i64,  NAMED(MOEJIT_TYPE_I64),  OTHER,       64) \
    ROW(int1, NAMED(MOEJIT_TYPE_INT1), CODE,         1) \
    ROW(int2, NAMED(MOEJIT_TYPE_INT2), CODE,         2) \
    ROW(int4, NAMED(MOEJIT_TYPE_INT4), CODE,         4) \
    ROW(int5, NAMED(MOEJIT_TYPE_INT5), CODE,         5) \
    ROW(int6, NAMED(MOEJIT_TYPE_INT6), CODE,         6) \
    ROW(int8, NAMED(MOEJIT_TYPE_INT8), CODE,         8) \
    ROW(int3, NAMED(MOEJIT_TYPE_INT3), CODE,         3) \
    ROW(int7, NAMED(MOEJIT_TYPE_INT7), CODE,         7) \
    /* Add a row above this line. */
// clang-format on

/* src/formats/types.c checks the ids. */
#define MJ_CHECK_ROW(name, id, kind, bits)                                                         \
    MJ_STATIC_ASSERT(MJ_KIND_##kind != MJ_KIND_CODE || ((bits) >= 1 && (bits) <= 8),               \
                     #name ": a code, like its zero point, must fit in a byte");
MJ_ELEMENTS(MJ_CHECK_ROW)
#undef MJ_CHECK_ROW
