/* Routings for the tuner, `moejit bench` and the tests: a batch's ids, written on the host in the
 * form that a GEMM's grouping reads. The descriptors must have their defaults filled in. */
#pragma once

#include "desc/gemm.h"

/* Draws [tokens, top_k] ids: splitmix64 from state 1, modulo `experts`. An expert that a token
 * already has is drawn again. */
void mj_random_routing(int32_t *ids, uint32_t tokens, uint32_t experts, uint32_t top_k);

/* Where each of a routing's arrays lies in one allocation. */
typedef struct mj_routing_layout {
    uint64_t offsets_at, counts_at, routes_at, block_experts_at, bytes;
    uint64_t sorted_bytes, slots;
} mj_routing_layout;

mj_routing_layout mj_routing_layout_of(const moejit_gemm_desc *d, uint32_t tokens);

/* Routes with invalid ids go last: in blocks of expert -1, or past the last expert's rows. */
moejit_status mj_routing_write(const moejit_gemm_desc *d, uint32_t tokens, const int32_t *ids,
                               char *routing);

/* Points the arguments that the grouping reads into such an allocation, which may be on the host or
 * the device. */
void mj_routing_bind(const moejit_gemm_desc *d, const char *routing, moejit_gemm_args *args);
