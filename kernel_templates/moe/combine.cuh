// One token's sum, shared by the combine kernel and the GEMM's fused combine. It adds the routes in
// slot order and then the shared expert, so every run gives the same bits.
#pragma once

#include "formats/strided.cuh"
#include "moe/layer.h"

// Writes COUNT features of type SUM from `feature` on: either a single one, or those of 16 bytes of
// each term. row_of(route) gives the route's row, and is negative for a route with no expert.
template <Type T, Type SUM, Type LOGITS, int TOP_K, int COUNT, class RowOf>
DEV void combine(const mj_terms &terms, u32 token, int feature, RowOf row_of)
{
    using Rows = Strided<T, false, COUNT * BYTES<T>>;
    const auto load = [&](const mj_strided &from, u32 row) {
        const Rows rows = {from.data, from.stride};
        if constexpr (COUNT == 1)
            return Words<1>{rows.code(row, feature)};
        else
            return *reinterpret_cast<const Words<4> *>(rows.address(row, feature));
    };
    float sums[larger(COUNT, 2)] = {};
#pragma unroll 8
    for (u32 route = token * TOP_K; route < (token + 1) * TOP_K; route++) {
        decltype(load(terms.routed, 0)) term = {};
        if (const int row = row_of(route); row >= 0)
            term = load(terms.routed, row);
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            sums[i] += widen<T>(term.at, i);
    }
    if (terms.shared.data) {
        const auto term = load(terms.shared, token);
        const char *logit = terms.shared_logits.data + token * terms.shared_logits.stride;
        const float gate =
            terms.shared_logits.data ? 1 / (1 + expf(-load_number<LOGITS>(logit))) : 1;
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            sums[i] = __fmaf_rn(gate, widen<T>(term.at, i), sums[i]);
    }
    char *to = terms.output.data + token * terms.output.stride + feature * BYTES<SUM>;
    if constexpr (COUNT == 1)
        *reinterpret_cast<Stored<SUM> *>(to) = Stored<SUM>(narrow<SUM>(sums).at[0]);
    else
        *reinterpret_cast<decltype(narrow<SUM>(sums)) *>(to) = narrow<SUM>(sums);
}
