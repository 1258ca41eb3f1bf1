/* The table of elements: one row for each type of number that moejit stores. The library's names
 * and sizes, the kernels' `Type`, the packed layout of codes and the integer dequantizer all
 * follow from it. "Adding a format" in docs/formats.md says how to add a row.
 *
 *     name    how format names and messages spell the type; kernels write Type::name
 *     id      the moejit_type, which users may store. It is the row's index, so add rows at
 *             the end. NAMED() takes the type's constant in moejit/core.h. UNNAMED() takes the
 *             bare number of a type that has no constant, which programs reach by
 *             moejit_format_parse()
 *     kind    an mj_kind, without its prefix
 *     bits    the width of one number or code
 *     order   an mj_order, without its prefix
 */
#pragma once

#include "portable.h"

typedef enum mj_kind {
    MJ_KIND_WIDE_FLOAT,  /* activations, outputs, biases, scales and unquantized weights */
    MJ_KIND_SMALL_FLOAT, /* quantized weights; each has a dequantizer of its own */
    MJ_KIND_CODE,     /* quantized weights: unsigned integers, from which a zero point is taken */
    MJ_KIND_LEVELS,   /* quantized weights: each code picks one of a few fixed values */
    MJ_KIND_CODEBOOK, /* quantized weights: vectors that an index picks (see codebook.h) */
    MJ_KIND_OTHER,    /* never weights: scales, zero points, indices and integer activations */
} mj_kind;

/* How the packed layout orders a lane's codes, to suit their dequantizer. layout.h defines them. */
typedef enum mj_order {
    MJ_ORDER_PLANES,
    MJ_ORDER_ADJACENT,
    MJ_ORDER_NIBBLES,
    MJ_ORDER_RECORDS,
} mj_order;

// clang-format off
#define MJ_ELEMENTS(ROW) \
    /*  name     id                          kind        bits  order */ \
    ROW(none,    NAMED(MOEJIT_TYPE_NONE),    OTHER,        0,  PLANES) \
    ROW(bf16,    NAMED(MOEJIT_TYPE_BF16),    WIDE_FLOAT,  16,  PLANES) \
    ROW(f16,     NAMED(MOEJIT_TYPE_F16),     WIDE_FLOAT,  16,  PLANES) \
    ROW(f32,     NAMED(MOEJIT_TYPE_F32),     WIDE_FLOAT,  32,  ADJACENT) \
    ROW(e4m3,    NAMED(MOEJIT_TYPE_E4M3),    SMALL_FLOAT,  8,  PLANES) \
    ROW(e2m1,    NAMED(MOEJIT_TYPE_E2M1),    SMALL_FLOAT,  4,  PLANES) \
    ROW(e8m0,    NAMED(MOEJIT_TYPE_E8M0),    OTHER,        8,  PLANES) \
    ROW(u8,      NAMED(MOEJIT_TYPE_U8),      OTHER,        8,  PLANES) \
    ROW(i8,      NAMED(MOEJIT_TYPE_I8),      OTHER,        8,  PLANES) \
    ROW(i32,     NAMED(MOEJIT_TYPE_I32),     OTHER,       32,  PLANES) \
    ROW(u32,     NAMED(MOEJIT_TYPE_U32),     OTHER,       32,  PLANES) \
    ROW(i64,     NAMED(MOEJIT_TYPE_I64),     OTHER,       64,  PLANES) \
    ROW(int1,    NAMED(MOEJIT_TYPE_INT1),    CODE,         1,  PLANES) \
    ROW(int2,    NAMED(MOEJIT_TYPE_INT2),    CODE,         2,  PLANES) \
    ROW(int4,    NAMED(MOEJIT_TYPE_INT4),    CODE,         4,  PLANES) \
    ROW(int5,    NAMED(MOEJIT_TYPE_INT5),    CODE,         5,  PLANES) \
    ROW(int6,    NAMED(MOEJIT_TYPE_INT6),    CODE,         6,  PLANES) \
    ROW(int8,    NAMED(MOEJIT_TYPE_INT8),    CODE,         8,  PLANES) \
    ROW(int3,    NAMED(MOEJIT_TYPE_INT3),    CODE,         3,  NIBBLES) \
    ROW(int7,    NAMED(MOEJIT_TYPE_INT7),    CODE,         7,  PLANES) \
    ROW(binary,  NAMED(MOEJIT_TYPE_BINARY),  LEVELS,       1,  PLANES) \
    ROW(ternary, NAMED(MOEJIT_TYPE_TERNARY), LEVELS,       2,  PLANES) \
    ROW(iq4,     NAMED(MOEJIT_TYPE_IQ4),     LEVELS,       4,  ADJACENT) \
    ROW(iq1,     NAMED(MOEJIT_TYPE_IQ1),     CODEBOOK,    12,  RECORDS) \
    ROW(iq2xxs,  NAMED(MOEJIT_TYPE_IQ2XXS),  CODEBOOK,     9,  RECORDS) \
    ROW(iq2xs,   NAMED(MOEJIT_TYPE_IQ2XS),   CODEBOOK,    10,  RECORDS) \
    ROW(iq2s,    NAMED(MOEJIT_TYPE_IQ2S),    CODEBOOK,    11,  RECORDS) \
    ROW(iq3xxs,  NAMED(MOEJIT_TYPE_IQ3XXS),  CODEBOOK,     9,  RECORDS) \
    ROW(iq3s,    NAMED(MOEJIT_TYPE_IQ3S),    CODEBOOK,    10,  RECORDS) \
    ROW(u4,      NAMED(MOEJIT_TYPE_U4),      OTHER,        4,  PLANES) \
    ROW(odd4,    NAMED(MOEJIT_TYPE_ODD4),    OTHER,        4,  PLANES) \
    ROW(i6,      NAMED(MOEJIT_TYPE_I6),      OTHER,        6,  PLANES) \
    /* Add a row above this line. */
// clang-format on

/* src/formats/types.c checks the ids. */
#define MJ_CHECK_ROW(name, id, kind, bits, order)                                                  \
    MJ_STATIC_ASSERT(MJ_KIND_##kind != MJ_KIND_CODE || ((bits) >= 1 && (bits) <= 8),               \
                     #name ": a code, like its zero point, must fit in a byte");
MJ_ELEMENTS(MJ_CHECK_ROW)
#undef MJ_CHECK_ROW
