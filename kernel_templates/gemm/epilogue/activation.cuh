// A layer's activation, on the sums of its first GEMM.
#pragma once

#include "gemm/problem.cuh"

// bf16 hides the error of the hardware's tanh, which is half the work of an exponential and a
// division.
DEV float sigmoid(float x)
{
    if constexpr (Type::MJ_LAYER_TYPE == Type::bf16)
        return __fmaf_rn(0.5f, tanh_approx(0.5f * x), 0.5f);
    return __fdividef(1, 1 + __expf(-x));
}

// Unlike fminf() and fmaxf(), these keep a NaN in `x`.
DEV float at_most(float x, float bound)
{
    return x > bound ? bound : x;
}

DEV float at_least(float x, float bound)
{
    return x < bound ? bound : x;
}

// A cap of 0 is none. This takes the accurate tanh even for bf16: the cap would multiply the error
// of the hardware's, while `x` is usually far below the cap.
DEV float softcap(float x, float cap)
{
    return cap != 0 ? cap * tanhf(x * (1 / cap)) : x;
}

// With no gate, `x` is the sum and `up` is 1.
DEV float activate([[maybe_unused]] float gate, [[maybe_unused]] float up)
{
    [[maybe_unused]] const float x = gate, alpha = MJ_ALPHA, beta = MJ_BETA, limit = MJ_LIMIT;
    return (MJ_ACTIVATION);
}

// Where a GEMM of its own has made the gate. `row` is negative for none.
DEV float gate_at(const Params &p, int row, int feature)
{
    constexpr Type T = Type::MJ_LAYER_TYPE;
    return row >= 0 && feature < N
               ? load_number<T>(p.links.gate.data + u32(row) * p.links.gate.stride +
                                feature * BYTES<T>)
               : 0;
}

// Output `first + i` of a row, from a lane's finished sums. With halves, its two gates come first.
DEV float output_of(const Params &p, const float *values, int i, int row, int first)
{
    if constexpr (GATING == Gating::halves)
        return activate(values[i], values[2 + i]);
    else if constexpr (GATING == Gating::pairs)
        return activate(values[2 * i], values[2 * i + 1]);
    else if constexpr (GATING == Gating::apart)
        return activate(gate_at(p, row, first + i), values[i]);
    else
        return GATING == Gating::no_gate ? activate(values[i], 1) : values[i];
}
