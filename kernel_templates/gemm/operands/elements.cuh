// Includes every dequantizer, and names the one for a problem's weights.
#pragma once

#include "formats/codebook.cuh"
#include "formats/e2m1.cuh"
#include "formats/e4m3.cuh"
#include "formats/integer.cuh"
#include "formats/levels.cuh"
#include "formats/unquantized.cuh"
#include "gemm/problem.cuh"

template <class P> using Element = Dequantizer<P::ELEMENT, P::CODE_BITS>;

template <class P> constexpr bool HAS_CODEBOOK = TypeTraits<P::ELEMENT>::KIND == MJ_KIND_CODEBOOK;

// Copies the weights' codebook, if they have one, into smem. Every thread of a CTA must call this
// before any of them dequantizes.
template <class P, int THREADS> DEV void stage_codebook()
{
    if constexpr (HAS_CODEBOOK<P>)
        Element<P>::template stage<THREADS>();
}
