// Includes every dequantizer, and names the one for a problem's weights.
#pragma once

#include "formats/e2m1.cuh"
#include "formats/e4m3.cuh"
#include "formats/integer.cuh"
#include "formats/unquantized.cuh"
#include "gemm/problem.cuh"

template <class P> using Element = Dequantizer<P::ELEMENT, P::SPREAD>;
