// Applies a layer's activation to the results of its up GEMM. The expression itself is
// Spec::activate(), and may call the helpers at the top of this file.
#pragma once

#include "gemm/problem.cuh"

// tanh.approx takes half the work of an exponential and a division, and rounding to bf16 hides its
// error. Other types take the more accurate way.
template <Type LAYER> DEV float sigmoid_for(float x)
{
    if constexpr (LAYER == Type::bf16)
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

// A cap of 0 means no cap. This uses the accurate tanh even for bf16, because the cap would
// multiply the error of tanh.approx, while `x` is usually far below the cap.
DEV float softcap(float x, float cap)
{
    return cap != 0 ? cap * tanhf(x * (1 / cap)) : x;
}

// Loads a gate that an earlier GEMM has written. A negative `row` stands for no row.
template <class P> DEV float gate_at(const Params<P> &p, int row, int feature)
{
    constexpr Type T = P::LAYER_TYPE;
    return row >= 0 && feature < P::N
               ? load_number<T>(p.links.gate.data + u32(row) * p.links.gate.stride +
                                feature * BYTES<T>)
               : 0;
}

// Computes output `first + i` of a row from a lane's finished values. With Gating::halves, the
// lane's two gates come before its two ups.
template <class P>
DEV float output_of(const Params<P> &p, const float *values, int i, int row, int first)
{
    if constexpr (P::GATING == Gating::halves)
        return P::activate(values[i], values[2 + i]);
    else if constexpr (P::GATING == Gating::pairs)
        return P::activate(values[2 * i], values[2 * i + 1]);
    else if constexpr (P::GATING == Gating::apart)
        return P::activate(gate_at(p, row, first + i), values[i]);
    else
        return P::GATING == Gating::no_gate ? P::activate(values[i], 1) : values[i];
}
