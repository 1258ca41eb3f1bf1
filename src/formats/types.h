/* What the host knows about each moejit_type, from the table in formats/elements.h. */
#pragma once

#include "formats/codebook.h"
#include "util/error.h"

#define MJ_INDEX(name, ...) MJ_ROW_OF_##name,
enum { MJ_ELEMENTS(MJ_INDEX) MJ_TYPE_COUNT };
#undef MJ_INDEX

/* A value that is no type is of MJ_KIND_OTHER. */
static inline mj_kind mj_kind_of(uint32_t type)
{
#define MJ_KIND(name, id, kind, ...) MJ_KIND_##kind,
    static const mj_kind kinds[] = {MJ_ELEMENTS(MJ_KIND)};
#undef MJ_KIND
    return type < MJ_TYPE_COUNT ? kinds[type] : MJ_KIND_OTHER;
}

mj_order mj_order_of(uint32_t type);

static inline uint32_t mj_type_bytes(uint32_t type)
{
    return (moejit_type_bits(type) + 7) / 8;
}

static inline bool mj_is_wide_float(uint32_t type)
{
    return mj_kind_of(type) == MJ_KIND_WIDE_FLOAT;
}

static inline bool mj_is_integer_code(uint32_t type)
{
    return mj_kind_of(type) == MJ_KIND_CODE;
}

/* Both return MOEJIT_TYPE_NONE if there is no such type. */
uint32_t mj_type_named(const char *name);
uint32_t mj_integer_code_type(uint32_t bits);

/* Element `index` of an array, which may be unaligned. Types under 8 bits take a byte each. */
double mj_load_number(const void *array, uint32_t type, size_t index);

/* For bf16, f16, f32, e4m3 and i8; rounds to nearest even. The 8-bit types saturate. */
void mj_store_number(void *array, uint32_t type, size_t index, double value);

/* The bound on a GEMM's relative L2 error, which the less precise of the two types decides. */
double mj_error_bound(uint32_t input_type, uint32_t output_type);
