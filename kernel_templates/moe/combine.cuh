// One token's output: its routes' rows in the order of their slots, and then the shared expert's.
#pragma once

#include "formats/strided.cuh"
#include "moe/layer.h"

// COUNT features from `feature` on, which is one of them or a 16-byte run. row_of(route) is
// negative for a route with no expert.
template <Type T, Type LOGITS, int TOP_K, int COUNT, class RowOf>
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
    char *to = terms.output.data + token * terms.output.stride + feature * BYTES<T>;
    if constexpr (COUNT == 1)
        *reinterpret_cast<Stored<T> *>(to) = Stored<T>(narrow<T>(sums).at[0]);
    else
        *reinterpret_cast<decltype(narrow<T>(sums)) *>(to) = narrow<T>(sums);
}
