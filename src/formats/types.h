/* Single numbers of each moejit_type, by their definitions. */
#pragma once

#include "util/error.h"

static inline uint32_t mj_type_bytes(uint32_t type)
{
    return (moejit_type_bits(type) + 7) / 8;
}

/* The types of activations, outputs and biases. */
static inline bool mj_is_wide_float(uint32_t type)
{
    return type == MOEJIT_TYPE_BF16 || type == MOEJIT_TYPE_F16 || type == MOEJIT_TYPE_F32;
}

static inline bool mj_is_integer_code(uint32_t type)
{
    return type >= MOEJIT_TYPE_INT1 && type <= MOEJIT_TYPE_INT8;
}

/* MOEJIT_TYPE_NONE if there is no such type. */
uint32_t mj_type_named(const char *name);
uint32_t mj_integer_code_type(uint32_t bits);

/* Element `index` of an array, which may be unaligned. Types under 8 bits take a byte each. */
double mj_load_number(const void *array, uint32_t type, size_t index);

/* For bf16, f16, f32, e4m3 and i8; rounds to nearest even. The 8-bit types saturate. */
void mj_store_number(void *array, uint32_t type, size_t index, double value);

/* The relative L2 error that a GEMM keeps within, which follows the narrower type. */
double mj_error_bound(uint32_t input_type, uint32_t output_type);
