/* Checks that a module's tensors hold what its config says. Each reads them into the arena, and
 * passes where the source lacks the tensor. */
#pragma once

#include "checkpoint/files/read.h"

/* The group indices must be in order. */
moejit_status mj_check_no_act_order(const mj_tensors *tensors, const moejit_source *source,
                                    mj_arena *arena);

/* The zero points must all be those of symmetric weights. They are either GPTQ's, or unpacked. */
moejit_status mj_check_symmetric(const mj_tensors *tensors, const moejit_source *source,
                                 mj_arena *arena);

/* Codes of under 8 bits that each take a byte have the same shape whatever their width, so a wrong
 * "num_bits" would go unseen. This reads the first few groups, where wider codes would show. */
moejit_status mj_check_signed_bytes(const mj_tensors *tensors, const moejit_source *source,
                                    mj_arena *arena);

static inline bool mj_is_gptq(uint32_t origin)
{
    return origin == MOEJIT_ORIGIN_GPTQ_V1 || origin == MOEJIT_ORIGIN_GPTQ_V2 ||
           origin == MOEJIT_ORIGIN_GPTQ_PLANES;
}
