// One token's sum, shared by the combine kernel and the GEMMs that combine. It adds the routes in
// slot order and then the shared expert, so every run gives the same bits.
#pragma once

#include "formats/strided.cuh"
#include "moe/layer.h"

// COUNT features of a row, from `feature` on: either a single one, or 16 bytes of them.
template <Type T, int COUNT> DEV auto load_term(const mj_strided &from, u32 row, int feature)
{
    const Strided<T, false, COUNT * BYTES<T>> rows = {from.data, from.stride};
    if constexpr (COUNT == 1)
        return Words<1>{rows.code(row, feature)};
    else
        return *reinterpret_cast<const Words<4> *>(rows.address(row, feature));
}

// What multiplies the shared expert's output.
template <Type LOGITS> DEV float shared_gate(const mj_terms &terms, u32 token)
{
    const char *logit = terms.shared_logits.data + token * terms.shared_logits.stride;
    return terms.shared_logits.data ? 1 / (1 + expf(-load_number<LOGITS>(logit))) : 1;
}

// Adds the shared expert to the sums over a token's routes, and writes them to the output.
template <Type T, Type SUM, Type LOGITS, int COUNT>
DEV void finish_sum(const mj_terms &terms, u32 token, int feature, float (&sums)[larger(COUNT, 2)])
{
    if (terms.shared.data) {
        const auto term = load_term<T, COUNT>(terms.shared, token, feature);
        const float gate = shared_gate<LOGITS>(terms, token);
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            sums[i] = __fmaf_rn(gate, widen<T>(term.at, i), sums[i]);
    }
    char *to = terms.output.data + token * terms.output.stride + feature * BYTES<SUM>;
    if constexpr (COUNT == 1)
        *reinterpret_cast<Stored<SUM> *>(to) = Stored<SUM>(narrow<SUM>(sums).at[0]);
    else
        *reinterpret_cast<decltype(narrow<SUM>(sums)) *>(to) = narrow<SUM>(sums);
}

// Up to this many slots, the loop over a token's slots is unrolled whole.
constexpr int UNROLLED_SLOTS = 10;

// Writes COUNT features of a token's sum, from terms of type T. row_of(slot) gives the route's row
// of the routed terms, and is negative for a route with no expert.
template <Type T, Type SUM, Type LOGITS, int TOP_K, int COUNT, class RowOf>
DEV void combine(const mj_terms &terms, u32 token, int feature, RowOf row_of)
{
    float sums[larger(COUNT, 2)] = {};
#pragma unroll UNROLLED_SLOTS
    for (int slot = 0; slot < TOP_K; slot++) {
        Words<COUNT == 1 ? 1 : 4> term = {};
        if (const int row = row_of(slot); row >= 0)
            term = load_term<T, COUNT>(terms.routed, row, feature);
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            sums[i] += widen<T>(term.at, i);
    }
    finish_sum<T, SUM, LOGITS, COUNT>(terms, token, feature, sums);
}
